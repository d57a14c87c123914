"""A run's progress and its curve, redrawn in place under a notebook's cell."""

import base64
import html
import math
import time
import uuid
from typing import Any

from lightning_rl.media.figures import learning_curve
from lightning_rl.system.notebook import ipython_shell

# Drawing takes about a twentieth of this.
_SECONDS_PER_CURVE = 3.0
# A point is kept if the run has grown by this share, so that a long run's stay few.
_LEAST_GROWTH = 1.002


class NotebookView:
    def __init__(self) -> None:
        self._points: dict[str, list[tuple[int, float]]] = {"training": [], "evaluation": []}
        self._displays: dict[str, str] = {}
        self._drawn_at, self._is_stale = -math.inf, False

    def add(self, curve: str, step: int, value: float) -> None:
        points = self._points[curve]
        if not points or step >= _LEAST_GROWTH * points[-1][0]:
            points.append((step, value))
            self._is_stale = True

    def show(self, share_done: float, text: str) -> None:
        bar = f'<progress value="{share_done:.3f}"></progress> <samp>{html.escape(text)}</samp>'
        self._publish("bar", {"text/html": bar, "text/plain": text})
        if time.monotonic() - self._drawn_at >= _SECONDS_PER_CURVE:
            self.draw()

    def draw(self) -> None:
        if self._is_stale:
            picture = base64.b64encode(learning_curve(self._points)).decode()
            self._publish("curve", {"image/png": picture, "text/plain": "The returns so far"})
            self._drawn_at, self._is_stale = time.monotonic(), False

    def _publish(self, name: str, data: dict[str, Any]) -> None:
        is_shown = name in self._displays
        display = {"display_id": self._displays.setdefault(name, uuid.uuid4().hex)}
        ipython_shell().display_pub.publish(data, transient=display, update=is_shown)
