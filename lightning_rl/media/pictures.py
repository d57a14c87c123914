"""Pictures as uint8 arrays of [H, W, 3]."""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image


def as_picture(image: Any) -> np.ndarray:
    """Take [H, W] or [H, W, 1, 3 or 4], as whole numbers to 255 or as flags or floats to 1."""
    array = np.atleast_3d(image)
    if np.ndim(image) not in (2, 3) or array.shape[2] not in (1, 3, 4):
        raise ValueError(f"an array of shape {np.shape(image)} is not a picture")
    scaled = array if array.dtype.kind in "iu" else np.rint(array * 255)
    colours = scaled[..., :3] if array.shape[2] > 1 else scaled.repeat(3, axis=2)
    return np.ascontiguousarray(colours.clip(0, 255), np.uint8)


def fit_width(picture: np.ndarray, least: int, most: int) -> np.ndarray:
    """Enlarge by a whole factor, which keeps pixels sharp, or shrink."""
    height, width = picture.shape[:2]
    if width > most:
        size = (most, max(1, round(height * most / width)))
        return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    factor = -(-least // width)
    return picture.repeat(factor, axis=0).repeat(factor, axis=1)


def encode(pictures: Sequence[np.ndarray], fps: float = 30) -> bytes:
    """Return one picture as a PNG file, or several as an animated GIF."""
    file = io.BytesIO()
    if len(pictures) == 1:
        Image.fromarray(pictures[0]).save(file, "PNG")
    else:
        first, *rest = (
            Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE)
            for picture in pictures
        )
        milliseconds = max(20, round(1000 / fps))  # Browsers slow a faster GIF down.
        first.save(file, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return file.getvalue()
