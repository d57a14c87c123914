"""A trained policy, judged from logs."""

from typing import Any

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core.errors import UsageError
from lightning_rl.envs.reading.masks import mask_key
from lightning_rl.logged.columns import MASKS, NEXT_MASKS
from lightning_rl.logged.estimating.episodes import Episodes
from lightning_rl.logged.estimating.estimate import THOROUGH, estimate, obstacle_to_estimating
from lightning_rl.logged.estimating.report import Estimate
from lightning_rl.logged.source import Logs
from lightning_rl.training.actor import acting_function


def estimate_from(module: Algorithm, given: Any, columns: Any, *, deterministic: bool) -> Estimate:
    """Read the logs as the policy's own run would have, and estimate what it would earn there."""
    spaces, env = module.spaces, module.env_settings or {}
    assert spaces is not None
    logs = Logs(given, columns, like=module.table_schema)
    logs.signals = tuple(module.limits)
    obeys = env.get("find_masks") is not False
    steps = logs.read(
        spaces, mask_key=mask_key(spaces.observation, spaces.action) if obeys else None
    )
    if module.has_action_masks and steps.action_mask is None:
        raise UsageError(
            f"The policy was trained with action masks. Add {MASKS} and {NEXT_MASKS} to the logs."
        )
    episodes = Episodes.sample_of(steps, spaces, env.get("reward_weights"), THOROUGH.steps)
    if obstacle := obstacle_to_estimating(episodes, has_memory=module.sequences is not None):
        raise UsageError(obstacle)
    act = acting_function(module, 0, deterministic=deterministic)
    return estimate(
        episodes, act, gamma=module.gamma, limits=module.limits, deterministic=deterministic
    )
