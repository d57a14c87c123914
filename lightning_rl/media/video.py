"""Video files that browsers play."""

import itertools
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from lightning_rl.core.errors import RunError, UsageError
from lightning_rl.media.pictures import encode
from lightning_rl.system.files import naming_bad_output, replacing

# OpenCV's wheels cannot write H.264, and browsers do not play its default, MPEG-4 part 2.
_CODECS = {".mp4": "vp09", ".webm": "VP90", ".gif": ""}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in _CODECS or path.is_dir():
        raise UsageError(f"{path} is not a video's name. End it in {', '.join(_CODECS)}.")


def write_video(path: Path, pictures: Iterable[np.ndarray], fps: float) -> None:
    """Write pictures [H, W, 3]. An earlier file stays until the new one is whole."""
    check_video_path(path)
    codec = _CODECS[path.suffix.lower()]
    temporary = path.with_name(f".{secrets.token_hex(4)}{path.suffix.lower()}")
    with naming_bad_output(path), replacing(path, temporary):
        temporary.touch()  # OpenCV would not say why it cannot write.
        if codec:
            _stream(temporary, _of_one_size(pictures), codec, fps)
        else:
            temporary.write_bytes(encode(list(_of_one_size(pictures)), fps))


def _of_one_size(pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Give all the first one's size, with the even sides that codecs need."""
    size = None
    for picture in pictures:
        height, width, _ = picture.shape
        even = np.pad(picture, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        size = size or even.shape[1::-1]
        yield even if even.shape[1::-1] == size else cv2.resize(even, size)


def _stream(path: Path, pictures: Iterator[np.ndarray], codec: str, fps: float) -> None:
    first = next(pictures)
    with _without_stderr():  # FFmpeg complains of the codec's tag, and then uses it.
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, first.shape[1::-1])
    if not writer.isOpened():
        raise RunError("This build of OpenCV cannot write VP9. Ask for a .gif instead.")
    try:
        for picture in itertools.chain([first], pictures):
            writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    finally:
        writer.release()


@contextmanager
def _without_stderr() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    with open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
