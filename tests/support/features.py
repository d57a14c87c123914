"""Methods and options that share the roster's loop, and so take only its main tests."""

from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.core import nested
from tests.support import runs, tiny_envs
from tests.support.algorithms import BRIEF_HOLDS, Member, small_dqn, small_ppo, small_sac

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")


def logged(env, steps=200, rule=None):
    """Return the columns of random play, or of `rule`."""
    env, rows = gym.make(env) if isinstance(env, str) else env, []
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(steps):
        action = env.action_space.sample() if rule is None else rule(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    return dict(zip(COLUMNS, nested.join(rows, np.array), strict=True))


def _with(make, **defaults):
    return lambda **kwargs: make(**defaults | kwargs)


def _pqn(n_step=1, **kwargs):
    return rl.PQN(**{"hidden_sizes": [32], "epsilon": 0.3, "q_lambda": 1 - 1 / n_step} | kwargs)


def _pareto(n_step=1, **kwargs):
    return rl.Pareto(**{"hidden_sizes": [16], "aims": 3, "epsilon": 0.3} | kwargs)


_MEMORY = {"memory_size": 8, "sequence_length": 4}
_OFFLINE = {"hidden_sizes": [32], "target_tau": 0.2}
_FLASH = {"actor_width": 8, "critic_width": 16, "atoms": 21, "target_tau": 0.2}
small_iql, small_cloning = _with(rl.IQL, **_OFFLINE), _with(rl.BehaviorCloning, **_OFFLINE)


@dataclass(frozen=True)
class Feature(Member):
    """`data` gives further settings of the data module, from the task and the steps."""

    data: Callable[..., dict] = field(default=lambda env, steps: {})

    def train(self, steps=160, *, model=None, **given):
        settings = {"env": self.classic, "total_steps": steps, "batch_size": 16}
        settings |= self.data(self.classic, steps)
        return runs.train(self.make(**model or {}), **settings | given)


def _hindsight(env, steps):
    return {"buffer": rl.PrioritizedReplayBuffer(100, hindsight="future")}


def _offline(env, steps):
    return {"dataset": logged(env), "total_updates": steps, "total_steps": None}


def _offline_then_online(env, steps):
    return {"dataset": logged(env), "total_updates": 32, "total_steps": steps - 32}


ONLINE = {
    "td3": Feature(_with(rl.TD3, hidden_sizes=[32], target_tau=0.3, **BRIEF_HOLDS), True),
    "tqc": Feature(_with(small_sac, quantiles=5, dropped_quantiles=1), True),
    "flash_sac": Feature(_with(rl.FlashSAC, **_FLASH), True),
    "pqn": Feature(_pqn),
    "quantiles": Feature(_with(small_dqn, quantiles=5, dueling=True)),
    "ppo_gru": Feature(_with(small_ppo, memory="gru", **_MEMORY)),
    "pqn_lstm": Feature(_with(_pqn, memory="lstm", **_MEMORY)),
    "dqn_lstm": Feature(_with(small_dqn, memory="lstm", burn_in=2, **_MEMORY)),
}
FEATURES = ONLINE | {
    "munchausen": Feature(_with(small_dqn, munchausen=0.9, n_step=2)),
    "hindsight": Feature(_with(small_dqn, n_step=2), task=tiny_envs.Line, data=_hindsight),
    "shown": Feature(small_dqn, data=lambda env, _: {"dataset": logged(env), "dataset_share": 0.5}),
    "pareto": Feature(_pareto, task="tests.support.tiny_envs:TwoGoalCartPole-v0"),
    "cloning": Feature(small_cloning, data=_offline),
    "iql": Feature(small_iql, True, data=_offline_then_online),
}


def over(features):
    return pytest.mark.parametrize("feature", features.values(), ids=list(features))
