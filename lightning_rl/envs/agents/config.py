"""Who learns, in an environment of several agents."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.core.spaces import Roster
from lightning_rl.envs.config import EnvConfig
from lightning_rl.settings import checks
from lightning_rl.settings.class_paths import path_of
from lightning_rl.settings.recording import init_parameters, settings_of

SHARED, SEPARATE, RANDOM = "shared", "separate", "random"


@dataclass
class AgentsConfig:
    """For a PettingZoo environment: which agents learn, and from what.

    Args:
        policies: "shared" is one policy, which is told which agent it is. "separate" gives each
            agent networks of its own. A map from agents to names shares them by name.
        fixed: The agents that do not learn, each with its player: "random", a checkpoint, or a
            function from an observation and its action mask to an action, or that function's path.
        team: Each learning agent learns from the mean of all their rewards, also after it has left.

    Examples:
        >>> agents = rl.AgentsConfig(fixed={"player_2": "random"})
        >>> data = rl.RLDataModule("classic/tictactoe-v3", agents=agents)
    """

    policies: dict[str, str] | str = SHARED
    fixed: dict[str, Any] = field(default_factory=dict)
    team: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.policies, Mapping):
            self.policies = {str(agent): str(name) for agent, name in self.policies.items()}
        else:
            checks.choice("data.agents.policies", self.policies, (SHARED, SEPARATE))
        if not isinstance(self.fixed, Mapping):
            raise UsageError(
                f"data.agents.fixed={self.fixed!r} is not allowed. Give agents with their players, "
                "as in {player_2: random}."
            )
        self.fixed = {str(agent): _as_player(agent, x) for agent, x in self.fixed.items()}
        checks.flag("data.agents.team", self.team)

    @classmethod
    def of(cls, given: "AgentsConfig | Mapping[str, Any] | None") -> "AgentsConfig":
        if isinstance(given, AgentsConfig):
            return given
        checks.known_keys("data.agents.", given or {}, init_parameters(cls))
        return cls(**(given or {}))

    def settings(self) -> dict[str, Any] | None:
        """Return None if all is at its default, as in any run of one agent."""
        if self == AgentsConfig():
            return None
        fixed = {agent: path_of(x) if callable(x) else x for agent, x in self.fixed.items()}
        return settings_of(self) | {"fixed": fixed}

    def require_fit(self, roster: Roster | None) -> None:
        if roster is None:
            if self != AgentsConfig():
                raise UsageError(
                    "data.agents is for an environment of several agents, and this is not one. "
                    "Remove it, or give a PettingZoo environment as data.env.id."
                )
            return
        mapped = self.policies if isinstance(self.policies, dict) else {}
        for key, agents in (("policies", mapped), ("fixed", self.fixed)):
            for agent in agents:
                if agent not in roster.names:
                    raise UsageError(
                        f"data.agents.{key} names the agent '{agent}', which the environment does "
                        f"not have. {suggest(agent, roster.names)}"
                    )
        learning = [agent for agent in roster.names if agent not in self.fixed]
        if not learning:
            raise UsageError("data.agents.fixed names every agent. Leave at least one to learn.")
        if mapped and (missing := [agent for agent in learning if agent not in mapped]):
            raise UsageError(
                f"data.agents.policies has no policy for {', '.join(missing)}. Name one, or put "
                "that agent in data.agents.fixed."
            )


def _as_player(agent: Any, player: Any) -> Any:
    if isinstance(player, str | os.PathLike):
        return os.fspath(player)
    if not callable(player):
        raise UsageError(
            f"data.agents.fixed.{agent}={player!r} is not allowed. Give {RANDOM}, a checkpoint, or "
            "a function's path."
        )
    return player


class WithState(EnvConfig):
    """An environment whose table also shows the state of the whole, for a central critic."""
