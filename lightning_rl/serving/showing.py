"""A policy's episodes, in a window or in a video."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from lightning_rl.core.errors import spelled
from lightning_rl.media.video import write_video
from lightning_rl.media.window import Window
from lightning_rl.system.text import say
from lightning_rl.training.reporting.camera import Camera


def show(
    camera: Camera, seeds: Sequence[int], cap: int | None, video: Path | None, fps: float | None
) -> None:
    def pictures() -> Iterator[np.ndarray]:
        for seed in seeds:
            yield from camera.film(seed, cap)
            episode = camera.episode
            cut = "" if episode.finished else ", cut off unfinished"
            say(f"Seed {seed}: return {episode.total:.2f} in {episode.length} steps{cut}")

    if video is not None:
        write_video(video, pictures(), fps or camera.fps)
        say(f"The video is {video}")
        return
    advice = f"Record it instead, with {spelled('video', 'OUT.mp4')}."
    with closing(Window("lightning-rl play", fps or camera.fps, advice)) as window:
        for picture in pictures():
            window.show(picture)
            if not window.is_open:
                break
