"""Acting, apart from learning: for the collector, evaluations, the camera and a served policy."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch

from lightning_rl.buffers.reading.sequences import EPISODE_START, SEQUENCE_START, STATE
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Actions, Steps
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.records import View
from lightning_rl.system.transfers import fetch
from lightning_rl.training.learner import Learner


class Actor:
    """Explores in N streams by a learner's networks, and keeps each stream's memory.

    Attributes:
        seen: what the latest observations were taken for. Without a memory, it is they.
        state: [N, state_size] after those observations, or None before the first.
        ages: [N] how many observations each episode has shown.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.forget()

    def forget(self) -> None:
        self.seen: Tree = None
        self.state: np.ndarray | None = None
        self.ages: Any = 0
        # The extra fields from which a buffer can replay the memory's latest step.
        self.recalled: dict[str, np.ndarray] = {}

    def __call__(self, view: View) -> Actions:
        seen = self.see(view.obs, view.episode_start)
        actions = self.learner.act(seen, view.action_mask, view.episode_start)
        if not self.recalled:
            return actions
        return actions._replace(extras=(actions.extras or {}) | self.recalled)

    def see(self, obs: Tree, episode_start: Any) -> Tree:
        """Take in the next observations, and return what the learner's methods take for them.

        `episode_start` is [N], or one flag for all.
        """
        self.seen = obs
        if (sequences := self.learner.sequences) is not None:
            starts = np.full(len(nested.leaves(obs)[0]), episode_start, bool)
            before = np.zeros((len(starts), self.learner.state_size), np.float32)
            if self.state is not None:
                np.copyto(before, self.state, where=~starts[:, None])
            ages = np.where(starts, 0, self.ages)
            self.seen, self.state = _remembered(self.learner, obs, before)
            self.ages, begins = ages + 1, ages % sequences.stride == 0
            self.recalled = {STATE: before, EPISODE_START: starts, SEQUENCE_START: begins}
        return self.seen

    def copy(self) -> Self:
        """Return an actor that goes on by itself, with the same weights and clock as they change.

        It has its own memory and its own `rank_state`, and so its own generator and exploration.
        """
        learner = self.learner
        shared = (*learner.children(), *learner.parameters(), *learner.buffers(), learner.clock)
        return copy.deepcopy(self, {id(x): x for x in shared})

    def frozen(self) -> Self:
        """Return a copy with its own weights and clock too, which no later update changes."""
        twin = copy.deepcopy(self)
        twin.learner.requires_grad_(False)
        return twin

    def state_dict(self) -> dict[str, Any]:
        """All but the weights and the clock."""
        return {
            "algorithm": to_plain(self.learner.rank_state(), "rank_state()"),
            "recall": to_plain({"state": self.state, "ages": self.ages}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(from_plain(state["recall"]))
        self.learner.load_rank_state(from_plain(state["algorithm"]))


class Player(Actor):
    """Acts as the trained policy does: by its best actions, or by draws from `rng`.

    With an `aim`, a learner that has `aims` begins each episode with that one.
    """

    aim: int | None = None

    def __init__(self, learner: Learner, seed: int | None, *, deterministic: bool) -> None:
        super().__init__(learner)
        self.deterministic = deterministic
        self.rng = np.random.default_rng(seed)

    def forget(self) -> None:
        super().forget()
        self._next_aims: np.ndarray | None = None

    @classmethod
    def of_game(
        cls, learner: Learner, seed: int, *, deterministic: bool, aim: int | None = None
    ) -> Self:
        """Its draws have a stream of their own, since the environment's starts from `seed`."""
        player = cls(learner, spawn_seed(seed, "draws"), deterministic=deterministic)
        player.aim = aim
        return player

    def __call__(self, view: View) -> Actions:
        learner, mask = self.learner, view.action_mask
        if mask is None and learner.has_action_masks:
            raise UsageError(
                "The policy was trained with action masks, and this environment gives none, so it "
                "could choose an illegal action. Give them in its info['action_mask']."
            )
        seen = self.see(view.obs, view.episode_start)
        if self.aim is not None:
            return Actions(self._aimed(seen, view))
        if self.deterministic:
            return Actions(learner.greedy_actions(seen, mask))
        with torch.no_grad():
            return Actions(learner.sampled_actions(self.rng, seen, mask))

    @property
    def rows(self) -> int | None:
        """How many episodes it is in the middle of, if it carries anything through them."""
        carried = self._next_aims if self.state is None else self.state
        return None if carried is None else len(carried)

    @torch.no_grad()
    def _aimed(self, seen: Tree, view: View) -> np.ndarray:
        aims = np.full(len(nested.leaves(seen)[0]), self.aim)
        if self._next_aims is not None:
            aims = np.where(view.episode_start, aims, self._next_aims)
        chosen = self.learner.aimed(*self.learner.tensors((seen, view.action_mask, aims)))
        action, self._next_aims = fetch(list(chosen))
        return action

    def state_dict(self) -> dict[str, Any]:
        aims = {} if self.aim is None else {"aims": to_plain((self.aim, self._next_aims))}
        return super().state_dict() | {"draws": to_plain(self.rng)} | aims

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.rng = from_plain(state["draws"])
        self.aim, self._next_aims = from_plain(state.get("aims")) or (None, None)


def acting_function(
    learner: Learner, seed: int, *, deterministic: bool
) -> Callable[[Tree, np.ndarray | None], np.ndarray]:
    """Return a `Player` of a policy without memory, as a function of observations and masks."""
    player = Player.of_game(learner, seed, deterministic=deterministic)
    # An encoder may work in place.
    return lambda obs, mask: player(View(nested.map_leaves(np.copy, obs), mask, True)).action


def seen_steps(learner: Learner, steps: Steps, remember: Callable[..., Any] | None = None) -> Steps:
    """Return collected steps with what the learner saw in place of their observations.

    An episode's last observation is seen with that episode's memory, not the next one's.
    `remember` is `learner.remember` for arrays.
    """
    if learner.sequences is None:
        return steps
    remember = remember or (lambda *arrays: _remembered(learner, *arrays))
    obs, state = remember(steps.obs, steps.extras[STATE])
    return replace(steps, obs=obs, next_obs=remember(steps.next_obs, state)[0])


def refresh_states(learner: Learner, steps: Steps, num_envs: int) -> None:
    """Give the steps the states that they would be met with now."""
    states, by_time = steps.extras[STATE], steps.by_time(num_envs)
    for rows, later in pairwise(by_time):
        rows, later = rows[later >= 0], later[later >= 0]
        after = _remembered(learner, nested.take_rows(steps.obs, rows), states[rows])[1]
        states[later] = np.where(steps.extras[EPISODE_START][later, None], 0, after)


@torch.no_grad()
def _remembered(learner: Learner, obs: Tree, state: np.ndarray) -> tuple[Tree, np.ndarray]:
    seen, after = learner.remember(*learner.tensors((obs, state)))
    return nested.map_leaves(lambda x: x.numpy(force=True), seen), after.numpy(force=True)
