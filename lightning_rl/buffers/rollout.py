"""The buffer of on-policy algorithms: one round's steps, used for a few epochs and then dropped."""

import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from lightning_rl.buffers.base import DEFAULT_SAMPLER, Buffer, BufferNeeds
from lightning_rl.buffers.reading.sequences import EPISODE_START
from lightning_rl.buffers.saving import archive
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.runs.migrations import upgrade_rollout

_PADDING = -1


class RolloutBuffer(Buffer):
    """Gives out the rollout in a new order for each epoch. Its size is `data.steps_per_round`.

    Where the batch size does not divide the rollout, an epoch's minibatches share it evenly and are
    padded with rows of weight 0. So no minibatch is a small remainder, and all have one shape.

    For an algorithm with memory, what is shuffled is runs of one stream's consecutive steps.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", rl.RolloutBuffer(), steps_per_round=2048)
    """

    on_policy = skips_idle_rows = reads_streams = gives_sequences = True

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._run_length = 1
        self.begin_round()

    def begin_round(self) -> None:
        self._pieces: list[Steps] = []
        self._rollout: Batch | None = None
        self._undealt = np.zeros((0, 0), np.int64)
        self._least_size = 0

    def extend(self, steps: Steps, num_envs: int) -> None:
        self._pieces.append(replace(steps, stream=steps.streams(num_envs)))

    def close(
        self, assess: Callable[[Steps], dict[str, np.ndarray]], gamma: float, least_size: int = 0
    ) -> None:
        """End the rollout, with the extra fields that `assess` computes from all of its rows.

        Idle rows are then dropped. An epoch has the minibatches of at least `least_size` steps.
        """
        steps = Steps(**nested.join([_arrays(piece) for piece in self._pieces], np.concatenate))
        extras = steps.extras | assess(steps)
        steps = replace(steps, next_obs=None, extras=extras)
        if self._run_length > 1:
            steps = _by_stream(steps)
        steps = steps.without_idle_rows()
        size = len(steps.reward)
        self._pieces, self._least_size = [], least_size
        self._rollout = Batch(
            obs=steps.obs,
            action=steps.action,
            reward=steps.reward.astype(np.float32),
            next_obs=None,
            discount=np.where(steps.terminated, 0, gamma).astype(np.float32),
            weight=np.ones(size, np.float32),
            index=np.arange(size),
            action_mask=steps.action_mask,
            extras=steps.extras,
        )

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        if self._undealt.shape[1] != batch_size:
            self._undealt = np.zeros((0, batch_size), np.int64)
        while len(self._undealt) < count:
            self._undealt = np.concatenate((self._undealt, self._shuffled_epoch(batch_size)))
        rows, self._undealt = self._undealt[:count].ravel(), self._undealt[count:]
        batch = self._closed.map(lambda array: array.take(rows, axis=0))
        batch.weight[rows == _PADDING] = 0
        return batch

    def _shuffled_epoch(self, batch_size: int) -> np.ndarray:
        minibatches = math.ceil(max(len(self), self._least_size) / batch_size)
        size, length = len(self._closed.weight), self._run_length
        runs, count = np.full(batch_size // length * minibatches, size), math.ceil(size / length)
        # With fewer runs than minibatches some repeat, as padding alone has no mean.
        dealt = max(count, minibatches)
        runs[:dealt] = np.resize(self._rng.permutation(count), dealt) * length
        rows = runs.reshape(-1, minibatches).T[..., None] + np.arange(length)
        return np.where(rows < size, rows, _PADDING).reshape(minibatches, batch_size)

    @property
    def _closed(self) -> Batch:
        if self._rollout is None:
            raise UsageError("The buffer has no whole rollout to draw from.")
        return self._rollout

    def __getitem__(self, position: int) -> Batch:
        return self._closed.map(lambda array: array[position])

    def __len__(self) -> int:
        if self._rollout is not None:
            return len(self._rollout.weight)
        return sum(len(x.reward) if x.valid is None else int(x.valid.sum()) for x in self._pieces)

    def attach(self, needs: BufferNeeds) -> None:
        if any(needs.samplers.values()):
            raise UsageError("A RolloutBuffer gives out every step, so no loss can have `where`.")
        self._run_length = 1 if needs.sequences is None else needs.sequences.length
        if needs.batch_size % self._run_length:
            raise UsageError(
                f"data.batch_size={needs.batch_size} must be a multiple of model.sequence_length="
                f"{self._run_length}, as a minibatch holds whole sequences."
            )
        self.begin_round()

    def begin(self, seed: int, updates: int) -> None:
        self._rng = np.random.default_rng(seed)

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        streams = {x for piece in self._pieces for x in piece.stream.tolist()}
        for stream in streams if envs is None else streams.intersection(envs):
            piece = next(x for x in reversed(self._pieces) if stream in x.stream)
            piece.truncated[np.flatnonzero(piece.stream == stream)[-1]] = True

    def can_sample(self, batch_size: int) -> bool:
        return len(self) > 0

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        """Every step is used once an epoch, whatever its error."""

    def metrics(self) -> dict[str, float]:
        return {"size": len(self)}

    def settings(self) -> dict[str, Any]:
        return {}

    def check_resumes(self, saved_settings: Mapping[str, Any]) -> None:
        """It has no settings."""

    def state_dict(self) -> dict[str, Any]:
        rollout = None if self._rollout is None else self._rollout.as_tree()
        state = {"rng": self._rng, "rollout": rollout, "undealt": self._undealt}
        return dict(to_plain(state | {"least_size": self._least_size}))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.begin_round()
        state = from_plain(upgrade_rollout(state))
        self._rng, self._undealt = state["rng"], state["undealt"]
        self._least_size = state["least_size"]
        self._rollout = state["rollout"] and Batch(*state["rollout"])

    def save(self, file: IO[bytes]) -> None:
        archive.write(file, self.state_dict(), {})

    def load(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as opened:
            self.load_state_dict(archive.read_header(opened))


def _arrays(steps: Steps) -> dict[str, Any]:
    return vars(steps) | {name: np.array(vars(steps)[name]) for name in ("terminated", "truncated")}


def _by_stream(steps: Steps) -> Steps:
    """Put each stream's steps together. Where two meet, the memory takes the stored state."""
    steps = steps.take(np.argsort(steps.stream, kind="stable"))
    steps.extras[EPISODE_START] |= np.diff(steps.stream, prepend=-1) != 0
    return steps
