"""Carries an agent's memory from step to step. Without one, observations pass as they are."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_rl.buffers.sequences import EPISODE_START, SEQUENCE_START, STATE
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Steps
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Move, play_episodes
from lightning_rl.envs.records import Episode, View
from lightning_rl.training.agent import Agent


class Recall:
    """The memory of N episodes that run side by side.

    Attributes:
        state: [N, state_size] after the latest observations, or None before the first.
        ages: [N] how many observations each episode has shown.
    """

    def __init__(self) -> None:
        self.state: np.ndarray | None = None
        self.ages: Any = 0

    def see(self, agent: Agent, obs: Tree, episode_start: Any) -> Tree:
        """Take in the next observations, and return what the agent's methods take for them."""
        return self.see_and_record(agent, obs, episode_start)[0]

    def see_and_record(
        self, agent: Agent, obs: Tree, episode_start: Any
    ) -> tuple[Tree, dict[str, np.ndarray]]:
        """`see`, with the extra fields that a buffer keeps for the step."""
        if agent.sequences is None:
            return obs, {}
        starts = np.array(episode_start, bool)
        before = np.zeros((len(starts), agent.state_size), np.float32)
        if self.state is not None:
            np.copyto(before, self.state, where=~starts[:, None])
        ages = np.where(starts, 0, self.ages)
        seen, self.state = _remembered(agent, obs, before)
        self.ages = ages + 1
        begins = ages % agent.sequences.stride == 0
        return seen, {STATE: before, EPISODE_START: starts, SEQUENCE_START: begins}


class Player:
    """Plays one game with a memory of its own: by the best actions, or by draws that follow `seed`.

    Attributes:
        seen: what the agent took the latest observations for.
    """

    def __init__(self, agent: Agent, seed: int, *, deterministic: bool) -> None:
        self._agent, self._recall = agent, Recall()
        # A stream of its own, since the environment's generator starts from `seed` itself.
        self._rng = None if deterministic else np.random.default_rng(spawn_seed(seed, "draws"))

    def __call__(self, view: View) -> np.ndarray:
        agent, (obs, mask, starts) = self._agent, view
        if mask is None and agent.has_action_masks:
            raise UsageError(
                "The policy was trained with action masks, and this environment gives none, so it "
                "could choose an illegal action. Give them in its info['action_mask']."
            )
        self.seen = self._recall.see(agent, obs, starts)
        if self._rng is None:
            return agent.greedy_actions(self.seen, mask)
        with torch.no_grad():
            return agent.sampled_actions(self._rng, self.seen, mask)


def play(
    agent: Agent,
    env: EnvConfig,
    seeds: Iterable[int],
    cap: int | None,
    *,
    deterministic: bool,
    record: Callable[[list[Move]], None] | None = None,
) -> list[Episode]:
    new_player = partial(Player, agent, deterministic=deterministic)
    return play_episodes(env, new_player, seeds, cap, record=record)


def seen_steps(agent: Agent, steps: Steps, remember: Callable[..., Any] | None = None) -> Steps:
    """Return collected steps with what the agent saw in place of their observations.

    An episode's last observation is seen with that episode's memory, not the next one's.
    `remember` is `agent.remember` for arrays.
    """
    if agent.sequences is None:
        return steps
    remember = remember or (lambda *arrays: _remembered(agent, *arrays))
    obs, state = remember(steps.obs, steps.extras[STATE])
    return replace(steps, obs=obs, next_obs=remember(steps.next_obs, state)[0])


def refresh_states(agent: Agent, steps: Steps, num_envs: int) -> None:
    """Give the steps the states that they would be met with now."""
    states, recall = steps.extras[STATE], Recall()
    recall.state = states[:num_envs]
    for rows in np.arange(len(states)).reshape(-1, num_envs):
        inputs = nested.take_rows((steps.obs, steps.extras[EPISODE_START]), rows)
        states[rows] = recall.see_and_record(agent, *inputs)[1][STATE]


@torch.no_grad()
def _remembered(agent: Agent, obs: Tree, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen, after = agent.remember(*agent.tensors((obs, state)))
    return seen.numpy(force=True), after.numpy(force=True)
