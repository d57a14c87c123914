"""The settings of `RLDataModule` that concern logged steps."""

from pathlib import Path
from typing import Any

from lightning_rl.core.actions import action_decoder
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import as_space, leaf_spaces
from lightning_rl.logged.source import Source


def spaces_without_env(source: Source, observation: Any, action: Any) -> tuple[Any, Any]:
    """Return the spaces that were given, or else the dataset's own."""
    if observation is None or action is None:
        own = source.own_spaces(needs_observation=observation is None)
        observation, action = (
            own[k] if x is None else x for k, x in enumerate((observation, action))
        )
    if observation is None or action is None:
        raise UsageError(
            "data.env.id is not set. Give it, or both data.observation_space and data.action_space."
        )
    observation = as_space("data.observation_space", observation)
    action = as_space("data.action_space", action)
    leaf_spaces(observation)
    action_decoder(action)
    return observation, action


def is_same_dataset(source: Source | None, name: str | None, fingerprint: str | None) -> bool:
    """Whether `source` is what a run learned from. Other contents under its `name` are refused.

    The name alone counts where the dataset is gone, as the run has its rows, or has no fingerprint.
    """
    if source is None or name is None:
        return source is None and name is None
    is_same_name = Path(source.name).expanduser().resolve() == Path(name).expanduser().resolve()
    try:
        is_same = is_same_name if fingerprint is None else source.fingerprint() == fingerprint
    except UsageError:
        return is_same_name
    if is_same_name and not is_same:
        raise UsageError(
            f"data.dataset={source.name} holds other steps than the run has learned from. Put "
            "those back, or start a new run, which can take these weights with model.warm_start."
        )
    return is_same
