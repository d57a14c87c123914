"""Hindsight replay (Andrychowicz et al., 2017): what an episode reached is taken as its goal."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from lightning_rl.buffers.storage.storage import Storage
from lightning_rl.buffers.storage.window import Window
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Steps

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

    def rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Choose those of `count` rows that get another goal."""
        return np.flatnonzero(rng.random(count) < self._share)

    def __call__(self, storage: Storage, window: Window, rng: np.random.Generator) -> Window:
        """Give each run one new goal, which all of its observations show."""
        reached = storage.window(self._goal_steps(storage, window.slots[:, 0], rng), 0, 1)
        goal = self._newest(reached.states(slice(1, 2))[0][ACHIEVED][:, 0])
        (obs, mask), steps = window.states(slice(None)), window.valid.shape[1]
        achieved, real = (self._newest(_flat(obs[x][:, -steps:])) for x in (ACHIEVED, DESIRED))
        wanted, shown = goal.repeat(steps, axis=0), obs[DESIRED]
        # An end that the true goal does not explain, such as a crash, stays one.
        terminated = window.terminated.flatten()
        if (ended := np.flatnonzero(terminated)).size:
            terminated[ended] = ~self._ends(achieved[ended], real[ended])
        terminated |= self._ends(achieved, wanted)
        desired = self._with_goal(_flat(shown), goal.repeat(shown.shape[1], axis=0))
        obs = obs | {DESIRED: desired.reshape(shown.shape)}
        return replace(
            window,
            states=lambda columns: nested.take_rows((obs, mask), np.s_[:, columns]),
            reward=self._rules.rewards(achieved, wanted).reshape(window.reward.shape),
            terminated=terminated.reshape(window.valid.shape),
        )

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


def _flat(runs: np.ndarray) -> np.ndarray:
    return runs.reshape(-1, *runs.shape[2:])


def _are_close(computed: np.ndarray, reward: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(computed, reward, rtol=1e-3, atol=1e-4).all(axis=1))
