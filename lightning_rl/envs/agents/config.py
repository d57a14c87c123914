"""Who learns, in an environment of several agents."""

import os
from collections.abc import Mapping, Sequence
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
        pool_share: Self-play: in this share of the episodes, one side plays against an earlier copy
            of the policy. Evaluations then rate the policy against those copies.
        pool_every_steps: Steps between the copies.
        pool_size: The most copies that are kept. They stay spread over the whole run.

    Examples:
        >>> agents = rl.AgentsConfig(fixed={"player_2": "random"})
        >>> data = rl.RLDataModule("classic/tictactoe-v3", agents=agents)
    """

    policies: dict[str, str] | str = SHARED
    fixed: dict[str, Any] = field(default_factory=dict)
    team: bool = False
    pool_share: float = 0.0
    pool_every_steps: int = 20_000
    pool_size: int = 8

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
        self.pool_share = checks.number("data.agents.pool_share", self.pool_share, low=0, high=1)
        self.pool_every_steps = checks.count("data.agents.pool_every_steps", self.pool_every_steps)
        self.pool_size = checks.count("data.agents.pool_size", self.pool_size)
        if self.pool_share and self.team:
            raise UsageError(
                f"data.agents.pool_share={self.pool_share} is for opponents, but data.agents.team "
                "gives all learning agents one reward. Set data.agents.team to false."
            )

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

    def sides(self, agents: Sequence[str]) -> list[frozenset[int]]:
        """Return the seats of each side, without the fixed agents.

        Agents whose names differ only in a last number are one side, unless that leaves no other.
        """
        names = {k: x.rstrip("0123456789") for k, x in enumerate(agents) if x not in self.fixed}
        kinds = dict.fromkeys(names.values())
        if len(kinds) == 1:
            return [frozenset([seat]) for seat in names]
        return [frozenset(seat for seat, x in names.items() if x == kind) for kind in kinds]

    def policies_of(self, roster: Roster) -> tuple[str | None, ...]:
        """Return `Roster.policies`."""
        if self.policies == SHARED:
            return ()
        named = self.policies if isinstance(self.policies, dict) else {}
        policies = tuple(None if x in self.fixed else named.get(x, x) for x in roster.names)
        return policies if len(set(policies) - {None}) > 1 else ()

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
        if self.pool_share and len(learning) < 2:
            raise UsageError(
                f"data.agents.pool_share={self.pool_share} needs two sides that learn, and only "
                f"{learning[0]} does. Set it to 0, or take an agent out of data.agents.fixed."
            )
        missing = [agent for agent in learning if agent not in mapped]
        if isinstance(self.policies, dict) and missing:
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
