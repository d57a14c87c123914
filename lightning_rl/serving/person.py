"""A person at the terminal, as one of a game's players."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.records import Actions
from lightning_rl.core.spaces import Names
from lightning_rl.envs.agents.seats import OBSERVATION, Seats, Turn
from lightning_rl.envs.agents.table import return_name
from lightning_rl.envs.playing import Move
from lightning_rl.system.text import say
from lightning_rl.training.agents.contestants import Contestant


class Person(Contestant):
    """Is shown what its agent observes, and types the number of a move, counted from 1."""

    def __init__(self, seats: Seats, names: Names) -> None:
        if not isinstance(seats.action_space, Discrete):
            raise UsageError(
                f"A person can only play a game of Discrete actions, and not {seats.action_space}."
            )
        self._seats, self._names, self._moves = seats, names, int(seats.action_space.n)
        self._seat: int | None = None

    def __call__(self, turn: Turn) -> Actions:
        actions, masks = np.zeros(len(turn.moves), np.int64), turn.view.action_mask
        assert masks is not None
        for seat in np.flatnonzero(turn.moves).tolist():
            if seat != self._seat:
                self._seat = seat
                say(f"\nYou are {self._seats.names[seat]}. Ctrl-C leaves the game.")
            self._show(turn, seat)
            legal = np.flatnonzero(masks[seat]).tolist()
            if self._names.actions:
                say(", ".join(f"{move + 1}: {self._names.action(0, move)}" for move in legal))
            actions[seat] = _asked([str(move + 1) for move in legal]) - 1
        return Actions(actions)

    def see_end(self, moves: list[Move]) -> None:
        """Show the last position and the returns of a game that it has played in."""
        seat, self._seat = self._seat, None
        if seat is not None:
            self._show(self._seats.turn(moves[-1].tick.next_obs), seat)
            own = moves[-1].episodes[0].details[return_name(self._seats.names[seat])]
            say(f"The game is over, and your return is {own:g}.\n")

    def _show(self, turn: Turn, seat: int) -> None:
        seen = nested.take_rows(turn.view.obs[self._seats.keys[seat]], seat)
        say(f"\n{picture_of(seen, self._moves)}")


def picture_of(seen: Any, moves: int) -> str:
    """Draw a board of one's own and the other's pieces [H, W, 2]. Print anything else as it is.

    Where the `moves` are as many as the cells or the columns, those show their numbers.
    """
    board = seen.get(OBSERVATION, seen) if isinstance(seen, Mapping) else seen
    if np.ndim(board) != 3 or board.shape[2] != 2 or not np.isin(board, (0, 1)).all():
        return str(board)
    height, width, _ = board.shape
    numbers = np.arange(1, height * width + 1).reshape(height, width).astype(str)
    empty = numbers if moves == numbers.size else "."
    rows = np.where(board[..., 0], "X", np.where(board[..., 1], "O", empty)).tolist()
    rows += [numbers[0].tolist()] * (moves == width)
    lines = [" ".join(cell.rjust(len(str(moves))) for cell in row) for row in rows]
    return "\n".join([f"{lines[0]}    You are X", *lines[1:]])


def _asked(legal: list[str]) -> int:
    try:
        while (answer := input(f"Your move ({' '.join(legal)}): ").strip()) not in legal:
            say(f"{answer!r} is not a legal move.")
    except EOFError:
        raise UsageError("The input ended before the game did.") from None
    return int(answer)
