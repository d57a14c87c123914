"""Hindsight replay (Andrychowicz et al., 2017): what an episode reached is taken as its goal."""

from typing import Any, Protocol

import numpy as np

from lightning_rl import nested
from lightning_rl.buffers.batch import Batch, Steps
from lightning_rl.buffers.storage import Storage
from lightning_rl.buffers.windows import n_step_sums
from lightning_rl.errors import UsageError

STRATEGIES = ("future", "final", "episode")
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
# A goal is looked for within this many steps, so that endless episodes cost no more.
_REACH = 1000


class Goals(Protocol):
    """A task's rules, for M pairs of goals."""

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return [M, objectives]."""

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """Return [M], or None if the task does not say."""


class Hindsight:
    """Gives a `share` of each minibatch other goals, and the rewards and ends that go with them.

    Attributes:
        success_ends: for a task that does not say, whether a success has been seen to terminate.
    """

    def __init__(self, strategy: str, share: float) -> None:
        self._strategy, self._share = strategy, share
        self.goals: Goals | None = None
        self.success_ends = False

    def observe(self, steps: Steps) -> None:
        """Refuse steps whose rewards the rules do not give, as relabelled ones would be wrong."""
        steps = steps.without_idle_rows()
        achieved = np.asarray(steps.next_obs[ACHIEVED])
        reward = np.reshape(steps.reward, (len(achieved), -1))
        # A task that moves its goal may show the one that counted before the step, or after it.
        is_right = np.zeros(len(achieved), bool)
        for desired in map(np.asarray, (steps.obs[DESIRED], steps.next_obs[DESIRED])):
            computed = self._rules.rewards(achieved, desired)
            is_right |= np.isclose(computed, reward, rtol=1e-3, atol=1e-4).all(axis=1)
            if is_right.all():
                break
        else:
            row = is_right.argmin()
            raise UsageError(
                f"A step's reward is {reward[row].squeeze()}, but compute_reward gives "
                f"{computed[row].squeeze()} for its goals, so data.buffer.hindsight would learn "
                "wrong values. Remove any wrapper that changes rewards or goals, or give it a "
                "compute_reward of its own. The reward must not depend on info."
            )
        if not self.success_ends and (ended := np.flatnonzero(steps.terminated)).size:
            self.success_ends = bool(self._is_success(achieved[ended], desired[ended]).any())

    def relabel(
        self,
        batch: Batch,
        storage: Storage,
        gamma: float,
        follows: str | None,
        rng: np.random.Generator,
    ) -> None:
        if not (rows := np.flatnonzero(rng.random(len(batch.index)) < self._share)).size:
            return
        slots = batch.index[rows] % storage.capacity
        goal = storage.states(storage.after(self._goal_steps(storage, slots, rng)))[0][ACHIEVED]
        window, valid = storage.following(slots, storage.n_step)
        if follows is not None:
            valid[:, 1:] &= storage.extras(window.ravel())[follows].reshape(window.shape)[:, 1:]
        next_obs, next_mask = storage.states(storage.after(window).ravel())
        achieved, wanted = next_obs[ACHIEVED], goal.repeat(storage.n_step, axis=0)
        # An end that the true goal does not explain, such as a crash, stays one.
        terminated = storage.outcomes(window.ravel())[1]
        if (ended := np.flatnonzero(terminated)).size:
            terminated[ended] = ~self._ends(achieved[ended], next_obs[DESIRED][ended])
        terminated |= self._ends(achieved, wanted)
        reward = self._rules.rewards(achieved, wanted).reshape(*window.shape, -1)
        sums, discount, steps = n_step_sums(reward, terminated.reshape(window.shape), valid, gamma)

        batch.reward[rows], batch.discount[rows] = sums.reshape(batch.reward[rows].shape), discount
        batch.obs[DESIRED][rows] = goal
        last = np.arange(len(rows)) * storage.n_step + steps - 1
        reached = nested.take_rows((next_obs | {DESIRED: wanted}, next_mask), last)
        before = (batch.next_obs, batch.next_action_mask)
        batch.next_obs, batch.next_action_mask = nested.with_rows(before, rows, reached)

    def _goal_steps(self, storage: Storage, slots: np.ndarray, rng: np.random.Generator) -> Any:
        last, ahead = storage.walk(slots, _REACH)
        if self._strategy == "final":
            return last
        behind = storage.walk(slots, -_REACH)[1] if self._strategy == "episode" else 0
        return storage.walk(slots, rng.integers(-behind, ahead, endpoint=True))[0]

    def _ends(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if (ends := self._rules.terminations(achieved, desired)) is not None:
            return ends
        if self.success_ends:
            return self._is_success(achieved, desired)
        return np.zeros(len(achieved), bool)

    def _is_success(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """A success earns what standing on the goal would."""
        earned, best = (self._rules.rewards(x, desired) for x in (achieved, desired))
        return np.asarray((earned == best).all(axis=1))

    @property
    def _rules(self) -> Goals:
        if self.goals is None:
            raise UsageError(
                "data.buffer.hindsight takes compute_reward from a run's environment, so the "
                "buffer cannot be used before the run. Give earlier steps as data.dataset."
            )
        return self.goals
