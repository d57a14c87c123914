"""A run on one of bsuite's settings, in the CSV format that bsuite's own analysis reads."""

from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.envs.building.optional_packages import BSUITE_SETTING
from lightning_rl.envs.games.dm_env import BSUITE_PREFIX
from lightning_rl.envs.records import Episode
from lightning_rl.system.files import write_atomically
from lightning_rl.system.text import as_csv
from lightning_rl.training.context import clock_of, data_of
from lightning_rl.training.listener import EpisodeEnd, Listener
from lightning_rl.training.saving.run_folder import RunFolder

# bsuite logs at these tenths of each power of ten.
_LOGGED_TENTHS = (10, 12, 14, 17, 20, 25, 30, 40, 50, 60, 70, 80, 90)


class BsuiteResults(Listener):
    """Counts the training episodes of all environments and ranks as those of one learner."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._totals: dict[str, float] = {}
        self._rows: list[dict[str, float]] = []

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self._totals, self._rows = {}, []

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._setting = data_of(trainer).env.name
        has_counted_all = self._totals.get("episode", 0) == clock_of(trainer).episodes
        self._is_on = has_counted_all and bool(BSUITE_SETTING.fullmatch(self._setting))
        self._write()

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        for _, episode in episodes if self._is_on else ():
            self._count(episode)
            number = int(self._totals["episode"])
            if 10 * number / 10 ** (len(str(number)) - 1) in _LOGGED_TENTHS:
                self._rows.append(self._totals.copy())
                self._write()

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self._totals.copy(), "rows": self._rows.copy()} if self._totals else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._totals, self._rows = dict(state_dict["totals"]), list(state_dict["rows"])

    def _count(self, episode: Episode) -> None:
        totals = self._totals
        sums = {"steps": episode.length, "episode": 1, "total_return": episode.total}
        totals |= {name: totals.get(name, 0) + x for name, x in sums.items()}
        totals |= {"episode_len": episode.length, "episode_return": episode.total}
        for detail, value in episode.details.items():
            if (name := detail.removeprefix(BSUITE_PREFIX)) != detail:
                before = totals.get(name, 0)
                totals[name] = max(before, value) if name == "best_episode" else before + value

    def _write(self) -> None:
        if self._rows and self._folder.is_writing:
            name = f"bsuite_id_-_{self._setting.replace('/', '-')}.csv"
            columns = list(self._rows[-1])
            text = as_csv([columns, *([row.get(x, 0) for x in columns] for row in self._rows)])
            # In a folder of its own, as bsuite's loader warns of any other CSV file.
            write_atomically(self._folder.path / "bsuite" / name, lambda x: x.write(text.encode()))
