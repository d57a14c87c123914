"""An environment that needs a token. Workers import this, so it must not import torch."""

import numpy as np

from tests.support import tiny_envs

# Every token that has reached a class of the tests.
received = []


class Remote(tiny_envs.Tiny):
    """Keeps its token in its state, as text, as a key and as bytes."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, token=None, host="home", fails="", render_mode=None):
        super().__init__()
        received.append(token)
        self.token, self.fails, self.render_mode = token, fails, render_mode
        if fails == "init":
            raise ConnectionError(f"{token} was refused")

    def reset(self, **kwargs):
        self.session = {f"https://{self.token}@home": f"Bearer {self.token}".encode()}
        return super().reset(**kwargs)

    def move(self, action):
        if self.fails == "step":
            raise ConnectionError(f"{self.token} has expired")
        assert self.session == {f"https://{self.token}@home": f"Bearer {self.token}".encode()}
        return float(action), self.time >= 6

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)
