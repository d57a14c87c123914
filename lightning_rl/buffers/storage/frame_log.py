"""Frames of one size, numbered as they come, and compressed without loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import lz4.block
import numpy as np

# The first of so many frames is kept raw. The others refer to its pixels, also where those have
# scrolled, which LZ4's fast mode would not find.
_FRAMES_PER_KEY = 64
_THOROUGH = {"mode": "high_compression", "compression": 3, "store_size": False}
_BLOCKS_PER_CAPACITY, _LONGEST_BLOCK = 16, 4096


@dataclass
class _Block:
    """Frame i is `data[starts[i] : starts[i + 1]]`. One that takes less than a frame is LZ4."""

    data: np.ndarray
    starts: np.ndarray
    frames: int
    last_shown: int = -1

    def stored(self, i: int) -> np.ndarray:
        return self.data[self.starts.item(i) : self.starts.item(i + 1)]

    def key_of(self, i: int) -> np.ndarray:
        return self.stored(i - i % _FRAMES_PER_KEY)


class FrameLog:
    """Frames are only appended, and dropped a block at a time. So a save writes each one once."""

    def __init__(self, frame_bytes: int, capacity: int, *, compress: bool) -> None:
        self._frame_bytes, self._compress = frame_bytes, compress
        self._length = min(max(_FRAMES_PER_KEY, capacity // _BLOCKS_PER_CAPACITY), _LONGEST_BLOCK)
        self._blocks: dict[int, _Block] = {}
        # Format 3 compressed each frame's XOR with its key. So many first frames are of that kind.
        self.size = self._xor_frames = 0
        self._spare: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def append(self, frame: np.ndarray) -> int:
        """Take a frame's bytes, and return its number."""
        position, i = divmod(self.size, self._length)
        if not i:
            self._blocks[position] = self._new_block()
        block = self._blocks[position]
        if self._compress and i % _FRAMES_PER_KEY:
            packed = lz4.block.compress(frame, dict=block.key_of(i), **_THOROUGH)
            frame = np.frombuffer(packed, np.uint8) if len(packed) < len(frame) else frame
        block.starts[i + 1], block.frames = block.starts[i] + len(frame), i + 1
        block.stored(i)[:] = frame
        if block.frames == self._length and block.starts[-1] < len(block.data):
            # Freed, its room would leave a hole in the heap that no later block fits.
            self._spare, block.data = block.data, block.data[: block.starts[-1]].copy()
        self.size += 1
        return self.size - 1

    def read(self, numbers: list[int]) -> np.ndarray:
        """Return [len(numbers), frame_bytes]."""
        frames = np.empty((len(numbers), self._frame_bytes), np.uint8)
        for number, frame in zip(numbers, frames, strict=True):
            position, i = divmod(number, self._length)
            block = self._blocks[position]
            if len(stored := block.stored(i)) == len(frame):
                frame[:] = stored
            elif number >= self._xor_frames:
                frame.data[:] = lz4.block.decompress(stored, len(frame), dict=block.key_of(i))
            else:
                change = np.frombuffer(lz4.block.decompress(stored, len(frame)), np.uint8)
                np.bitwise_xor(change, block.key_of(i), frame)
        return frames

    def note_shown(self, number: int, transition: int) -> None:
        block = self._blocks[number // self._length]
        block.last_shown = max(block.last_shown, transition)

    def drop_unshown(self, since: int) -> None:
        """Drop the full blocks that no transition from the number `since` on has shown."""
        filling = self.size // self._length
        self._blocks = {
            position: block
            for position, block in self._blocks.items()
            if block.last_shown >= since or position == filling
        }

    def state(self) -> dict[str, Any]:
        blocks = {
            position: (block.frames, block.starts.item(block.frames), block.last_shown)
            for position, block in self._blocks.items()
        }
        sizes = {"size": self.size, "xor_frames": self._xor_frames, "block_length": self._length}
        return sizes | {"blocks": blocks}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make `arrays` ready to be loaded into."""
        self.size, self._length = state["size"], state["block_length"]
        self._xor_frames = state["xor_frames"]
        for position, (frames, nbytes, last_shown) in state["blocks"].items():
            self._blocks[position] = self._new_block(frames, nbytes)
            self._blocks[position].last_shown = last_shown

    def arrays(self) -> dict[str, np.ndarray]:
        """Return views that only ever grow at their end."""
        blocks = self._blocks.items()
        data = {f"block{k}": block.data[: block.starts[block.frames]] for k, block in blocks}
        return data | {f"starts{k}": block.starts[: block.frames + 1] for k, block in blocks}

    def _new_block(self, frames: int = 0, nbytes: int = 0) -> _Block:
        room = (self._length - frames) * self._frame_bytes
        starts = np.arange(self._length + 1) * self._frame_bytes
        starts[frames] = nbytes
        data, self._spare = self._spare, None
        if data is None or len(data) != nbytes + room:
            data = np.empty(nbytes + room, np.uint8)
        return _Block(data, starts, frames)
