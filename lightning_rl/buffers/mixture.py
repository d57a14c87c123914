"""Any buffer, with replay of our own beside it for what that buffer cannot keep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rl.buffers.archived import ArchivedBuffer, Contents, contents_of, restore_into
from lightning_rl.buffers.base import DEFAULT_SAMPLER, Buffer, BufferNeeds
from lightning_rl.buffers.replay import PrioritizedReplayBuffer
from lightning_rl.buffers.sampling.held_out import PERIOD, is_held_out
from lightning_rl.buffers.saving import archive
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.seeds import spawn_seed

# A logged transition's index is its row plus this.
_FIRST_LOGGED = 2**62
_HELD_OUT_CAPACITY = 10_000


class _Pair(ArchivedBuffer):
    """Stands for `replay`, and saves a `side` buffer with it."""

    skips_idle_rows = reads_streams = True
    side_name: str

    def __init__(self, replay: Buffer) -> None:
        self.replay, self.side = replay, PrioritizedReplayBuffer(1)
        self._seed = 0

    def _open_side(self, capacity: int, needs: BufferNeeds) -> None:
        shared = ("compress", "hindsight", "hindsight_share")
        is_ours = isinstance(self.replay, PrioritizedReplayBuffer)
        settings = {name: getattr(self.replay, name) for name in shared if is_ours}
        self.side = PrioritizedReplayBuffer(capacity, alpha=0, **settings)
        self.side.attach(replace(needs, warmup_steps=0))
        self.side.begin(self._seed, 0)

    def __len__(self) -> int:
        return len(self.replay) + len(self.side)

    def begin(self, seed: int, updates: int) -> None:
        self._seed = spawn_seed(seed, self.side_name)
        self.replay.begin(seed, updates)
        self.side.begin(self._seed, 0)

    def begin_round(self) -> None:
        self.replay.begin_round()

    def adopt(self, encode_actions: Callable[[Any], np.ndarray]) -> list[Callable[[], Any]]:
        return self.side.adopt(encode_actions) + self.replay.adopt(encode_actions)

    def variants(self, obs: nested.Tree) -> list[nested.Tree]:
        return self.replay.variants(obs)

    def stored_rewards(self) -> np.ndarray | None:
        parts = nested.leaves((self.side.stored_rewards(), self.replay.stored_rewards()))
        return np.concatenate(parts) if parts else None

    def stored_outcomes(self) -> tuple[np.ndarray, np.ndarray] | None:
        parts = [x for buffer in (self.side, self.replay) if (x := buffer.stored_outcomes())]
        return nested.join(parts, np.concatenate) if parts else None

    def metrics(self) -> dict[str, float]:
        return self.replay.metrics() | {self.side_name: len(self.side)}

    def settings(self) -> dict[str, Any]:
        return self.replay.settings()

    def check_resumes(self, saved_settings: Mapping[str, Any]) -> None:
        self.replay.check_resumes(saved_settings)

    def contents(self) -> Contents:
        own, arrays, histories = contents_of(self.replay)
        side, side_arrays, side_histories = self.side.contents()
        return (
            {"replay": own, self.side_name: side},
            arrays | {f"{self.side_name}/{name}": x for name, x in side_arrays.items()},
            histories | {f"{self.side_name}/{name}": x for name, x in side_histories.items()},
        )

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        restore_into(self.replay, header["replay"], fill)
        self.side.restore(header[self.side_name], lambda x, to: fill(f"{self.side_name}/{x}", to))


class Mixture(_Pair):
    """Draws a `share` of each minibatch uniformly from logged steps (Ball et al., 2023).

    While either side has too few transitions, the other gives the whole minibatch.
    """

    side_name = "logged"

    def __init__(self, replay: Buffer, share: float) -> None:
        super().__init__(replay)
        self._share = share

    @property
    def logged(self) -> PrioritizedReplayBuffer:
        return self.side

    def attach(self, needs: BufferNeeds) -> None:
        self._needs = needs
        self.replay.attach(needs)

    def make_room(self, rows: int) -> PrioritizedReplayBuffer:
        """Return the empty buffer that `rows` logged steps are to be put in."""
        needs, self._rows = replace(self._needs, num_envs=1), rows
        if rows < needs.batch_size * needs.stride:
            each = f" sequences, {needs.stride} steps apart" if needs.sequences else ""
            raise UsageError(
                f"data.dataset has {rows} rows, fewer than data.batch_size={needs.batch_size}"
                f"{each}. Lower that."
            )
        self._open_side(rows + needs.n_step + needs.stride - 1, needs)
        return self.side

    def extend(self, steps: Steps, num_envs: int) -> None:
        self.replay.extend_by_stream(steps, num_envs)

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        self.replay.end_episodes(envs)

    def can_sample(self, batch_size: int) -> bool:
        return self.replay.can_sample(batch_size) or self.side.can_sample(batch_size)

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        return max(self.replay.drawable(sampler), self.side.drawable(sampler))

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        rows = min(max(round(self._share * batch_size), 1), batch_size)
        if self.side.drawable(sampler) < batch_size:
            return self.replay.sample_many(count, batch_size, sampler)
        if self.replay.drawable(sampler) < batch_size:
            rows = batch_size
        logged = self.side.sample_many(count, rows, sampler)
        logged.index += _FIRST_LOGGED
        if rows == batch_size:
            return logged
        own = self.replay.sample_many(count, batch_size - rows, sampler)
        # Importance weights are at most 1, and so would give logged rows more than their share.
        logged.weight = own.weight.reshape(count, -1).mean(axis=1).repeat(rows)
        own.index = own.index.astype(np.int64, copy=False)

        def by_minibatch(parts: Sequence[np.ndarray]) -> np.ndarray:
            joined = np.hstack([x.reshape(count, -1) for x in parts], dtype=parts[0].dtype)
            return joined.reshape(count * batch_size, *parts[0].shape[1:])

        return Batch(*nested.join([own.as_tree(), logged.as_tree()], by_minibatch))

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        if (is_own := index < _FIRST_LOGGED).any():
            self.replay.update_priorities(index[is_own], errors[is_own], sampler)

    def contents(self) -> Contents:
        header, arrays, histories = super().contents()
        return header | {"rows": self._rows}, arrays, histories

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        self.make_room(header["rows"])
        super().restore(header, fill)


class HoldingOut(_Pair):
    """Keeps the held-out steps, and those near them, from a buffer that would train on them."""

    side_name = "held_out"

    def attach(self, needs: BufferNeeds) -> None:
        assert needs.held_out is not None
        self._held_out, self._ticks = needs.held_out, np.zeros(needs.num_envs, np.int64)
        needs = replace(needs, held_out=None)
        self.replay.attach(needs)
        self._open_side(_HELD_OUT_CAPACITY + 2 * needs.batch_size * needs.stride, needs)

    def extend(self, steps: Steps, num_envs: int) -> None:
        steps = replace(steps, stream=steps.streams(num_envs)).without_idle_rows()
        ticks = np.empty(len(steps.stream), np.int64)
        for stream in np.unique(steps.stream):
            rows = np.flatnonzero(steps.stream == stream)
            ticks[rows] = (self._ticks[stream] + np.arange(len(rows))) % PERIOD
            self._ticks[stream] += len(rows)
        for buffer, admits in (
            (self.replay, self._held_out.trains),
            (self.side, self._held_out.validates),
        ):
            if (is_kept := admits[ticks]).any():
                is_cut = steps.truncated | ~admits[(ticks + 1) % PERIOD]
                buffer.extend_by_stream(replace(steps, truncated=is_cut, valid=is_kept), num_envs)

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        self.replay.end_episodes(envs)
        self.side.end_episodes(envs)

    def can_sample(self, batch_size: int) -> bool:
        return self.replay.can_sample(batch_size)

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        buffer, name = self._source(sampler)
        return buffer.drawable(name)

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        buffer, name = self._source(sampler)
        return buffer.sample_many(count, batch_size, name)

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        self.replay.update_priorities(index, errors, sampler)

    def _source(self, sampler: str) -> tuple[Buffer, str]:
        if is_held_out(sampler):
            return self.side, sampler.rpartition(".")[0]
        return self.replay, sampler

    def contents(self) -> Contents:
        header, arrays, histories = super().contents()
        return header | {"ticks": self._ticks.tolist()}, arrays, histories

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        self._ticks = np.resize(header["ticks"], len(self._ticks))
        super().restore(header, fill)
