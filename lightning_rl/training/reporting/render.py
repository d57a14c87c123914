"""Watching a run while it trains."""

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl

from lightning_rl.core.errors import UsageError
from lightning_rl.media.window import Window
from lightning_rl.settings import checks
from lightning_rl.training.context import data_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.reporting.camera import picture_of


class Render(Listener):
    """Shows every step of the first training environment in a window. Closing it ends only that.

    Args:
        fps: The most steps a second. 0 trains at full speed.

    Examples:
        >>> env = rl.EnvConfig("CartPole-v1", kwargs={"render_mode": "rgb_array"})
        >>> trainer = rl.Trainer(callbacks=[rl.Render()])
    """

    def __init__(self, fps: float = 0) -> None:
        self.fps = checks.number("Render's fps", fps, low=0)
        self._window: Window | None = None

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        env = data_of(trainer).env
        if env.kwargs.get("render_mode") != "rgb_array":
            raise UsageError("rl.Render needs data.env.kwargs.render_mode set to rgb_array.")
        if trainer.is_global_zero:
            self._window = Window(env.name, self.fps, "Remove rl.Render from trainer.callbacks.")

    def on_tick(self, trainer: pl.Trainer, render: Callable[[], Any]) -> None:
        if self._window is not None and self._window.is_open:
            self._window.show(picture_of(render))

    def on_fit_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._window is not None:
            self._window.close()

    def on_exception(self, trainer: pl.Trainer, *_: Any) -> None:
        self.on_fit_end(trainer)
