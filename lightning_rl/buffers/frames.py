"""The frames of stacked observations, each kept once."""

import math
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np

from lightning_rl.buffers.layout import Layout, Leaf

_ROW = np.dtype(np.int32)
_DEEPEST_STACK, _SMALLEST_FRAME_BYTES = 32, 256
# A frame is recognised if its environment has shown it within this many steps.
_RECALL_STEPS = 32
# The pool grows by blocks, so that it is never copied.
_BLOCKS_PER_CAPACITY = 16
_SWEEPS_PER_CAPACITY = 1024


def stacked_leaves(layout: Layout) -> list[int]:
    """Return the positions of the leaves that look like [depth, H, W, ...]."""
    return [position for position, leaf in enumerate(layout.leaves) if _is_stack(leaf)]


def least_bytes(layout: Layout) -> int:
    """Return what an observation takes if each of its stacks brings one new frame."""
    stacks = [leaf for leaf in layout.leaves if _is_stack(leaf)]
    return layout.nbytes - sum(leaf.nbytes - leaf.nbytes // leaf.shape[0] for leaf in stacks)


def _is_stack(leaf: Leaf) -> bool:
    if len(leaf.shape) < 3 or not 1 < leaf.shape[0] <= _DEEPEST_STACK:
        return False
    is_one_image = len(leaf.shape) == 3 and leaf.shape[0] >= min(leaf.shape[1:])
    return not is_one_image and leaf.nbytes // leaf.shape[0] >= _SMALLEST_FRAME_BYTES


class SharedFrames:
    """Shortens rows of observations, by putting rows of a `FramePool` in place of their frames.

    Frames are matched by content. So a stack comes back as it went in, whatever its dilation,
    padding or refills, and whichever wrapper made it.
    """

    def __init__(self, layout: Layout, stacks: list[int], capacity: int) -> None:
        self.pools = {at: FramePool(layout.leaves[at], capacity) for at in stacks}
        self._widths = [leaf.nbytes for leaf in layout.leaves]
        self._short_widths = [
            self.pools[at].depth * _ROW.itemsize if at in self.pools else width
            for at, width in enumerate(self._widths)
        ]
        self.nbytes = sum(self._short_widths)

    def shorten(
        self, obs: np.ndarray, next_obs: np.ndarray, first: int, num_envs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take the bytes [M, width] of transitions that are numbered from `first`."""
        now, later = _columns(obs, self._widths), _columns(next_obs, self._widths)
        for at, pool in self.pools.items():
            rows = pool.add(now[at], later[at], first, _RECALL_STEPS * num_envs)
            now[at], later[at] = rows.view(np.uint8)
        return np.concatenate(now, axis=1), np.concatenate(later, axis=1)

    def restore(self, short: np.ndarray) -> np.ndarray:
        """Return the bytes [B, width] that were shortened to `short` [B, nbytes]."""
        if not self.pools:
            return short
        whole = np.empty((len(short), sum(self._widths)), np.uint8)
        start = 0
        for at, column in enumerate(_columns(short, self._short_widths)):
            if at in self.pools:
                self.pools[at].gather(column.copy().view(_ROW), whole, start)
            else:
                whole[:, start : start + column.shape[1]] = column
            start += self._widths[at]
        return whole


def _columns(rows: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    return np.hsplit(rows, np.cumsum(widths)[:-1])


class FramePool:
    """Frames by row. A row is reused once the last transition that showed it is overwritten."""

    def __init__(self, stack: Leaf, capacity: int) -> None:
        self.depth = stack.shape[0]
        self._frame_bytes = stack.nbytes // self.depth
        self._capacity = capacity
        self._block_rows = max(64, math.ceil(capacity / _BLOCKS_PER_CAPACITY))
        self._blocks: list[np.ndarray] = []
        self._size = 0
        self._last_shown = np.zeros(0, np.int64)
        self._free: list[int] = []
        self._recent: dict[bytes, int] | None = None

    @property
    def nbytes(self) -> int:
        return self._size * (self._frame_bytes + self._last_shown.itemsize)

    def add(self, stacks: np.ndarray, next_stacks: np.ndarray, first: int, recall: int) -> Any:
        """Return the rows [2, M, depth] of M transitions' stacks, which are given as bytes.

        Frames that the `recall` transitions before `first` showed are recognised.
        """
        recent = self._recall(first - recall)
        rows = np.empty((2, len(stacks), self.depth), _ROW)
        for i, pair in enumerate(zip(stacks, next_stacks, strict=True)):
            for side, stack in enumerate(pair):
                for layer, frame in enumerate(stack.reshape(self.depth, -1)):
                    content = frame.tobytes()
                    if (row := recent.get(content)) is None:
                        row = self._take_row(unused_since=first - max(self._capacity, recall))
                        recent[content] = row
                        self._frame(row)[:] = frame
                    self._last_shown[row] = first + i
                    rows[side, i, layer] = row
        return rows

    def gather(self, rows: np.ndarray, into: np.ndarray, start: int) -> None:
        """Write the frames of `rows` [B, depth] to `into` [B, width], from column `start`."""
        for position, block in enumerate(self._blocks):
            _gather(block, position * self._block_rows, rows, into, start)

    def _frame(self, row: int) -> np.ndarray:
        frame: np.ndarray = self._blocks[row // self._block_rows][row % self._block_rows]
        return frame

    def _recall(self, since: int) -> dict[bytes, int]:
        shown = self._last_shown
        if self._recent is None:
            rows = np.flatnonzero(shown[: self._size] >= max(since, 0)).tolist()
            self._recent = {self._frame(row).tobytes(): row for row in rows}
        self._recent = {frame: row for frame, row in self._recent.items() if shown[row] >= since}
        return self._recent

    def _take_row(self, unused_since: int) -> int:
        if not self._free:
            # A sweep reads every row, so it must find many: too few are topped up with new ones.
            used = self._size
            if unused_since > 0:
                self._free = np.flatnonzero(self._last_shown[:used] < unused_since).tolist()
            self._grow(used + max(0, 1 + used // _SWEEPS_PER_CAPACITY - len(self._free)))
            self._free += range(used, self._size)
        return self._free.pop()

    def _grow(self, size: int) -> None:
        while len(self._blocks) * self._block_rows < size:
            self._blocks.append(np.zeros((self._block_rows, self._frame_bytes), np.uint8))
            self._last_shown = np.append(self._last_shown, np.full(self._block_rows, -1))
        self._size = size

    def state(self) -> dict[str, Any]:
        return {"size": self._size, "free": self._free.copy()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make `arrays` ready to be loaded into."""
        self._grow(state["size"])
        self._free = list(state["free"])

    def arrays(self) -> dict[str, np.ndarray]:
        blocks = {
            f"block{position}": block[: self._size - position * self._block_rows]
            for position, block in enumerate(self._blocks)
        }
        return blocks | {"last_shown": self._last_shown[: self._size]}


@numba.njit(cache=True)
def _gather(block: np.ndarray, first: int, rows: np.ndarray, into: np.ndarray, start: int) -> None:
    width = block.shape[1]
    for i in range(rows.shape[0]):
        for layer in range(rows.shape[1]):
            row = rows[i, layer] - first
            if 0 <= row < len(block):
                source, target = block[row], into[i, start + layer * width :]
                for byte in range(width):
                    target[byte] = source[byte]
