"""The highest value that a run's rewards allow, and whether the learner's values keep below it."""

from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.records import Steps
from lightning_rl.training.actor import seen_steps
from lightning_rl.training.learner import Learner, values_of

_STEPS_BETWEEN_LOOKS, _STATES_PER_LOOK = 5000, 16
# Networks start at small values, and priors and noise add a little.
_MARGIN, _SLACK = 2.0, 20.0


class ValueCeiling:
    """A return has one last reward, so it is at most max(last, usual / (1 - gamma)).

    Values that pass this do so first just before an episode's end, so those states are looked at.
    """

    def __init__(self) -> None:
        self._highest: Any = np.zeros((2, 1))  # Of usual and of last rewards, for each objective.
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []
        self._next_look = _STEPS_BETWEEN_LOOKS

    def watch(self, learner: Learner, steps: Steps) -> tuple[float, float] | None:
        """Take in `steps`. Now and then, return a value that is far too high, and its ceiling."""
        if learner.on_policy or learner.gamma == 1 or self._highest is None:
            return None
        self._pending.append((steps.reward, steps.terminated))
        if learner.clock.steps < self._next_look:
            return None
        usual, last = self._gathered()
        is_overdue = learner.clock.steps >= self._next_look + _STEPS_BETWEEN_LOOKS
        if not (is_overdue or steps.terminated.any()):
            return None
        self._next_look = learner.clock.steps + _STEPS_BETWEEN_LOOKS
        rows = np.argsort(~steps.terminated, kind="stable")[:_STATES_PER_LOOK]
        seen = seen_steps(learner, Steps(**nested.take_rows(vars(steps), rows)))
        inputs = learner.tensors((seen.obs, seen.action_mask))
        values = values_of(learner, *inputs).reshape(len(rows), -1).max(axis=0)
        ceiling = np.maximum(last, usual / (1 - learner.gamma))
        if values.shape != ceiling.shape:
            return None
        k = (excess := values - _MARGIN * ceiling).argmax()
        return (values[k], ceiling[k]) if excess[k] > _SLACK * learner.reward_unit else None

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
