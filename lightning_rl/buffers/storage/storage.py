"""Transitions of any shape in a ring, each observation kept once."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lightning_rl.buffers.saving.chunks import History
from lightning_rl.buffers.storage import ring
from lightning_rl.buffers.storage.frames import SharedFrames
from lightning_rl.buffers.storage.layout import Layout
from lightning_rl.buffers.storage.window import Window
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import map_leaves, take_rows
from lightning_rl.core.records import Batch, Steps

_WRITTEN_ONCE = ("states", "records", "rewards", "terminated")
_PER_SLOT = (*_WRITTEN_ONCE, "successors")


class Storage:
    """Packs steps into a `ring.Ring`, and unpacks windows and n-step transitions from it.

    `stacks` are the leaves of an observation whose frames are shared between transitions.
    """

    def __init__(
        self,
        capacity: int,
        n_step: int,
        layouts: Mapping[str, Layout],
        stacks: list[int],
        compress: bool = False,
    ) -> None:
        self.capacity = capacity
        self.n_step = n_step
        self._layouts = dict(layouts)
        self._frames = SharedFrames(layouts["obs"], stacks, capacity, compress)
        self._origin = secrets.randbits(64)
        state_bytes = self._frames.nbytes + layouts["action_mask"].nbytes
        record_bytes = layouts["action"].nbytes + layouts["extras"].nbytes
        # The system backs zeros with memory only once they are written.
        self._ring = ring.Ring(
            states=np.zeros((capacity, state_bytes), np.uint8),
            records=np.zeros((capacity, record_bytes), np.uint8),
            rewards=np.zeros((capacity, layouts["reward"].nbytes // 4), np.float32),
            terminated=np.zeros(capacity, bool),
            successors=np.zeros(capacity, np.int64),
            predecessors=np.zeros(capacity, np.int64),
            tails=np.zeros((0, state_bytes), np.uint8),
            free_tails=np.zeros(0, np.int64),
            waiting=np.zeros(0, np.int64),
            ticks=np.zeros(0, np.int64),
            recent=np.zeros((0, n_step), np.int64),
            counters=np.zeros(2, np.int64),
        )

    @staticmethod
    def layouts_for(steps: Steps) -> dict[str, Layout]:
        fields = vars(steps) | {"reward": np.asarray(steps.reward, np.float32)}
        names = ("obs", "action_mask", "action", "extras", "reward")
        return {name: Layout.of(name, fields[name]) for name in names}

    @property
    def added(self) -> int:
        added: int = self._ring.counters.item(ring.ADDED)
        return added

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def write(self, steps: Steps, num_envs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the slots written, the slots whose windows became whole, and the ticks of those.

        A slot's tick is how many steps its stream had added before it. Everything is checked
        before anything is changed.
        """
        given, steps = steps, steps.without_idle_rows()
        terminated = np.ascontiguousarray(steps.terminated, bool)
        truncated = np.ascontiguousarray(steps.truncated, bool)
        rows = len(terminated)
        if not rows or terminated.shape != (rows,) or truncated.shape != (rows,):
            raise UsageError(
                f"terminated and truncated have shapes {list(terminated.shape)} and "
                f"{list(truncated.shape)}. Give each one flag per environment."
            )
        envs = _turns(rows, num_envs)
        if given.stream is not None or given.valid is not None:
            envs = np.ascontiguousarray(given.streams(num_envs), np.int64)
            envs = envs if given.valid is None else envs[given.valid]
            if envs.shape != (rows,) or not ring.all_below(envs, num_envs):
                raise UsageError(f"stream needs a number below {num_envs} for each row: {envs}.")
        layouts = self._layouts
        rewards = layouts["reward"].pack(steps.reward, rows).view(np.float32)
        if not ring.all_finite(rewards):
            raise UsageError(f"reward must be finite in float32, but is {steps.reward}.")
        obs = layouts["obs"].pack(steps.obs, rows)
        next_obs = layouts["obs"].pack(steps.next_obs, rows)
        mask = layouts["action_mask"].pack(steps.action_mask, rows)
        next_mask = layouts["action_mask"].pack(steps.next_action_mask, rows)
        records = _joined(
            layouts["action"].pack(steps.action, rows), layouts["extras"].pack(steps.extras, rows)
        )

        if self._frames.pools:
            obs, next_obs = self._frames.shorten(obs, next_obs, self.added, num_envs)
        states, next_states = _joined(obs, mask), _joined(next_obs, next_mask)

        closed = None
        if num_envs != len(self._ring.waiting):
            closed = self.end_segments(about_to_add=rows)
            self._take_turns(np.full(num_envs, ring.NO_SEGMENT, np.int64))
        self._reserve_tails(rows)
        written, whole, ticks = ring.write(
            tuple(self._ring), states, records, rewards, next_states, terminated, truncated, envs
        )
        if closed is not None:
            whole, ticks = np.concatenate((closed, (whole, ticks)), axis=1)
        return written, whole, ticks

    def set_n_step(self, n_step: int) -> None:
        """Read windows of another length from now on. No segment may be open."""
        self.n_step = n_step
        self._take_turns(self._ring.waiting)

    def _take_turns(self, waiting: np.ndarray) -> None:
        """Set the environments' records as if they had always added in turn."""
        width, ages = len(waiting), np.arange(1, self.n_step + 1)
        upcoming = self.added + np.arange(width)[:, None]
        ticks, recent = upcoming // max(width, 1), np.zeros((width, self.n_step), np.int64)
        np.put_along_axis(recent, (ticks - ages) % self.n_step, upcoming - ages * width, axis=1)
        self._ring = self._ring._replace(waiting=waiting, ticks=ticks.ravel(), recent=recent)

    def _reserve_tails(self, needed: int) -> None:
        free, size = self._ring.counters.item(ring.FREE_TAILS), len(self._ring.tails)
        if free >= needed:
            return
        extra = max(needed - free, size // 2)
        old = self._ring
        self._resize_tails(size + extra)
        self._ring.tails[:size] = old.tails
        self._ring.free_tails[:extra] = np.arange(size, size + extra)[::-1]
        self._ring.free_tails[extra : extra + free] = old.free_tails[:free]
        self._ring.counters[ring.FREE_TAILS] += extra

    def _resize_tails(self, size: int) -> None:
        tails = np.zeros((size, self._ring.tails.shape[1]), np.uint8)
        self._ring = self._ring._replace(tails=tails, free_tails=np.zeros(size, np.int64))

    def end_segments(self, envs: Sequence[int] | None = None, about_to_add: int = 0) -> np.ndarray:
        """End the segments of `envs` (by default, all). Return the waiting slots and their ticks.

        Slots that the next `about_to_add` transitions overwrite are left out.
        """
        waiting, width = self._ring.waiting, len(self._ring.waiting)
        oldest, found = self.added + about_to_add - self.capacity, []
        for env in range(width) if envs is None else sorted(x for x in set(envs) if x < width):
            for tick in range(self._ring.ticks[env] - waiting[env], self._ring.ticks[env]):
                if (number := self._ring.recent[env, tick % self.n_step]) >= oldest:
                    found.append((number % self.capacity, tick))
            waiting[env] = ring.NO_SEGMENT
        return np.array(found, np.int64).reshape(-1, 2).T.copy()

    def read(
        self, slots: np.ndarray, gamma: float, weight: np.ndarray, follows: str | None = None
    ) -> Batch:
        """With `follows`, a window ends before a step whose extra field of that name is false."""
        flag = ring.NO_FLAG
        if follows is not None:
            flag = self._layouts["action"].nbytes + self._layouts["extras"].offset_of(follows)
        states, records, rewards, next_states, discount, index = ring.read(
            tuple(self._ring), slots, self.n_step, gamma, flag
        )
        if self._frames.pools:  # The two share most of their frames, which are decoded once.
            both = self._unpack_states(np.concatenate((states, next_states)))
            obs, mask = take_rows(both, slice(len(slots)))
            next_obs, next_mask = take_rows(both, slice(len(slots), None))
        else:
            obs, mask = self._unpack_states(states)
            next_obs, next_mask = self._unpack_states(next_states)
        action, extras = self._split(records, "extras")
        action = self._layouts["action"].unpack(action)
        reward = self._layouts["reward"].unpack(rewards)
        return Batch(
            obs, action, reward, next_obs, discount, weight, index, mask, next_mask, extras or {}
        )

    def window(self, slots: np.ndarray, before: int, after: int) -> Window:
        """Return `before` steps ahead of each of `slots` [B], and `after` from it on."""
        arrays, layouts = tuple(self._ring), self._layouts
        earlier, is_earlier = ring.chains(arrays, slots, before + 1, True)
        later, valid = ring.chains(arrays, slots, after, False)
        places = np.concatenate((earlier[:, ::-1], self._ring.successors[later]), axis=1)
        action, extras = self._split(self._ring.records[later.ravel()], "extras")
        reward = layouts["reward"].unpack(self._ring.rewards[later.ravel()])
        action, extras, reward = _with_first_axes(
            (layouts["action"].unpack(action), extras or {}, reward), later.shape
        )
        return Window(
            before=before,
            slots=later,
            valid=valid,
            first=before + 1 - is_earlier.sum(axis=1),
            earliest=earlier[:, -1],
            states=lambda columns: self._states(places[:, columns]),
            action=action,
            extras=extras,
            reward=reward,
            terminated=self._ring.terminated[later],
        )

    def walk(self, slots: np.ndarray, offsets: Any) -> tuple[np.ndarray, np.ndarray]:
        """Go up to `offsets` steps forward or back. Return the slots reached, and the distances."""
        return ring.walk(tuple(self._ring), slots, np.zeros_like(slots) + offsets)

    def _states(self, places: np.ndarray) -> tuple[Any, Any]:
        """Return the observations and masks [*places.shape, ...] at slots, or at ~rows of tails."""
        flat = places.ravel()
        rows = self._ring.states[np.maximum(flat, 0)]
        rows[flat < 0] = self._ring.tails[~flat[flat < 0]]
        obs, mask = _with_first_axes(self._unpack_states(rows), places.shape)
        return obs, mask

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards [M, objectives] and terminations [M], oldest first."""
        slots = np.arange(self.added - len(self), self.added) % self.capacity
        return self._ring.rewards[slots], self._ring.terminated[slots]

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(self.added - 1 - (self.added - 1 - slots) % self.capacity)

    def add_flags(self, names: Iterable[str]) -> None:
        """Give the transitions those boolean extra fields that they lack, all false."""
        if missing := set(names) - self.extras(np.arange(1)).keys():
            action, extras = self._records()
            self._set_records(action, extras | dict.fromkeys(missing, np.zeros(len(self), bool)))

    def change_actions(self, slots: np.ndarray, change: Callable[[Any], np.ndarray]) -> None:
        """Actions of several parts become one array, and so must all change together."""
        action, extras = self._records()
        changed = change(take_rows(action, slots))
        if not isinstance(action, np.ndarray):
            action = np.empty_like(changed)
        elif action.dtype.kind != "f" and changed.dtype.kind == "f":
            raise UsageError("The buffer was filled with whole numbers for a Box. Give it floats.")
        action[slots] = changed
        self._set_records(action, extras)

    def _records(self) -> tuple[Any, dict[str, Any]]:
        action, extras = self._split(self._ring.records[: len(self)], "extras")
        return self._layouts["action"].unpack(action), extras or {}

    def _set_records(self, action: Any, extras: dict[str, Any]) -> None:
        fields = {"action": action, "extras": extras}
        self._layouts |= {name: Layout.of(name, x) for name, x in fields.items()}
        filled = _joined(*(self._layouts[name].pack(x, len(self)) for name, x in fields.items()))
        records = np.zeros((self.capacity, filled.shape[1]), np.uint8)
        records[: len(self)] = filled
        self._ring, self._origin = self._ring._replace(records=records), secrets.randbits(64)

    def extras(self, slots: np.ndarray) -> dict[str, Any]:
        return self._split(self._ring.records[slots], "extras")[1] or {}

    def _unpack_states(self, states: np.ndarray) -> tuple[Any, Any]:
        obs, mask = self._split(states, "action_mask")
        return self._layouts["obs"].unpack(self._frames.restore(obs)), mask

    def _split(self, rows: np.ndarray, optional: str) -> tuple[np.ndarray, Any]:
        """Return the main bytes of `rows`, and the `optional` field that follows them."""
        layout = self._layouts[optional]
        if not layout.nbytes:
            return rows, None
        main, rest = (part.copy() for part in np.hsplit(rows, [-layout.nbytes]))
        return main, layout.unpack(rest)

    @property
    def bytes_per_transition(self) -> float:
        """What the observations and records in use take, with the ends of segments."""
        states, free = self._ring.states, self._ring.counters[ring.FREE_TAILS]
        shared = sum(pool.log.nbytes for pool in self._frames.pools.values())
        shared += (len(self._ring.tails) - free) * states.shape[1]
        return float(states.shape[1] + self._ring.records.shape[1] + shared / len(self))

    def state(self) -> dict[str, Any]:
        return {
            "layouts": {name: layout.to_plain() for name, layout in self._layouts.items()},
            "counters": self._ring.counters.tolist(),
            "waiting": self._ring.waiting.tolist(),
            "ticks": self._ring.ticks.tolist(),
            "recent": self._ring.recent.tolist(),
            "tails": len(self._ring.tails),
            "frames": {at: pool.state() for at, pool in self._frames.pools.items()},
        }

    @classmethod
    def from_state(
        cls, capacity: int, n_step: int, state: Mapping[str, Any], compress: bool = False
    ) -> "Storage":
        """Return a storage whose `arrays` are ready to be loaded into. Then `finish_loading`."""
        layouts = {name: Layout.from_plain(name, x) for name, x in state["layouts"].items()}
        storage = cls(capacity, n_step, layouts, list(state["frames"]), compress)
        for at, pool in storage._frames.pools.items():
            pool.load_state(state["frames"][at])
        storage._ring.counters[:] = state["counters"]
        storage._take_turns(np.array(state["waiting"], np.int64))
        storage._ring.ticks[:], storage._ring.recent[:] = state["ticks"], state["recent"]
        storage._resize_tails(state["tails"])
        return storage

    def arrays(self) -> dict[str, np.ndarray]:
        """Return views of the filled part, to save from and to load into."""
        filled = {name: getattr(self._ring, name)[: len(self)] for name in _PER_SLOT}
        tails = {"tails": self._ring.tails, "free_tails": self._ring.free_tails}
        return filled | self._frame_arrays() | tails

    def finish_loading(self) -> None:
        linked = np.flatnonzero(self._ring.successors[: len(self)] >= 0)
        self._ring.predecessors[self._ring.successors[linked]] = linked

    def histories(self) -> dict[str, History]:
        """Say how those `arrays` are filled whose rows never change until they are overwritten."""
        rows = dict.fromkeys(_WRITTEN_ONCE, self.added)
        rows |= {name: len(array) for name, array in self._frame_arrays().items()}
        return {name: History(count, self._origin) for name, count in rows.items()}

    def _frame_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"frames{at}/{name}": array
            for at, pool in self._frames.pools.items()
            for name, array in pool.log.arrays().items()
        }


@lru_cache(maxsize=8)
def _turns(rows: int, num_envs: int) -> np.ndarray:
    return np.arange(rows) % num_envs


def _joined(main: np.ndarray, optional: np.ndarray) -> np.ndarray:
    return np.concatenate((main, optional), axis=1) if optional.size else main


def _with_first_axes(tree: Any, shape: tuple[int, ...]) -> Any:
    return map_leaves(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), tree)
