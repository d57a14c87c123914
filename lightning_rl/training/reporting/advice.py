"""Signs that a run is not learning for a reason that one setting mends. Each is said once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
from gymnasium.spaces import Box
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import notices
from lightning_rl.core.records import Steps
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.envs.reading.readers import info_column
from lightning_rl.networks.scaling.normalizer import Normalizer
from lightning_rl.training.actor import seen_steps
from lightning_rl.training.context import data_of, learner_of
from lightning_rl.training.learner import Learner, values_of
from lightning_rl.training.listener import EpisodeEnd, Listener

_STEPS_BETWEEN_VALUES, _STATES_PER_LOOK = 5000, 16
_HUGE = 1000.0
_STEPS_BETWEEN_LOOKS, _STEPS_AT_A_BOUND, _NEAR_A_BOUND = 500, 3000, 0.99
# Networks start at small values, and priors and entropy add a little.
_VALUE_MARGIN, _VALUE_SLACK = 2.0, 20.0
_SCALE_OBSERVATIONS = "Set model.normalize_observations to true."
_SCALE_REWARDS = "Set model.normalize_rewards to true."
_SQUARE_THE_LOSS = "Set model.loss to mse: the others give rare, large errors too little weight."


class ValueCeiling:
    """A return has one last reward, so it is at most max(last, usual / (1 - gamma)).

    Values that pass this do so first just before an episode's end, so those states are looked at.
    """

    def __init__(self) -> None:
        self._highest: Any = np.zeros((2, 1))  # Of usual and of last rewards, for each objective.
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._next_look = _STEPS_BETWEEN_VALUES

    def watch(self, learner: Learner, steps: Steps) -> tuple[float, float] | None:
        """Take in `steps`. Now and then, return a value that is far too high, and its ceiling."""
        if learner.on_policy or learner.gamma == 1 or self._highest is None:
            return None
        self._pending.append((steps.reward, steps.terminated))
        if learner.clock.steps < self._next_look:
            return None
        usual, last = self._gathered()
        is_overdue = learner.clock.steps >= self._next_look + _STEPS_BETWEEN_VALUES
        if not (is_overdue or steps.terminated.any()):
            return None
        self._next_look = learner.clock.steps + _STEPS_BETWEEN_VALUES
        rows = np.argsort(~steps.terminated, kind="stable")[:_STATES_PER_LOOK]
        seen = seen_steps(learner, Steps(**nested.take_rows(vars(steps), rows)))
        inputs = learner.tensors((seen.obs, seen.action_mask))
        values = values_of(learner, *inputs).reshape(len(rows), -1).max(axis=0)
        ceiling = np.maximum(last, usual / (1 - learner.gamma))
        if values.shape != ceiling.shape:
            return None
        k = (excess := values - _VALUE_MARGIN * ceiling).argmax()
        return (values[k], ceiling[k]) if excess[k] > _VALUE_SLACK * learner.reward_unit else None

    def state(self) -> Any:
        return None if self._highest is None else self._gathered().tolist()

    def load_state(self, state: Any) -> None:
        """A run that did not keep its rewards' sizes has no known ceiling."""
        self._highest = None if state is None else np.array(state)

    def _gathered(self) -> Any:
        if self._pending:
            rewards, ends = (np.concatenate(x) for x in zip(*self._pending, strict=True))
            rewards, self._pending = rewards.reshape(len(rewards), -1), []
            latest = [rewards[rows].max(axis=0, initial=0) for rows in (~ends, ends)]
            self._highest = np.maximum(self._highest, latest)
        return self._highest


class Advice(Listener):
    def __init__(self) -> None:
        self._forget()

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self._forget()

    def _forget(self) -> None:
        self._said: set[str] = set()
        self._rewards: list[np.ndarray] = []
        self._largest, self._next_look = 0.0, 0
        self._ceiling = ValueCeiling()
        self._at_bound: tuple[Any, Any] = (0, 0)

    @property
    def _largest_reward(self) -> float:
        if self._rewards:
            latest, self._rewards = np.abs(np.concatenate(self._rewards, axis=None)).max(), []
            self._largest = max(self._largest, float(latest))
        return self._largest

    def state_dict(self) -> dict[str, Any]:
        return {
            "largest_reward": self._largest_reward,
            "said": sorted(self._said),
            "ceiling": self._ceiling.state(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._largest, self._said = state_dict["largest_reward"], set(state_dict["said"])
        self._ceiling.load_state(state_dict["ceiling"])

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        scales = learner_of(trainer).reward_scale
        self._scales_rewards, self._speaks = scales is not None, trainer.is_global_zero
        self._scales_observations = any(isinstance(x, Normalizer) for x in pl_module.modules())

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        buffer = data_of(trainer).dataset.buffer
        if not learner_of(trainer).clock.steps and len(buffer):  # It was logged, or filled by hand.
            self._ceiling.load_state(None)
            self._rewards += nested.leaves(buffer.stored_rewards())

    def on_steps(self, trainer: pl.Trainer, steps: Steps) -> None:
        self._rewards.append(steps.reward)
        clock = learner_of(trainer).clock
        self._look_at_values(learner_of(trainer), steps)
        if clock.steps < self._next_look:
            return
        since, self._next_look = (
            self._next_look,
            clock.steps + max(_STEPS_BETWEEN_LOOKS, 8 * len(steps.reward)),
        )
        if self._largest_reward > _HUGE and not self._scales_rewards:
            self._say("rewards", f"Rewards reach {self._largest_reward:.3g}. {_SCALE_REWARDS}")
        if not self._scales_observations:
            self._look_at_observations(trainer, steps)
            if since and clock.updates:
                self._look_at_actions(trainer, steps, self._next_look - since)

    def on_metrics(self, trainer: pl.Trainer, metrics: Mapping[str, float]) -> None:
        gamma, q = learner_of(trainer).gamma, metrics.get("train/q", 0.0)
        most = self._largest_reward / (1 - gamma) if gamma < 1 else np.inf
        unit = learner_of(trainer).reward_unit
        if most and abs(q) > _VALUE_MARGIN * most + _VALUE_SLACK * unit:
            fix = _SCALE_REWARDS if self._scales_observations else _SCALE_OBSERVATIONS
            is_scaled = self._scales_rewards and self._scales_observations
            self._say(
                "values",
                f"Values are at {q:.3g}, though rewards of at most {self._largest_reward:.3g} "
                f"allow only {most:.3g}. {'Lower model.lr.' if is_scaled else fix}",
            )

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        keys, episode = data_of(trainer).env.info_keys, episodes[0].episode
        if keys and episode.finished:
            for key in keys:
                if info_column(key) not in episode.details:
                    text = f"data.env.info_keys names {key!r}, but an episode had no such number."
                    self._say(f"info {key}", text)

    def _look_at_values(self, learner: Learner, steps: Steps) -> None:
        if excess := self._ceiling.watch(learner, steps):
            value, most = excess
            is_robust = getattr(learner, "loss", "mse") in ("huber", "absolute")
            self._say(
                "values",
                f"A value has reached {value:.3g}, though the rewards so far allow only "
                f"{most:.3g}. {_SQUARE_THE_LOSS if is_robust else 'Lower model.lr.'}",
            )

    def _look_at_observations(self, trainer: pl.Trainer, steps: Steps) -> None:
        spaces = nested.named_leaves(
            leaf_spaces(data_of(trainer).spaces.observation), "observation"
        )
        for (name, space), values in zip(spaces, nested.leaves(steps.obs), strict=True):
            is_vector = isinstance(space, Box) and len(space.shape) < 2 and values.size
            if is_vector and (size := float(np.abs(values).max())) > _HUGE:
                self._say("observations", f"The {name} reaches {size:.3g}. {_SCALE_OBSERVATIONS}")

    def _look_at_actions(self, trainer: pl.Trainer, steps: Steps, elapsed: int) -> None:
        """A good policy may well switch between the bounds, but seldom stays at one."""
        branches = len(discrete_counts(data_of(trainer).spaces.action))
        continuous = steps.action.reshape(len(steps.action), -1)[:, branches:]
        mean, (before, length) = continuous.clip(-1, 1).mean(axis=0), self._at_bound
        side = np.sign(mean) * (np.abs(mean) > _NEAR_A_BOUND)
        self._at_bound = side, np.where((side == before) & (side != 0), length + elapsed, 0)
        if (self._at_bound[1] >= _STEPS_AT_A_BOUND).any():
            self._say(
                "actions",
                f"The policy has stayed at one bound of an action for {_STEPS_AT_A_BOUND:,} steps, "
                f"which large inputs can cause. {_SCALE_OBSERVATIONS}",
            )

    def _say(self, topic: str, text: str) -> None:
        if self._speaks and topic not in self._said:
            self._said.add(topic)
            notices.warning("%s", text)
