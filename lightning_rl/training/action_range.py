"""The range of continuous actions whose space lacks a bound. A guess would hide better actions."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from lightning_rl.core.actions import action_decoder, action_parts, middle_and_reach, real_bounds
from lightning_rl.core.errors import UsageError, notices
from lightning_rl.core.spaces import Spaces
from lightning_rl.logged.source import Logs
from lightning_rl.training.needs import Needs

_FIX = (
    "Give the range as data.env.action_range: [low, high]; or remove the wrapper ClipAction, if "
    "that hides the bounds."
)


def unbounded_parts(spaces: Spaces) -> list[Any]:
    parts = action_parts(spaces.action)
    return [x for x in parts if isinstance(x.space, Box) and not np.all(real_bounds(x.space))]


def range_for_new_run(needs: Needs, spaces: Spaces, logs: Logs | None) -> list[Any] | None:
    """Return that of the `logs`, for a run that learns from nothing else; or refuse to guess one.

    A policy that learns from its own rollouts needs none, as its mean can move anywhere.
    """
    parts = unbounded_parts(spaces)
    if logs is not None:
        return _logged_range(parts, logs.read(spaces).action)
    space = parts[0].space
    if needs.on_policy:
        is_open = ~np.logical_and(*real_bounds(space))
        middle, reach = (x[is_open].flat[0] for x in middle_and_reach(space))
        notices.warning(
            "The action space %s lacks a bound, so the policy starts within [%g, %g], and is slow "
            "to move far from there. %s",
            *(space, middle - reach, middle + reach, _FIX),
        )
    elif needs.action_range:
        raise UsageError(
            f"The action space {space} lacks a bound, and {needs.name} acts only within "
            f"a range. {_FIX}"
        )
    return None


def _logged_range(parts: list[Any], actions: np.ndarray) -> list[Any]:
    rows = actions.reshape(len(actions), -1)
    taken = [action_decoder(x.space, batched=True)(rows[:, x.columns]) for x in parts]
    if len(parts) > 1:  # They share the setting.
        taken = [np.concatenate([x.ravel() for x in taken])]
    low, high = taken[0].min(axis=0).astype(float), taken[0].max(axis=0).astype(float)
    margin = np.where(high > low, 0, np.maximum(np.abs(low), 1))
    return [(low - margin).tolist(), (high + margin).tolist()]
