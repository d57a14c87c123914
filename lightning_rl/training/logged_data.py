"""The settings of `RLDataModule` that concern logged steps."""

from pathlib import Path
from typing import Any

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.mixed import MixedBuffer
from lightning_rl.buffers.prioritized import PrioritizedReplayBuffer
from lightning_rl.core.actions import action_decoder
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import as_space, leaf_spaces
from lightning_rl.logged.source import Source
from lightning_rl.training.agent import Agent

_DEFAULT_SHARE = 0.5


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


def check_learner(module: Agent, source: Source | None, *, collects: bool) -> None:
    name = type(module).__name__
    if collects and not module.learns_online:
        raise UsageError(
            f"{name} learns from logged steps alone. Give data.dataset and data.total_updates, "
            "and no data.total_steps. IQL can go on online."
        )
    if source is not None and module.on_policy:
        raise UsageError(f"{name} learns only from its own latest steps, not from data.dataset.")
    if source is not None and module.sequences is not None:
        raise UsageError("Set model.memory or data.dataset, but not both.")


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


def with_logged_share(buffer: Buffer, share: float | None) -> Buffer:
    if not isinstance(buffer, PrioritizedReplayBuffer):
        raise UsageError(
            f"data.dataset cannot be kept beside a {type(buffer).__name__}. Use a "
            "PrioritizedReplayBuffer."
        )
    return MixedBuffer(buffer, _DEFAULT_SHARE if share is None else share)
