"""`rl.train`: the run that `fit` makes, from one call in Python."""

import argparse
import copy
import os
import signal
from collections.abc import Collection, Sequence
from typing import Any

import pytorch_lightning as pl

from lightning_rl.cli.launching.fit import RunCLI, given_layers, resolved_config
from lightning_rl.cli.parsing import keywords, layers
from lightning_rl.core.errors import UsageError
from lightning_rl.serving.policy import Policy
from lightning_rl.settings.trust import foreign_modules, import_allowed
from lightning_rl.system.notebook import is_interactive
from lightning_rl.training.run_config import CALLBACK_SECTIONS
from lightning_rl.training.trainer import quiet_lightning

Pathlike = str | os.PathLike[str]


def train(
    config: Pathlike | Sequence[Pathlike],
    env: Any = None,
    steps: int | None = None,
    *,
    seed: int | None = None,
    run_dir: Pathlike | None = None,
    ckpt_path: Pathlike | None = None,
    allow_import: Collection[str] = (),
    **settings: Any,
) -> Policy:
    """Make the run that `lightning-rl fit --config CONFIG` makes, and return its last policy.

    Whatever is not given is as the config says. An interrupt saves the run. In a notebook or at a
    prompt it then returns the policy so far, and a script exits.

    Args:
        config: A shipped config such as "ppo", a YAML file, or a list of them.
        env: An id, a class, a function that makes one, an `EnvConfig`, or an environment, of
            which the run steps copies.
        steps: The budget, `data.total_steps`.
        seed: `seed_everything`.
        run_dir: The run's folder; by default a new one under `checkpoints/`.
        ckpt_path: A checkpoint to continue. "last" continues the run in `run_dir`, or starts it.
        allow_import: For that checkpoint, as for `load_policy`.
        **settings: Any argument of the algorithm, `RLDataModule` or `EnvConfig`; `callbacks`; a
            section, as in `evaluation={"stop_at": 475}`; or a key, as in `**{"model.lr": 1e-4}`.

    Examples:
        >>> policy = rl.train("ppo", "CartPole-v1", steps=1024, lr=3e-4, num_envs=4)
        >>> score = policy.score(seeds=range(3))
    """
    names: Sequence[Any] = config if isinstance(config, list | tuple) else [config]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise UsageError(
            "rl.train starts from a config's name, as in rl.train('ppo', env, lr=3e-4). A model "
            "goes to rl.Trainer().fit(model, datamodule=rl.RLDataModule(env))."
        )
    import_allowed(allowed := [allow_import] if isinstance(allow_import, str) else allow_import)
    args = argparse.Namespace(
        config=list(map(os.fspath, names)),
        run_dir=run_dir,
        ckpt_path=ckpt_path,
        overrides=[],
        allow_import=allowed,
    )
    named = {"data.env": env, "data.total_steps": steps, "seed_everything": seed}
    algorithm = layers.lookup(layers.merge(given_layers(args, {})[0]).config, "model.class_path")
    settings = keywords.full_keys(
        settings | {key: x for key, x in named.items() if x is not None}, algorithm
    )
    given, objects = keywords.layers_and_objects(settings)
    resolved, shipped = resolved_config(args, given)
    with quiet_lightning():
        cli = RunCLI(resolved, objects)
    callbacks = _checked_callbacks(objects["trainer"].get("callbacks", []))
    trainer = cli.new_trainer(None if run_dir is None else os.fspath(run_dir), callbacks)
    trainer.keep_shipped_configs(shipped)
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=args.ckpt_path)
    except SystemExit as stop:
        if stop.code != 128 + signal.SIGINT or not is_interactive():
            raise
    trainer.wait_for_ranks()
    with cli.model.served():
        module = copy.deepcopy(cli.model).cpu()
    return Policy(
        module,
        env=cli.datamodule.env,
        run_dir=trainer.run_dir,
        allow_import=foreign_modules(module.env_settings),
        max_episode_steps=resolved["evaluation"].get("max_episode_steps"),
    )


def _checked_callbacks(given: Any) -> list[pl.Callback]:
    callbacks = list(given) if isinstance(given, list | tuple) else [given]
    for callback in callbacks:
        name = type(callback).__name__
        if not isinstance(callback, pl.Callback):
            raise UsageError(f"callbacks holds a {name}. Give an rl.Listener or a pl.Callback.")
        for section, kind in CALLBACK_SECTIONS.items():
            if isinstance(callback, kind):
                raise UsageError(
                    f"callbacks holds a {name}, and the run has its own. Give its arguments as "
                    f"{section}={{...}}."
                )
    return callbacks
