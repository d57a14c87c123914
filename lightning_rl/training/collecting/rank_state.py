"""What each rank has for itself: its environments, its random generators and its replay.

Lightning saves only rank 0's callbacks, so this state is gathered into the checkpoint, or written
by each rank to files beside it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pytorch_lightning as pl
import torch

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.saving import archive
from lightning_rl.buffers.saving.chunks import Ledger
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.runs.checkpoint_file import (
    LAST,
    PREVIOUS,
    command_line,
    load_file,
    naming_damage,
    read_checkpoint,
    run_info,
)
from lightning_rl.runs.migrations import upgrade_rank_state
from lightning_rl.system.files import naming_unreadable, write_atomically
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.source import Source
from lightning_rl.training.context import data_of, learner_of
from lightning_rl.training.ranks import Ranks

KEY = "rank_state"


class RankState:
    def __init__(self) -> None:
        # What a save after a failure must own up to.
        self.is_in_mid_round = self.has_drawn_item = False
        self._kept_source: dict[str, Any] | None = None
        self._saved: dict[str, Any] | None = None
        self._destination: tuple[Path, str, bool] | None = None
        self._ledger = Ledger()

    @contextmanager
    def in_files(self, run_dir: Path, folder: str, *, with_replay: bool) -> Iterator[None]:
        """Within this block, a checkpoint in `run_dir` keeps the ranks' state in `folder`."""
        self._destination = (run_dir, folder, with_replay)
        try:
            yield
        finally:
            self._destination = None

    def keep_source(self) -> None:
        """Take the environments' last state, as they are about to be closed."""
        self._kept_source = self._source_state()

    def save(self, trainer: pl.Trainer, checkpoint: dict[str, Any]) -> None:
        ranks, buffer = Ranks(trainer), data_of(trainer).dataset.buffer
        if self._destination is None:
            states = ranks.gather_on_first((self._own_state(trainer), buffer.state_dict()))
            checkpoint[KEY] = {"ranks": ranks.size, "states": states}
            return
        run_dir, folder, with_replay = self._destination

        def write() -> None:
            state_file, replay_file = _files(run_dir / folder, ranks.rank)
            state = self._own_state(trainer)
            write_atomically(state_file, lambda file: torch.save(state, file))
            if with_replay:
                with self._ledger.keeping():
                    write_atomically(replay_file, buffer.save)

        ranks.each(write)
        checkpoint[KEY] = {"ranks": ranks.size, "folder": folder}

    def load(self, checkpoint: dict[str, Any]) -> None:
        self._saved = checkpoint.get(KEY)

    def restore(self, trainer: pl.Trainer, actor: Actor, source: Source) -> bool:
        """Put this rank in its saved state, or in a new one as far as there is none.

        Returns whether any rank lost its replay.
        """
        self._actor, self._source, ranks = actor, source, Ranks(trainer)
        saved, self._saved = self._saved, None
        self._reseed(trainer)
        if saved is None:
            source.start()
            self._own_state(trainer)  # What cannot be saved is found now, not hours into the run.
            return False

        def restore_rank() -> tuple[bool, list[str]]:
            with self._ledger.keeping():
                state, has_replay, losses = _read(trainer, saved)
            if state is None:
                source.start()
                data_of(trainer).dataset.buffer.end_episodes()
            else:
                losses += self._load_own_state(trainer, state)
            return has_replay, losses

        outcomes = ranks.each(restore_rank)
        losses = dict.fromkeys(loss for _, losses in outcomes for loss in losses)
        if losses and ranks.rank == 0:
            notices.warning("The resume is not exact: %s.", "; ".join(losses))
        return not all(has_replay for has_replay, _ in outcomes)

    def _reseed(self, trainer: pl.Trainer) -> None:
        module, data = learner_of(trainer), data_of(trainer)
        path = (trainer.global_rank, module.clock.steps)
        module.rng = np.random.default_rng(spawn_seed(data.seed, "algorithm", *path))
        data.dataset.buffer.begin(spawn_seed(data.seed, "buffer", *path), module.clock.updates)
        torch.manual_seed(spawn_seed(data.seed, "torch", *path))

    def _source_state(self) -> dict[str, Any]:
        return self._kept_source or self._source.state_dict(after_failure=self.is_in_mid_round)

    def _own_state(self, trainer: pl.Trainer) -> dict[str, Any]:
        device = trainer.strategy.root_device
        return {
            **self._source_state(),
            **self._actor.state_dict(),
            "after_failure": self.is_in_mid_round or self.has_drawn_item,
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def _load_own_state(self, trainer: pl.Trainer, state: dict[str, Any]) -> list[str]:
        upgrade_rank_state(state)
        losses, device = self._source.load_state_dict(state), trainer.strategy.root_device
        self._actor.load_state_dict(state)
        torch.set_rng_state(state["torch"])
        if device.type == "cuda" and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"], device)
        return losses or ["it was saved after a failure"] * state["after_failure"]


def _read(trainer: pl.Trainer, saved: dict[str, Any]) -> tuple[Any, bool, list[str]]:
    """Load this rank's replay. Return its other state, whether it had replay, and what is lost."""
    rank, buffer, losses = trainer.global_rank, data_of(trainer).dataset.buffer, []
    if saved["ranks"] != trainer.world_size:
        loss = (
            f"the run had {saved['ranks']} rank(s) and now has {trainer.world_size}, so the replay "
            "and episodes of any rank that is gone are lost, and any new rank refills its replay"
        )
        if rank >= saved["ranks"]:
            return None, False, [loss]
        losses.append(loss)
    if "states" in saved:
        state, replay = saved["states"][rank]
        buffer.load_state_dict(replay)
        return state, True, losses

    checkpoint = Path(str(trainer.ckpt_path))
    folder = checkpoint.parent / saved["folder"]
    state_file, replay_file = _files(folder, rank)
    state = load_file(state_file, part_of=checkpoint) if state_file.exists() else None
    if state is None:
        losses.append(f"{folder} has no environment state, so new episodes start")
    if replay_file.exists():
        _load_replay(buffer, replay_file, checkpoint)
    else:
        losses.append(f"{folder} has no replay, which is lost and refills before learning goes on")
    return state, replay_file.exists(), losses


def _load_replay(buffer: Buffer, path: Path, checkpoint: Path) -> None:
    """Two saves share most of their chunks, so the one before is not always a way out."""
    with naming_unreadable(), naming_damage(path, part_of=checkpoint), path.open("rb") as file:
        try:
            buffer.load(file)
        except BadZipFile as error:
            if checkpoint.name == LAST and _has_whole(checkpoint.with_name(PREVIOUS), path.name):
                raise
            line = command_line("fit", checkpoint, run_info(read_checkpoint(checkpoint))["config"])
            raise UsageError(
                f"{path} is damaged ({error}), and no earlier save is whole. Restore it from a "
                f"copy. Or delete {path}, which keeps all but the replay, and run:\n  {line}"
            ) from error


def _has_whole(checkpoint: Path, replay_name: str) -> bool:
    with suppress(UsageError, KeyError, OSError, BadZipFile):
        folder = checkpoint.parent / read_checkpoint(checkpoint)[KEY]["folder"]
        with (folder / replay_name).open("rb") as file:
            archive.check(file)
        return True
    return False


def _files(folder: Path, rank: int) -> tuple[Path, Path]:
    return folder / f"rank{rank}.pt", folder / f"rank{rank}.replay"
