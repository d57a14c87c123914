"""From the arguments of `test` or `validate` to the Trainer's method of that name."""

import argparse
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from lightning_rl.cli.launching.fit import (
    RunCLI,
    given_layers,
    merged_config,
    refusing_misconfiguration,
)
from lightning_rl.envs.playing import Score
from lightning_rl.runs.checkpoint_file import read_checkpoint, run_info
from lightning_rl.settings.trust import import_allowed, named_code, require_trusted
from lightning_rl.training.run_config import escaped
from lightning_rl.training.trainer import quiet_lightning


class _KeepsScore(pl.Callback):
    score: Score | None = None

    def on_test_batch_end(self, trainer: pl.Trainer, _: Any, outputs: Any, *__: Any) -> None:
        self.score = outputs if trainer.is_global_zero else None

    def on_validation_batch_end(self, *arguments: Any) -> None:
        self.on_test_batch_end(*arguments)


def launch_test(args: argparse.Namespace, first_seed: int, cap: int | None) -> Score | None:
    """The checkpoint gives the model and the environment, and the arguments any changes.

    Returns the score on rank 0.
    """
    import_allowed(args.allow_import)
    path = Path(args.ckpt_path).expanduser()
    info = run_info(checkpoint := read_checkpoint(path))
    given, _ = given_layers(args, info)
    saved = {
        "seed_everything": info.get("config", {}).get("seed_everything", 0),
        "model": {"class_path": info["algorithm"], "init_args": checkpoint["hyper_parameters"]},
        "data": {"env": info["env"], "agents": info.get("agents")},
        "evaluation": info.get("config", {}).get("evaluation", {}),
    }
    require_trusted(saved, [*args.allow_import, *(code.module for code in named_code(given))])
    given += [{"data": {"test_episodes": args.episodes}}] * (args.episodes is not None)
    given += [{"evaluation": {"max_episode_steps": cap}}] * (cap is not None)
    if args.deterministic is not None:
        given.append({"evaluation": {"deterministic": args.deterministic}})
    with quiet_lightning(), refusing_misconfiguration():
        cli = RunCLI(merged_config([escaped(saved), *given], args.overrides))
        cli.datamodule.first_test_seed = first_seed
        trainer = cli.new_trainer(None, [keeper := _KeepsScore()])
        play = trainer.test if args.command == "test" else trainer.validate
        play(cli.model, datamodule=cli.datamodule, ckpt_path=path, verbose=False)
    trainer.wait_for_ranks()
    return keeper.score
