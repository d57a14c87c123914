"""The observations and actions of the latest training episodes."""

from collections import deque
from typing import Any

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core import nested
from lightning_rl.core.actions import action_decoder
from lightning_rl.core.records import Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.logged.columns import flattened
from lightning_rl.settings import checks
from lightning_rl.system.files import write_atomically
from lightning_rl.training.context import callbacks_of, data_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.saving.run_folder import RunFolder

TRAJECTORIES = "trajectories.npz"


class Trajectories(Listener):
    """Keeps the first environment's latest episodes, and writes them when the run ends or stops.

    Args:
        episodes: How many are kept. They are part of each checkpoint.

    Attributes:
        kept: for each episode, arrays of [steps, ...]: `observations`, `actions` in the
            environment's units, `rewards` as they are learned from, `next_observations`,
            `terminations` and `truncations`.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Trajectories(episodes=20)])
    """

    def __init__(self, episodes: int = 100) -> None:
        self.episodes = checks.count("Trajectories' episodes", episodes)
        self.kept: deque[dict[str, Any]] = deque(maxlen=self.episodes)
        self._pieces: list[dict[str, Any]] = []

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self.kept.clear()
            self._pieces = []

    def on_steps(self, trainer: pl.Trainer, steps: Steps) -> None:
        data = data_of(trainer)
        decode = action_decoder(data.spaces.action, data.spaces.action_range, batched=True)
        rows = steps.rows_of_first(data.env.num_envs)
        columns = {
            "observations": steps.obs,
            "actions": decode(steps.action),
            "rewards": steps.reward,
            "next_observations": steps.next_obs,
            "terminations": steps.terminated,
            "truncations": steps.truncated,
        }
        ends = np.flatnonzero((steps.terminated | steps.truncated)[rows]) + 1
        for position, part in enumerate(np.split(rows, ends)):
            self._pieces.append(nested.take_rows(columns, part))
            if position < len(ends):
                self.kept.append(nested.join(self._pieces, np.concatenate))
                self._pieces = []

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        folder = next(callbacks_of(trainer, RunFolder), None)
        if folder is not None and folder.is_writing and self.kept:
            arrays = dict(flattened(nested.join(list(self.kept), np.concatenate)))
            write_atomically(folder.path / TRAJECTORIES, lambda x: np.savez_compressed(x, **arrays))

    def state_dict(self) -> dict[str, Any]:
        return dict(to_plain({"kept": list(self.kept), "pieces": self._pieces}))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = from_plain(state_dict)
        self.kept, self._pieces = deque(state["kept"], self.episodes), state["pieces"]
