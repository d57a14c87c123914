"""Independent random streams from one seed."""

import zlib

import numpy as np


def spawn_seed(seed: int, *path: str | int) -> int:
    """Return the seed of the stream called `path`, such as ("env", rank, 3)."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0] >> 1)
