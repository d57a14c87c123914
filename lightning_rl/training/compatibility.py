"""Whether an algorithm, an environment and a trainer fit together. Checked before a run starts."""

import inspect
from typing import Any

import gymnasium as gym
import pytorch_lightning as pl

from lightning_rl.core.actions import is_mixed
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Spaces, are_alike, require_same_meaning
from lightning_rl.settings.class_paths import path_of, public_objects
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner
from lightning_rl.training.lightning import refusals
from lightning_rl.training.update.compiling import require_compiler
from lightning_rl.training.update.gradient_hooks import check_gradient_hooks


def check_datamodule(trainer: pl.Trainer) -> None:
    if trainer.predicting:
        raise UsageError("There is no data to predict on. Use rl.load_policy and policy.act.")
    if not isinstance(getattr(trainer, "datamodule", None), RLDataModule):
        raise UsageError("An algorithm needs an environment: pass datamodule=rl.RLDataModule(...).")


def check_action_space(algorithm: type[Learner], space: gym.Space[Any]) -> None:
    if isinstance(space, algorithm.action_spaces):
        return
    fitting = [
        path_of(cls)
        for cls in public_objects()
        if isinstance(space, getattr(cls, "action_spaces", ()))
        and not (inspect.isabstract(cls) or cls.is_baseline)
    ]
    advice = f"Set model.class_path to {' or '.join(fitting)}"
    if gym.spaces.Discrete in algorithm.action_spaces and isinstance(space, gym.spaces.Box):
        advice += ", or add the wrapper gymnasium.wrappers.DiscretizeAction, with its bins"
    elif gym.spaces.Discrete in algorithm.action_spaces and not is_mixed(space):
        advice += ", or make them one Discrete action with the wrapper lightning_rl.JointAction"
    kinds = " or ".join(kind.__name__ for kind in algorithm.action_spaces)
    raise UsageError(f"{algorithm.__name__} needs {kinds} actions, but they are {space}. {advice}.")


def check_same_spaces(built: Spaces, given: Spaces) -> None:
    for name in ("observation", "action", "objectives"):
        pair = getattr(built, name), getattr(given, name)
        if not (pair[0] == pair[1] if name == "objectives" else are_alike(*pair)):
            raise UsageError(
                f"The networks were built for the {name} {getattr(built, name)}, and do not fit "
                f"{getattr(given, name)}. Use the same environment, or a new model."
            )
    require_same_meaning(built, given, "the model")
    if built.agents and given.agents and built.agents.policies != given.agents.policies:
        raise UsageError(
            "The networks were built for other data.agents.policies. Use the same, or a new model."
        )


def check_trainer(trainer: pl.Trainer, *, compiled: bool) -> None:
    refusals.check_features(trainer)
    check_gradient_hooks(trainer, compiled=compiled)
    if compiled:
        require_compiler()
