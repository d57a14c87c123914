"""Who plays which seat in each training episode."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_rl.core.seeds import spawn_seed
from lightning_rl.training.agents.contestants import Contestant, fixed_player, seats_of
from lightning_rl.training.learner import Learner

# For each seat, a name among `Casting.players`, or None for the learner.
Cast = list[str | None]


class Casting:
    """Seats the players of `data.agents.fixed`, and the learner everywhere else.

    Only the learner's steps are stored, counted and scored. It is part of a rank's state.

    Attributes:
        players: by name. One must stay for as long as it is `seated`.
        seated: each table's cast in its current episode.
    """

    def __init__(self, learner: Learner, seed: int) -> None:
        self.learner, self.seats = learner, seats_of(learner)
        self.players: dict[str, Contestant] = {
            agent: fixed_player(learner, player, spawn_seed(seed, agent))
            for agent, player in learner.agents.fixed.items()
        }
        self.seated: list[Cast] = []

    def cast(self, table: int) -> Cast:
        """Return the cast of the episode that starts at `table`."""
        return [x if x in self.learner.agents.fixed else None for x in self.seats.names]

    def on_result(self, cast: Cast, returns: Sequence[float]) -> None:
        """Called with each seat's return, when an episode has been played to its end."""

    def before_collect(self) -> None:
        """Called before each piece of a round, on all ranks alike."""

    def state_dict(self) -> dict[str, Any]:
        players = {name: player.state_dict() for name, player in self.players.items()}
        return {"seated": [cast.copy() for cast in self.seated], "players": players}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.seated = [list(cast) for cast in state["seated"]]
        for name, saved in state["players"].items():
            self.players[name].load_state_dict(saved)
