"""Whole episodes of a policy, as logged steps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder
from lightning_rl.core.records import Steps
from lightning_rl.core.spaces import Spaces
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Move
from lightning_rl.envs.records import named_signals
from lightning_rl.logged import columns
from lightning_rl.logged.minari_datasets import require_writable_id, write_minari
from lightning_rl.logged.npz import write_npz
from lightning_rl.logged.source import is_npz
from lightning_rl.system.files import require_new


class Recording:
    """Collects the steps that `play_episodes` shows it, for a `.npz` file or a Minari id.

    Its rewards are the game's own, as scores are. Those to learn from are added if they differ.
    A `.npz` file also gets the environment's `signals`.
    """

    def __init__(self, out: str, spaces: Spaces, env: EnvConfig, *, overwrite: bool) -> None:
        self._out, self._spaces, self._overwrite = out, spaces, overwrite
        self._require_writable()
        self._weight = (env.reward_weights or [1])[0] or 1  # A plain reward's total is weighted.
        self._signals = env.signals
        self._decode = action_decoder(spaces.action, spaces.action_range, batched=True)
        self._episodes: list[dict[str, Any]] = []

    def add_game(self, moves: Sequence[Move]) -> None:
        """Row k's episode is as many of the first `moves` as its length."""
        rows = [
            {
                columns.OBSERVATIONS: view.obs,
                columns.ACTIONS: self._decode(action),
                columns.LEARNING_REWARDS: tick.reward,
                columns.NEXT_OBSERVATIONS: tick.next_obs,
                columns.TERMINATIONS: tick.terminated,
                columns.TRUNCATIONS: tick.truncated,
                columns.MASKS: view.action_mask,
                columns.NEXT_MASKS: tick.next_action_mask,
            }
            | named_signals([tick], self._signals)
            for view, action, tick, _ in moves
        ]
        game = nested.join(rows)
        for row, whole in enumerate(moves[-1].episodes):
            episode = nested.take_rows(game, (slice(whole.length), row))
            episode[columns.TRUNCATIONS][-1] |= not episode[columns.TERMINATIONS][-1]
            so_far = [move.episodes[row] for move in moves[: whole.length]]
            returns = np.array([x.objectives or x.total / self._weight for x in so_far])
            episode[columns.REWARDS] = _game_rewards(returns, episode[columns.LEARNING_REWARDS])
            self._episodes.append(episode)

    def add_episode(self, steps: Steps, game_rewards: np.ndarray) -> None:
        """Take the steps of one agent in one game."""
        truncated = steps.truncated.copy()
        truncated[-1] |= not steps.terminated[-1]
        self._episodes.append(
            {
                columns.OBSERVATIONS: steps.obs,
                columns.ACTIONS: self._decode(steps.action),
                columns.REWARDS: game_rewards,
                columns.LEARNING_REWARDS: steps.reward,
                columns.NEXT_OBSERVATIONS: steps.next_obs,
                columns.TERMINATIONS: steps.terminated,
                columns.TRUNCATIONS: truncated,
                columns.MASKS: steps.action_mask,
                columns.NEXT_MASKS: steps.next_action_mask,
            }
        )

    def write(self) -> None:
        self._require_writable()  # Again, as playing may have taken hours.
        pairs = ((x[columns.REWARDS], x[columns.LEARNING_REWARDS]) for x in self._episodes)
        if all(np.array_equal(*pair) for pair in pairs):
            for episode in self._episodes:
                del episode[columns.LEARNING_REWARDS]
        if is_npz(self._out):
            steps = nested.join(self._episodes, np.concatenate)
            write_npz(Path(self._out).expanduser(), dict(columns.flattened(steps)))
        else:
            write_minari(self._out, self._episodes, self._spaces)

    def _require_writable(self) -> None:
        if is_npz(self._out):
            require_new(Path(self._out).expanduser(), overwrite=self._overwrite)
        else:
            require_writable_id(self._out, overwrite=self._overwrite)


def _game_rewards(returns: np.ndarray, learned: np.ndarray) -> np.ndarray:
    """Return the steps of the running `returns`: `learned` itself, if it sums to them."""
    if np.allclose(np.cumsum(learned, axis=0, dtype=float), returns, rtol=1e-9, atol=0):
        return learned
    return np.diff(returns, axis=0, prepend=0)
