"""What a runner's environments saw, did and got in one step, and how such turns become `Steps`."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.records import Actions, Steps
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.records import Tick, View, named_signals, with_like_rewards

_joined = partial(nested.join, combine=np.concatenate)


class Turn(NamedTuple):
    view: View
    actions: Actions
    tick: Tick


def steps_of(turns: Sequence[Turn], env: EnvConfig) -> Steps:
    """Row m is environment m % N's. The rewards are still the environments' own."""
    views, actions, ticks = zip(*turns, strict=True)
    rewards = [x.reward for x in ticks]
    reward = np.concatenate(with_like_rewards(rewards) if env.max_restarts else rewards)
    return Steps(
        obs=_joined([x.obs for x in views]),
        action=_joined([x.action for x in actions]),
        reward=reward,
        next_obs=_joined([x.next_obs for x in ticks]),
        terminated=np.concatenate([x.terminated for x in ticks]),
        truncated=np.concatenate([x.truncated for x in ticks]),
        action_mask=_joined([x.action_mask for x in views]),
        next_action_mask=_joined([x.next_action_mask for x in ticks]),
        extras=_joined([x.extras for x in actions]) or {},
        valid=_joined([x.valid for x in ticks]),
        stream=np.arange(len(reward)) % env.num_envs,
        signals=named_signals(ticks, env.signals),
    )


def truncate_lost(tick: Tick, before: Sequence[Turn]) -> list[int]:
    """Mark the last step of each episode that `tick` has lost. Return the rows that have none."""
    stored = []
    for row in tick.lost:
        if tick.valid is not None and tick.valid[row]:
            tick.truncated[row] = True
        elif before:
            before[-1].tick.truncated[row] = True
        else:
            stored.append(row)
    return stored
