"""The flags that LightningCLI's own parser reads: help on a class, and the Trainer's objects."""

import json
import re
from collections.abc import Sequence

import jsonargparse
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.cli.parsing.layers import Config, Flag
from lightning_rl.core.errors import UsageError
from lightning_rl.settings import variables
from lightning_rl.settings.trust import named_code
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.lightning.refusals import refuse_twin_path
from lightning_rl.training.run_config import escaped
from lightning_rl.training.trainer import Trainer

_OBJECT = re.compile(r"trainer\.(callbacks|logger|plugins|profiler|strategy|accelerator)(.*)")


def show_class_help(arguments: Sequence[str], model: str | None) -> None:
    """Answer a flag such as `--model.help DQN`, if there is one, and exit."""
    for position, argument in enumerate(arguments):
        flag, _, name = argument.partition("=")
        if flag.startswith("--") and flag.endswith(".help"):
            after = [x for x in arguments[position + 1 : position + 2] if not x.startswith("-")]
            name = name or "".join(after) or (model if flag == "--model.help" and model else "")
            parser = _parser()
            parser.add_lightning_class_args(Algorithm, "model", subclass_mode=True)
            parser.add_lightning_class_args(
                RLDataModule, "data", subclass_mode=flag == "--data.help"
            )
            is_ours = name.isidentifier() and not flag.startswith("--trainer")
            _parse(parser, [flag, *["lightning_rl." * is_ours + name] * bool(name)])


def native_flags(flags: Sequence[Flag]) -> list[Flag]:
    """Return all the flags of each object that is built up by several, or appended to."""
    found = [(flag, match) for flag in flags if (match := _OBJECT.fullmatch(flag.key))]
    built_up = {match[1] for _, match in found if re.match(r"\+|\.\D", match[2])}
    return [
        flag for flag, match in found if match[1] in built_up and not re.match(r"\.\d", match[2])
    ]


def trainer_layers(flags: Sequence[Flag], trainer: Config) -> list[Config]:
    """Return the layers that put the result of `flags` in the place of `trainer`'s objects."""
    names = sorted({re.split(r"\W", flag.key)[1] for flag in flags})
    # What a checkpoint may not read is refused now: spelled out, it would pass for the user's.
    variables.revealed("trainer", objects := {x: trainer[x] for x in names if trainer.get(x)})
    objects = escaped(objects, spells_variables=True)
    earlier = [Flag(f"trainer.{name}", json.dumps(x)) for name, x in objects.items()]
    for flag in flags:
        refuse_twins(flag.text)
    parser = _parser()
    parsed = _parse(parser, [f"--{key}={text}" for key, text in (*earlier, *flags)])
    plain = json.loads(parser.dump(parsed, "json", skip_validation=True))["trainer"]
    return [{"trainer": dict.fromkeys(names)}, {"trainer": {x: plain.get(x) for x in names}}]


def refuse_twins(settings: object) -> None:
    for code in named_code(settings):
        refuse_twin_path(code.path)


def _parser() -> LightningArgumentParser:
    parser = LightningArgumentParser(prog="lightning-rl", exit_on_error=False)
    parser.add_lightning_class_args(Trainer, "trainer")
    return parser


def _parse(parser: LightningArgumentParser, arguments: list[str]) -> jsonargparse.Namespace:
    try:
        return parser.parse_args(arguments, defaults=False)
    except jsonargparse.ArgumentError as error:
        raise explained(error) from error


def explained(error: jsonargparse.ArgumentError) -> UsageError:
    return UsageError("\n".join(str(error).splitlines()[:6]))
