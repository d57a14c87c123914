"""From the arguments of `fit`, or of `rl.resume`, to a running Trainer, through LightningCLI."""

import argparse
import copy
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, cast

import jsonargparse
import pytorch_lightning as pl
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.cli.configs import find_config, is_file, shipped_configs
from lightning_rl.cli.launching.settings_help import abridged, explain_settings
from lightning_rl.cli.launching.stored_layers import (
    left_open_by,
    open_to_warm_start,
    with_added_settings,
)
from lightning_rl.cli.parsing import layers, native, schema
from lightning_rl.cli.parsing.keywords import Objects, with_objects
from lightning_rl.cli.parsing.layers import Config
from lightning_rl.cli.parsing.yaml_reader import read_config
from lightning_rl.core.errors import UsageError
from lightning_rl.runs.checkpoint_file import (
    SHIPPED_KEY,
    check_resumable,
    read_checkpoint,
    run_info,
)
from lightning_rl.runs.migrations import first_shipped_configs
from lightning_rl.settings import variables
from lightning_rl.settings.recording import as_setting, refuse_changes
from lightning_rl.settings.trust import import_allowed, named_code, require_trusted
from lightning_rl.system.text import say
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.reporting.evaluator import Evaluator
from lightning_rl.training.run_config import CALLBACK_SECTIONS, escaped, run_config, to_yaml
from lightning_rl.training.saving.run_folder import resolve_checkpoint
from lightning_rl.training.trainer import SHOWN_DEFAULTS, TRAINER_DEFAULTS, Trainer, quiet_lightning

_VERBATIM_DATA = ("env", "dataset", "columns", "observation_space", "action_space")


class RunCLI(LightningCLI):
    """Builds the model, the data and the callbacks from a checked config, and any `objects`."""

    _shared_parser: ClassVar[LightningArgumentParser | None] = None

    def __init__(self, config: Config, objects: Objects | None = None) -> None:
        self._objects = defaultdict(dict, objects or {})
        # Wrappers and encoders look like LightningCLI's class specs, but are built later.
        jsonargparse.set_parsing_settings(instantiate_subclass_spec_in_any=False)
        self._given = variables.as_written(config["trainer"])
        self.trainer_settings = SHOWN_DEFAULTS | config["trainer"]
        config = config | {"trainer": variables.revealed("trainer", config["trainer"])}
        super().__init__(
            Algorithm,
            RLDataModule,
            trainer_class=Trainer,
            subclass_mode_model=True,
            args=copy.deepcopy(config),  # Parsing puts objects into it.
            run=False,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"exit_on_error": False},
        )

    def setup_parser(self, *args: Any, **kwargs: Any) -> None:
        """It is slow to build and always the same, and a sweep checks every member's config."""
        if RunCLI._shared_parser is None:
            super().setup_parser(*args, **kwargs)
            RunCLI._shared_parser = self.parser
        self.parser = RunCLI._shared_parser

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for section, callback in CALLBACK_SECTIONS.items():
            parser.add_lightning_class_args(callback, section)
        parser.set_defaults({f"trainer.{name}": x for name, x in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        # LightningCLI reads text inside free-form mappings as YAML again, turning "1e3" into a
        # number. So those go past it, and their constructors check them.
        model, data = args["model"], args["data"]
        self._verbatim = schema.free_form_arguments(model) | self._objects["model"]
        self._named = set(model["init_args"])
        parsed = {key: x for key, x in model["init_args"].items() if key not in self._verbatim}
        self._data = {name: data.pop(name) for name in _VERBATIM_DATA if name in data}
        self._data = with_objects(self._data, self._objects)
        self._evaluation = {"env": args["evaluation"].pop("env", None)}
        self._evaluation |= self._objects["evaluation"]
        args = args | {"model": model | {"init_args": parsed}}
        try:
            self.config = parser.parse_object(args)
        except jsonargparse.ArgumentError as error:
            raise native.explained(error) from error

    def instantiate_classes(self) -> None:
        """Leave out the Trainer, which `--print_config` must not need devices for."""
        instantiators: Any = [
            (self._new_model, Algorithm, True),
            (lambda cls, **given: cls(**(given | self._data)), RLDataModule, True),
            (lambda cls, **given: cls(**(given | self._evaluation)), Evaluator, True),
        ]
        try:
            self.config_init = self.parser.instantiate(self.config, instantiators=instantiators)
        except ValueError as error:
            raise _own_error(error) from error
        self.model, self.datamodule = self.config_init.model, self.config_init.data

    def _new_model(self, cls: type[Algorithm], /, **parsed: Any) -> Algorithm:
        """LightningCLI adds the defaults, which would then count as the user's own choices."""
        return cls(
            **{name: x for name, x in parsed.items() if name in self._named} | self._verbatim
        )

    def new_trainer(self, run_dir: str | None, callbacks: Sequence[pl.Callback] = ()) -> Trainer:
        try:
            given = self.config_init.trainer.get("callbacks") or []
            given = [*(given if isinstance(given, list) else [given]), *callbacks]
            arguments = self._objects["trainer"] | {"run_dir": run_dir, "callbacks": given}
            trainer = cast(Trainer, self.instantiate_trainer(**arguments))
        except UsageError:
            raise
        except (
            MisconfigurationException,
            ValueError,
            TypeError,
            RuntimeError,
            ImportError,
        ) as error:
            raise UsageError(f"The trainer settings {self._given} are refused: {error}") from error
        trainer.settings = self.trainer_settings
        return trainer

    def with_defaults(self) -> Config:
        """Return the config as a run of it would save it."""
        callbacks = [self.config_init[section] for section in CALLBACK_SECTIONS]
        self.datamodule.take_defaults(self.model.needs())
        seed = self.config.seed_everything
        return run_config(seed, self.model, self.datamodule, callbacks, self.trainer_settings)


def _own_error(error: BaseException) -> UsageError:
    """Return the constructor's own message, from under the layers that LightningCLI adds."""
    while not isinstance(error, UsageError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return UsageError(str(error))


def launch(args: argparse.Namespace) -> None:
    import_allowed(args.allow_import)
    if any(".help" in argument for argument in args.overrides):
        files = layers.merge([read_config(find_config(name)) for name in args.config]).config
        native.show_class_help(args.overrides, layers.lookup(files, "model.class_path"))
    config, shipped = resolved_config(args)
    with quiet_lightning():
        cli = RunCLI(config)
    if args.help_settings:
        say(explain_settings(cli.with_defaults()))
        return
    if args.print_config is not None:
        say(to_yaml(abridged(cli.with_defaults(), args.print_config)).rstrip())
        return

    trainer = cli.new_trainer(args.run_dir)
    trainer.keep_shipped_configs(shipped)
    with refusing_misconfiguration():
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=args.ckpt_path)
    trainer.wait_for_ranks()


@contextmanager
def refusing_misconfiguration() -> Iterator[None]:
    try:
        yield
    except MisconfigurationException as error:
        raise UsageError(str(error)) from error


def resolved_config(
    args: argparse.Namespace, on_top: Sequence[Config] = ()
) -> tuple[Config, dict[str, Config]]:
    """Return the checked config, and by name the shipped configs that went into it."""
    run_dir = None if args.run_dir is None else Path(args.run_dir).expanduser()
    source, info = resolve_checkpoint(args.ckpt_path, run_dir), {}
    if source is not None:
        check_resumable(checkpoint := read_checkpoint(source))
        info = run_info(checkpoint)
    given, shipped = given_layers(args, info)
    given = open_to_warm_start([*given, *on_top], list(shipped.values()))
    saved = info.get("config")
    # A job script's line is the whole truth, so a key dropped from its config is dropped.
    names_model = any(layers.lookup(layer, "model.class_path") for layer in given)
    if saved is not None and not (args.ckpt_path == "last" and names_model):
        require_trusted(saved, [*args.allow_import, *(code.module for code in named_code(given))])
        given.insert(0, escaped(with_added_settings(saved)))
    else:
        given = over_its_run(given, info, args.allow_import)
    config = merged_config(given, args.overrides)
    if saved is not None and not isinstance(config["seed_everything"], bool):
        refuse_changes("", {"seed_everything": saved["seed_everything"]}, config)
    return config, shipped


def over_its_run(given: list[Config], run: dict[str, Any], allowed: Sequence[str]) -> list[Config]:
    """Return the layers of a job script's line, on top of what its `run` took for granted."""
    if not run:
        return given
    trusted = [*allowed, *(code.module for code in named_code(given))]
    return [escaped(left_open_by(layers.merge(given).config, run, trusted)), *given]


def given_layers(
    args: argparse.Namespace, run: dict[str, Any]
) -> tuple[list[Config], dict[str, Config]]:
    """Return the layers of the command line, and by name those that are shipped configs.

    An upgrade may change a shipped config, so the `run` that is continued gives its own copy.
    """
    kept = run.get(SHIPPED_KEY, first_shipped_configs()) if run else {}
    files: list[Config] = []
    shipped: dict[str, Config] = {}
    for name in args.config:
        stem = None if is_file(name) else name.removesuffix(".yaml")
        if stem in kept:
            current = read_config(find_config(name)) if stem in shipped_configs() else {}
            named = [code.module for code in named_code(current)]
            require_trusted(kept[stem], [*args.allow_import, *named])
            if "oc.env" in repr(kept[stem]):  # None that we have shipped does.
                raise UsageError(
                    f"The checkpoint's copy of the config {stem} reads an environment variable, "
                    "so it is refused."
                )
        files.append(
            kept[stem] if stem in kept else with_added_settings(read_config(find_config(name)))
        )
        shipped |= {stem: files[-1]} if stem else {}
    flags = list(layers.read_flags(args.overrides))
    theirs = native.native_flags(flags)
    return [*files, *(layers.flag_layer(x) for x in flags if x not in theirs)], shipped


def merged_config(given: list[Config], arguments: Sequence[str]) -> Config:
    """Return the checked config of the layers, and of the `arguments` that are not among them."""
    merged = layers.merge(given)
    native.refuse_twins(trainer := merged.config.get("trainer"))
    if flags := native.native_flags(list(layers.read_flags(arguments))):
        earlier = trainer if isinstance(trainer, dict) else {}
        merged = layers.merge([*given, *native.trainer_layers(flags, earlier)])
    return schema.checked(merged)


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
