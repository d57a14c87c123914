"""Replay beside logged steps that are never overwritten."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rl.buffers.archived import ArchivedBuffer, Contents
from lightning_rl.buffers.base import DEFAULT_SAMPLER, BufferNeeds
from lightning_rl.buffers.replay import PrioritizedReplayBuffer
from lightning_rl.buffers.saving import archive
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.seeds import spawn_seed

# A logged transition's index is its row plus this.
_FIRST_LOGGED = 2**62
_PREFIX = "logged/"


class MixedBuffer(ArchivedBuffer):
    """Draws a `share` of each minibatch uniformly from logged steps (Ball et al., 2023).

    While either side has too few transitions, the other gives the whole minibatch.
    """

    holds_out = cuts_windows = skips_idle_rows = gives_inner_steps = True

    def __init__(self, replay: PrioritizedReplayBuffer, share: float) -> None:
        self.replay, self._share = replay, share
        self.logged = PrioritizedReplayBuffer(1)
        self._seed = 0

    def make_room(self, rows: int) -> PrioritizedReplayBuffer:
        """Return the empty buffer that `rows` logged steps are to be put in."""
        if rows < self._needs.batch_size:
            raise UsageError(
                f"data.dataset has {rows} rows, fewer than data.batch_size="
                f"{self._needs.batch_size}. Lower that."
            )
        shared = ("compress", "hindsight", "hindsight_share")
        settings = {name: getattr(self.replay, name) for name in shared}
        self._rows = rows
        self.logged = PrioritizedReplayBuffer(rows + self._needs.n_step, alpha=0, **settings)
        self.logged.attach(replace(self._needs, num_envs=1, warmup_steps=0))
        self.logged.begin(self._seed, 0)
        return self.logged

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        rows = min(max(round(self._share * batch_size), 1), batch_size)
        if self.logged.drawable(sampler) < batch_size:
            return self.replay.sample_many(count, batch_size, sampler)
        if self.replay.drawable(sampler) < batch_size:
            rows = batch_size
        logged = self.logged.sample_many(count, rows, sampler)
        logged.index += _FIRST_LOGGED
        if rows == batch_size:
            return logged
        own = self.replay.sample_many(count, batch_size - rows, sampler)
        # Importance weights are at most 1, and so would give logged rows more than their share.
        logged.weight = own.weight.reshape(count, -1).mean(axis=1).repeat(rows)

        def by_minibatch(parts: Sequence[np.ndarray]) -> np.ndarray:
            joined = np.hstack([x.reshape(count, -1) for x in parts], dtype=parts[0].dtype)
            return joined.reshape(count * batch_size, *parts[0].shape[1:])

        return Batch(*nested.join([own.as_tree(), logged.as_tree()], by_minibatch))

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        if (is_own := index < _FIRST_LOGGED).any():
            self.replay.update_priorities(index[is_own], errors[is_own], sampler)

    def __len__(self) -> int:
        return len(self.replay) + len(self.logged)

    def can_sample(self, batch_size: int) -> bool:
        return self.replay.can_sample(batch_size) or self.logged.can_sample(batch_size)

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        return max(self.replay.drawable(sampler), self.logged.drawable(sampler))

    def attach(self, needs: BufferNeeds) -> None:
        self._needs = needs
        self.replay.attach(needs)

    def begin(self, seed: int, updates: int) -> None:
        self._seed = spawn_seed(seed, "logged")
        self.replay.begin(seed, updates)

    def adopt(self, encode_actions: Callable[[np.ndarray], np.ndarray]) -> list[Callable[[], Any]]:
        return self.logged.adopt(encode_actions) + self.replay.adopt(encode_actions)

    def extend(self, steps: Steps, num_envs: int) -> None:
        self.replay.extend(steps, num_envs)

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        self.replay.end_episodes(envs)

    def variants(self, obs: nested.Tree) -> list[nested.Tree]:
        return self.replay.variants(obs)

    def stored_rewards(self) -> np.ndarray | None:
        parts = nested.leaves((self.logged.stored_rewards(), self.replay.stored_rewards()))
        return np.concatenate(parts) if parts else None

    def stored_outcomes(self) -> tuple[np.ndarray, np.ndarray] | None:
        parts = [x for buffer in (self.logged, self.replay) if (x := buffer.stored_outcomes())]
        return nested.join(parts, np.concatenate) if parts else None

    def metrics(self) -> dict[str, float]:
        return self.replay.metrics() | {"logged": len(self.logged)}

    def settings(self) -> dict[str, Any]:
        return self.replay.settings()

    def check_resumes(self, saved_settings: Mapping[str, Any]) -> None:
        self.replay.check_resumes(saved_settings)

    def contents(self) -> Contents:
        own, arrays, histories = self.replay.contents()
        logged, logged_arrays, logged_histories = self.logged.contents()
        return (
            {"replay": own, "logged": logged, "rows": self._rows},
            arrays | {_PREFIX + name: x for name, x in logged_arrays.items()},
            histories | {_PREFIX + name: x for name, x in logged_histories.items()},
        )

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        self.replay.restore(header["replay"], fill)
        logged = self.make_room(header["rows"])
        logged.restore(header["logged"], lambda name, array: fill(_PREFIX + name, array))
