"""Whole episodes of a policy, as logged steps."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rl import nested
from lightning_rl.actions import action_decoder
from lightning_rl.envs.records import Tick, View
from lightning_rl.logged import columns
from lightning_rl.logged.minari_datasets import require_new_id, write_minari
from lightning_rl.logged.npz import write_npz
from lightning_rl.logged.source import is_npz
from lightning_rl.spaces import Spaces


class Recording:
    """Collects the steps that `play_episodes` shows it, for a `.npz` file or a new Minari id."""

    def __init__(self, out: str, spaces: Spaces) -> None:
        if not is_npz(out):
            require_new_id(out)
        self._out, self._spaces = out, spaces
        self._decode = action_decoder(spaces.action, spaces.action_range, batched=True)
        self._episodes: list[dict[str, Any]] = []

    def add_game(self, ticks: Iterable[tuple[View, np.ndarray, Tick]], lengths: list[int]) -> None:
        """Row k's episode is its first `lengths[k]` ticks."""
        rows = [
            {
                columns.OBSERVATIONS: view.obs,
                columns.ACTIONS: self._decode(action),
                columns.REWARDS: tick.reward,
                columns.NEXT_OBSERVATIONS: tick.next_obs,
                columns.TERMINATIONS: tick.terminated,
                columns.TRUNCATIONS: tick.truncated,
                columns.MASKS: view.action_mask,
                columns.NEXT_MASKS: tick.next_action_mask,
            }
            for view, action, tick in ticks
        ]
        game = nested.join(rows)
        for row, length in enumerate(lengths):
            episode = nested.take_rows(game, (slice(length), row))
            episode[columns.TRUNCATIONS][-1] |= not episode[columns.TERMINATIONS][-1]
            self._episodes.append(episode)

    def write(self) -> None:
        if is_npz(self._out):
            steps = nested.join(self._episodes, np.concatenate)
            write_npz(Path(self._out).expanduser(), dict(columns.flattened(steps)))
        else:
            write_minari(self._out, self._episodes, self._spaces)
