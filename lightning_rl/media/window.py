"""Pictures on the screen."""

import os
from typing import Any

import numpy as np

from lightning_rl.core.errors import UsageError

_UNSEEN_DRIVERS = ("dummy", "offscreen")


class Window:
    """Shows at most `fps` pictures a second (0 is no limit), until its user closes it.

    `advice` ends the error where there is no screen.
    """

    def __init__(self, title: str, fps: float, advice: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        # SDL would take SIGINT and SIGTERM for itself, and a run must save on them.
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame

        self._pygame, self._title, self._fps = pygame, title, fps
        self._screen: Any = None
        self._clock = pygame.time.Clock()
        try:
            pygame.display.init()
        except pygame.error as error:
            raise UsageError(f"No window can be opened: {error}. {advice}") from error
        driver = pygame.display.get_driver()
        if driver in _UNSEEN_DRIVERS and os.environ.get("SDL_VIDEODRIVER") != driver:
            pygame.display.quit()
            raise UsageError(f"There is no screen to open a window on. {advice}")
        self.is_open = True

    def show(self, picture: np.ndarray) -> None:
        pygame, size = self._pygame, picture.shape[1::-1]
        # Closing a Gymnasium environment that has rendered shuts all of pygame's display down.
        if not pygame.display.get_init() or self._screen is None or self._screen.get_size() != size:
            pygame.display.init()
            self._screen = pygame.display.set_mode(size)
            pygame.display.set_caption(self._title)
        self._screen.blit(pygame.image.frombuffer(picture.tobytes(), size, "RGB"), (0, 0))
        pygame.display.flip()
        self._clock.tick(self._fps)
        for event in pygame.event.get():
            if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                self.close()

    def close(self) -> None:
        self.is_open = False
        self._pygame.display.quit()
