"""The images of observations. Those that stacks share are kept once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_rl.buffers.storage.frame_log import FrameLog
from lightning_rl.buffers.storage.layout import Layout, Leaf

# A frame's number is kept without its higher digits, which the newest number gives back.
_NUMBER = np.dtype(np.uint32)
_DEEPEST_STACK, _SMALLEST_FRAME_BYTES, _SMALLEST_COMPRESSED_BYTES = 32, 256, 1024
# A frame is recognised if its environment has shown it within this many steps.
_RECALL_STEPS = 32


def stacked_leaves(layout: Layout, *, compress: bool = False) -> list[int]:
    """Return the positions of the leaves like [depth, H, W, ...], and of images to `compress`."""
    return [
        position
        for position, leaf in enumerate(layout.leaves)
        if _is_stack(leaf) or (compress and _is_compressible(leaf))
    ]


def least_bytes(layout: Layout, *, compress: bool = False) -> int:
    """Return what an observation takes if each of its stacks brings one new frame.

    What a compressed frame takes shows only in the data, so it counts as nothing.
    """
    kept = [leaf for leaf in layout.leaves if not (compress and _is_compressible(leaf))]
    return sum(leaf.nbytes // _depth(leaf) for leaf in kept)


def _depth(leaf: Leaf) -> int:
    return leaf.shape[0] if _is_stack(leaf) else 1


def _is_compressible(leaf: Leaf) -> bool:
    is_large = leaf.nbytes // _depth(leaf) >= _SMALLEST_COMPRESSED_BYTES
    return leaf.dtype == np.uint8 and len(leaf.shape) > 1 and is_large


def _is_stack(leaf: Leaf) -> bool:
    if len(leaf.shape) < 3 or not 1 < leaf.shape[0] <= _DEEPEST_STACK:
        return False
    is_one_image = len(leaf.shape) == 3 and leaf.shape[0] >= min(leaf.shape[1:])
    return not is_one_image and leaf.nbytes // leaf.shape[0] >= _SMALLEST_FRAME_BYTES


class SharedFrames:
    """Shortens rows of observations, by putting numbers of a `FramePool` in place of their frames.

    Frames are matched by content. So a stack comes back as it went in, whatever its dilation,
    padding or refills, and whichever wrapper made it.
    """

    def __init__(self, layout: Layout, stacks: list[int], capacity: int, compress: bool) -> None:
        self.pools = {at: FramePool(layout.leaves[at], capacity, compress) for at in stacks}
        self._widths = [leaf.nbytes for leaf in layout.leaves]
        self._short_widths = [
            self.pools[at].depth * _NUMBER.itemsize if at in self.pools else width
            for at, width in enumerate(self._widths)
        ]
        self.nbytes = sum(self._short_widths)

    def shorten(
        self, obs: np.ndarray, next_obs: np.ndarray, first: int, num_envs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take the bytes [M, width] of transitions that are numbered from `first`."""
        now, later = _columns(obs, self._widths), _columns(next_obs, self._widths)
        for at, pool in self.pools.items():
            numbers = pool.add(now[at], later[at], first, _RECALL_STEPS * num_envs)
            now[at], later[at] = numbers.view(np.uint8)
        return np.concatenate(now, axis=1), np.concatenate(later, axis=1)

    def restore(self, short: np.ndarray) -> np.ndarray:
        """Return the bytes [B, width] that were shortened to `short` [B, nbytes]."""
        if not self.pools:
            return short
        columns = _columns(short, self._short_widths)
        for at, pool in self.pools.items():
            columns[at] = pool.gather(columns[at].copy().view(_NUMBER))
        return np.concatenate(columns, axis=1) if len(columns) > 1 else columns[0]


def _columns(rows: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    return np.hsplit(rows, np.cumsum(widths)[:-1])


class FramePool:
    """One leaf's frames, each kept until the last transition that showed it is overwritten."""

    def __init__(self, leaf: Leaf, capacity: int, compress: bool) -> None:
        self.depth = _depth(leaf)
        self._capacity, compress = capacity, compress and _is_compressible(leaf)
        self.log = FrameLog(leaf.nbytes // self.depth, capacity, compress=compress)
        # Of the frames that can be recognised: by content their numbers, and by number the last
        # transition that showed them.
        self._numbers: dict[bytes, int] = {}
        self._shown: dict[int, int] = {}

    def add(self, stacks: np.ndarray, next_stacks: np.ndarray, first: int, recall: int) -> Any:
        """Return the numbers [2, M, depth] of M transitions' stacks, which are given as bytes.

        Frames that the `recall` transitions before `first` showed are recognised.
        """
        self._forget(first - recall)
        self.log.drop_unshown(since=first - max(self._capacity, recall))
        numbers = np.empty((2, len(stacks), self.depth), np.int64)
        for i, pair in enumerate(zip(stacks, next_stacks, strict=True)):
            for side, stack in enumerate(pair):
                for layer, frame in enumerate(stack.reshape(self.depth, -1)):
                    content = frame.tobytes()
                    if (number := self._numbers.get(content)) is None:
                        number = self._numbers[content] = self.log.append(frame)
                    self._shown[number] = first + i
                    numbers[side, i, layer] = number
        for number in set(numbers.ravel().tolist()):
            self.log.note_shown(number, self._shown[number])
        return numbers.astype(_NUMBER)

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """Return the stacks [B, bytes] of `numbers` [B, depth]."""
        distinct, places = np.unique(numbers, return_inverse=True)
        newest = self.log.size - 1
        whole = newest - (newest - distinct.astype(np.int64)) % 2 ** (8 * _NUMBER.itemsize)
        return self.log.read(whole.tolist()).take(places, axis=0).reshape(len(numbers), -1)

    def _forget(self, before: int) -> None:
        self._shown = {number: at for number, at in self._shown.items() if at >= before}
        if self._numbers:
            self._numbers = {frame: x for frame, x in self._numbers.items() if x in self._shown}
        else:  # It has just been loaded.
            frames = self.log.read(list(self._shown))
            self._numbers = {x.tobytes(): k for x, k in zip(frames, self._shown, strict=True)}

    def state(self) -> dict[str, Any]:
        return self.log.state() | {"shown": self._shown.copy()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make the log's arrays ready to be loaded into."""
        self.log.load_state(state)
        self._shown = dict(state["shown"])
