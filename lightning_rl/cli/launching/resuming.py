"""`fit --ckpt_path`, from Python."""

import argparse
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lightning_rl.cli.launching.fit import RunCLI, resolved_config
from lightning_rl.core.errors import UsageError
from lightning_rl.settings.recording import as_setting
from lightning_rl.settings.trust import import_allowed
from lightning_rl.training.saving.run_folder import resolve_checkpoint
from lightning_rl.training.trainer import Trainer, quiet_lightning


def resume(
    run_dir: str | os.PathLike[str],
    total_steps: int | None = None,
    *,
    total_episodes: int | None = None,
    changes: Mapping[str, Any] | None = None,
    allow_import: Collection[str] = (),
) -> Trainer:
    """Continue a run with the settings that it saved, and return its Trainer.

    Args:
        run_dir: The run's folder, or one of its checkpoints.
        total_steps, total_episodes: A new budget, for the whole run.
        changes: Other settings, by their keys, as in `{"model.lr": 1e-4}`.
        allow_import: As for `load_policy`.

    Examples:
        >>> data = rl.RLDataModule("CartPole-v1", total_steps=512)
        >>> rl.Trainer(run_dir="runs/a").fit(rl.DQN(), datamodule=data)
        >>> rl.resume("runs/a", total_steps=1024)
    """
    path = Path(run_dir).expanduser()
    if (source := path if path.is_file() else resolve_checkpoint("last", path)) is None:
        raise UsageError(f"There is no run to resume in {path}: it has no last.ckpt.")
    budget = {"data.total_steps": total_steps, "data.total_episodes": total_episodes}
    given = {key: x for key, x in budget.items() if x is not None} | dict(changes or {})
    flags = [f"--{key}={json.dumps(as_setting(value))}" for key, value in given.items()]
    import_allowed(allowed := [allow_import] if isinstance(allow_import, str) else allow_import)
    args = argparse.Namespace(
        run_dir=None, ckpt_path=source, config=[], overrides=flags, allow_import=allowed
    )
    with quiet_lightning():
        cli = RunCLI(resolved_config(args)[0])
    trainer = cli.new_trainer(None)
    trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=source)
    return trainer
