"""Hindsight replay (Andrychowicz et al., 2017): what an episode reached is taken as its goal."""

from typing import Any, Protocol

import numpy as np

from lightning_rl.buffers.reading.window import INNER, inner_steps, n_step_sums
from lightning_rl.buffers.storage.storage import Storage
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Batch, Steps

STRATEGIES = ("future", "final", "episode")
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
# A goal is looked for within this many steps, so that endless episodes cost no more.
_REACH = 1000
# Crashes are not taken to explain what they would do by a smaller chance than this.
_LEAST_CHANCE = 1e-4


class Goals(Protocol):
    """A task's rules, for M pairs of goals.

    Attributes:
        stacked_axes: the leading axes of an observed goal that stack past frames, oldest first.
    """

    stacked_axes: int

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return [M, objectives]."""

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """Return [M], or None if the task does not say."""


class Hindsight:
    """Gives a `share` of each minibatch other goals, and the rewards and ends that go with them.

    Attributes:
        success_ends: for a task that does not say, whether a success has been seen to terminate.
            It is None for good once an episode has gone on after one.
    """

    def __init__(self, strategy: str, share: float) -> None:
        self._strategy, self._share = strategy, share
        self.goals: Goals | None = None
        self.success_ends: bool | None = False
        self._unexplained = _UnexplainedEnds()

    def observe(self, steps: Steps) -> None:
        """Refuse steps whose rewards the rules do not give, as relabelled ones would be wrong."""
        steps = steps.without_idle_rows()
        achieved, terminated = self._newest(steps.next_obs[ACHIEVED]), np.asarray(steps.terminated)
        reward = np.reshape(steps.reward, (len(achieved), -1))
        # A task that moves its goal may show the one that counted before the step, or after it.
        desired = self._newest(steps.obs[DESIRED]).copy()
        if (moved := ~_are_close(self._rules.rewards(achieved, desired), reward)).any():
            desired[moved] = self._newest(steps.next_obs[DESIRED])[moved]
            computed = self._rules.rewards(achieved, desired)
            for row in np.flatnonzero(~_are_close(computed, reward))[:1]:
                raise UsageError(
                    f"A step's reward is {reward[row].squeeze()}, but compute_reward gives "
                    f"{computed[row].squeeze()} for its goals, so data.buffer.hindsight would "
                    "learn wrong values. Remove any wrapper that changes rewards or goals, or give "
                    "it a compute_reward of its own. The reward must not depend on info."
                )
        if (ends := self._rules.terminations(achieved, desired)) is None:
            self._infer_ends(self._is_success(achieved, desired), reward, terminated.astype(bool))
        elif (ends & np.logical_not(terminated)).any():
            raise UsageError(
                "compute_terminated says that a step ends the episode, but the step did not "
                "terminate, so data.buffer.hindsight would learn wrong values. Make them agree."
            )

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
        goal, achieved = self._newest(goal), self._newest(next_obs[ACHIEVED])
        wanted, real = goal.repeat(storage.n_step, axis=0), self._newest(next_obs[DESIRED])
        # An end that the true goal does not explain, such as a crash, stays one.
        terminated = storage.outcomes(window.ravel())[1]
        if (ended := np.flatnonzero(terminated)).size:
            terminated[ended] = ~self._ends(achieved[ended], real[ended])
        terminated |= self._ends(achieved, wanted)
        reward = self._rules.rewards(achieved, wanted).reshape(*window.shape, -1)
        outcomes = (reward, terminated.reshape(window.shape), valid, gamma)
        sums, discount, steps = n_step_sums(*outcomes)

        batch.reward[rows], batch.discount[rows] = sums.reshape(batch.reward[rows].shape), discount
        batch.obs[DESIRED][rows] = self._with_goal(batch.obs[DESIRED][rows], goal)
        last = np.arange(len(rows)) * storage.n_step + steps - 1
        next_obs = next_obs | {DESIRED: self._with_goal(next_obs[DESIRED], wanted)}
        reached = nested.take_rows((next_obs, next_mask), last)
        before = (batch.next_obs, batch.next_action_mask)
        batch.next_obs, batch.next_action_mask = nested.with_rows(before, rows, reached)
        if inner := batch.extras.get(INNER):
            places = np.arange(window.size).reshape(window.shape)
            passed = nested.take_rows(next_obs, places[:, :-1])
            later = (passed, *nested.take_rows((inner["action_mask"], inner["action"]), rows))
            batch.extras[INNER] = nested.with_rows(inner, rows, inner_steps(later, *outcomes))

    def _goal_steps(self, storage: Storage, slots: np.ndarray, rng: np.random.Generator) -> Any:
        last, ahead = storage.walk(slots, _REACH)
        if self._strategy == "final":
            return last
        behind = storage.walk(slots, -_REACH)[1] if self._strategy == "episode" else 0
        return storage.walk(slots, rng.integers(-behind, ahead, endpoint=True))[0]

    def _newest(self, shown: Any) -> np.ndarray:
        """Return the goals [M, ...] of the present frame, of any stacks of them."""
        goals = np.asarray(shown)
        for _ in range(self._rules.stacked_axes):
            goals = goals[:, -1]
        return goals

    def _with_goal(self, shown: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Put `goal` in the frames that show the present one. Padding stays as it is."""
        frames = tuple(range(1, 1 + self._rules.stacked_axes))
        if not frames:
            return goal
        is_same = shown == np.expand_dims(self._newest(shown), frames)
        is_present = is_same.all(axis=tuple(range(1 + len(frames), shown.ndim)), keepdims=True)
        return np.where(is_present, np.expand_dims(goal, frames), shown)

    def _infer_ends(self, success: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        if (success & ~terminated).any():
            self.success_ends = None
        elif success.any() and self.success_ends is not None:
            self.success_ends = True
        self._unexplained.observe(success, reward.sum(axis=1), terminated)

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


class _UnexplainedEnds:
    """Refuses a task whose goal ends episodes by another rule than "at every success".

    Such ends would be taken for crashes, and be kept under every new goal.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((2, 2), int)  # Of steps, by success and by termination.
        self._best_going_on, self._better_ends = -np.inf, np.zeros(0)

    def observe(self, success: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Take [M] of each."""
        np.add.at(self._counts, (success.astype(int), terminated.astype(int)), 1)
        (misses, crashes), (stays, wins) = self._counts.tolist()
        self._best_going_on = reward[~success & ~terminated].max(initial=self._best_going_on)
        ends = np.concatenate([self._better_ends, reward[~success & terminated]])
        self._better_ends = ends[ends > self._best_going_on] if misses else ends[:0]
        # Only by chance do crashes pay more than all steps that go on, or all fall on successes.
        if misses and (crashes / (misses + crashes)) ** len(self._better_ends) < _LEAST_CHANCE:
            raise _needs_rule("near the goal, for less than the reward of standing on it")
        if stays and not crashes and (1 - misses / self._counts.sum()) ** wins < _LEAST_CHANCE:
            raise _needs_rule("only at the goal, but not every time")


def _needs_rule(where: str) -> UsageError:
    return UsageError(
        f"Episodes terminate {where}, so data.buffer.hindsight cannot tell when a new goal ends "
        "one. Give the environment compute_terminated(achieved_goal, desired_goal, info). If no "
        "goal ever ends an episode, let it return False."
    )


def _are_close(computed: np.ndarray, reward: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(computed, reward, rtol=1e-3, atol=1e-4).all(axis=1))
