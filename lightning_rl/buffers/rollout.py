"""The buffer of on-policy algorithms: one round's steps, used for a few epochs and then dropped."""

import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from lightning_rl import nested
from lightning_rl.buffers import archive
from lightning_rl.buffers.base import DEFAULT_SAMPLER, Buffer, BufferNeeds
from lightning_rl.buffers.batch import Batch, Steps
from lightning_rl.errors import UsageError
from lightning_rl.serialization import from_plain, to_plain

_PADDING = -1


class RolloutBuffer(Buffer):
    """Gives out the rollout in a new order for each epoch. Its size is `data.steps_per_round`.

    Where the batch size does not divide the rollout, an epoch's minibatches share it evenly and are
    padded with rows of weight 0. So no minibatch is a small remainder, and all have one shape.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", rl.RolloutBuffer(), steps_per_round=2048)
    """

    on_policy = skips_idle_rows = True

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._gamma = 0.99
        self.begin_round()

    def begin_round(self) -> None:
        self._pieces: list[Steps] = []
        self._rollout: Batch | None = None
        self._undealt = np.zeros((0, 0), np.int64)
        self._least_size = 0

    def extend(self, steps: Steps, num_envs: int) -> None:
        self._pieces.append(steps)
        self._num_envs = num_envs

    def close(self, assess: Callable[[Steps], dict[str, np.ndarray]], least_size: int = 0) -> None:
        """End the rollout, with the extra fields that `assess` computes from all of its rows.

        Idle rows are then dropped. An epoch has the minibatches of at least `least_size` steps.
        """
        steps = Steps(**nested.join([_arrays(piece) for piece in self._pieces], np.concatenate))
        extras = steps.extras | assess(steps)
        steps = replace(steps, next_obs=None, extras=extras).without_idle_rows()
        size = len(steps.reward)
        self._pieces, self._least_size = [], least_size
        self._rollout = Batch(
            obs=steps.obs,
            action=steps.action,
            reward=steps.reward.astype(np.float32),
            next_obs=None,
            discount=np.where(steps.terminated, 0, self._gamma).astype(np.float32),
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
        rows, dealt = np.full(batch_size * minibatches, _PADDING), max(len(self), minibatches)
        # With fewer steps than minibatches some repeat, as padding alone has no mean.
        rows[:dealt] = np.resize(self._rng.permutation(len(self._closed.weight)), dealt)
        return rows.reshape(batch_size, minibatches).T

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
        self._gamma = needs.gamma
        self.begin_round()

    def begin(self, seed: int, updates: int) -> None:
        self._rng = np.random.default_rng(seed)

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        if self._pieces:  # Nothing reaches from one rollout into the next.
            last_tick = self._pieces[-1].truncated[-self._num_envs :]
            last_tick[slice(None) if envs is None else list(envs)] = True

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
        state = from_plain(dict(state))
        self._rng, self._undealt = state["rng"], state["undealt"]
        self._least_size = state.get("least_size", 0)  # Earlier releases had no idle rows.
        self._rollout = state["rollout"] and Batch(*state["rollout"])

    def save(self, file: IO[bytes]) -> None:
        archive.write(file, self.state_dict(), {})

    def load(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as opened:
            self.load_state_dict(archive.read_header(opened))


def _arrays(steps: Steps) -> dict[str, Any]:
    return vars(steps) | {name: np.array(vars(steps)[name]) for name in ("terminated", "truncated")}
