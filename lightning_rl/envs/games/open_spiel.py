"""OpenSpiel's games, in PettingZoo's form for agents that take turns."""

from typing import Any

import numpy as np
import pyspiel
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv

from lightning_rl.core.errors import UsageError, suggest


class OpenSpiel(AECEnv):  # type: ignore[misc]
    """Chance moves inside `reset` and `step`, so only the players' decisions are steps.

    A player observes its information state, which is all that it has seen in this game. Where a
    game has none, as on an open board, it observes the position. Simultaneous moves are made in
    turn, each unseen by the others.

    Args:
        name: Such as "kuhn_poker".
        parameters: The game's own, such as `players`.
    """

    is_verified = True  # An episode follows from its seed and its actions.

    def __init__(self, name: str, render_mode: str | None = None, **parameters: Any) -> None:
        if name not in (known := pyspiel.registered_names()):
            raise UsageError(f"OpenSpiel has no game {name!r}. {suggest(name, known)}")
        game = pyspiel.load_game(name, parameters)
        if game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS:
            game = pyspiel.convert_to_turn_based(game)
        kind = game.get_type()
        has_tensor = kind.provides_information_state_tensor or kind.provides_observation_tensor
        if kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL or not has_tensor:
            raise UsageError(f"OpenSpiel's {name!r} gives no players' observations as numbers.")
        self.game, self.render_mode = game, render_mode
        self.metadata = {"name": name, "render_modes": ["ansi"]}
        self.possible_agents = [f"player_{seat}" for seat in range(game.num_players())]
        self._remembers = kind.provides_information_state_tensor
        size = (
            game.information_state_tensor_size if self._remembers else game.observation_tensor_size
        )
        self._actions = Discrete(game.num_distinct_actions())
        self._observations = Dict(
            observation=Box(-np.inf, np.inf, (size(),), np.float32),
            action_mask=Box(0, 1, (game.num_distinct_actions(),), np.int8),
        )
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> Dict:
        return self._observations

    def action_space(self, agent: str) -> "Discrete[Any]":
        return self._actions

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.position = self.game.new_initial_state()
        self._paid = [0.0] * len(self.agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}
        self._advance()

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.position.apply_action_with_legality_check(int(action))
        self._advance()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        return self.observation_of(self.position, self.possible_agents.index(agent))

    def observation_of(self, position: Any, seat: int) -> dict[str, np.ndarray]:
        """Return what a player sees of any `pyspiel.State` of the game."""
        read = position.information_state_tensor if self._remembers else position.observation_tensor
        mask = np.zeros(self._actions.n, np.int8)
        mask[position.legal_actions(seat)] = 1
        return {"observation": np.array(read(seat), np.float32), "action_mask": mask}

    def render(self) -> str:
        return str(self.position)

    def close(self) -> None:
        pass

    def _advance(self) -> None:
        """Let chance move, pay what has been earned, and select the next player."""
        position = self.position
        while position.is_chance_node():
            outcome, _ = pyspiel.sample_action(position.chance_outcomes(), self._rng.random())
            position.apply_action(outcome)
        before, self._paid = self._paid, position.returns()
        self.rewards = {x: self._paid[seat] - before[seat] for seat, x in enumerate(self.agents)}
        self._accumulate_rewards()
        is_over = position.is_terminal()
        self.terminations = dict.fromkeys(self.agents, is_over)
        self.agent_selection: str = self.agents[0 if is_over else position.current_player()]
