"""Every algorithm, for the tests that all of them must pass. A new one joins `ROSTER`."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import lightning_rl as rl
from examples.custom_algorithm import ExpectedSARSA
from lightning_rl.functional.q_learning import td_loss
from lightning_rl.networks.mlp import MLP
from lightning_rl.networks.target import Target
from lightning_rl.schedules import ScheduleLike


class Critic(nn.Module):
    def __init__(self, encoder, actions):
        super().__init__()
        self.encoder, self.head = encoder, MLP(encoder.features + actions, [32, 32], 1)

    def forward(self, obs, action):
        return self.head(torch.cat([self.encoder(obs), action], dim=1)).squeeze(1)


class ActorCritic(rl.Algorithm):
    """A small DDPG: Box actions, two losses, two optimizers, and a sampler for each.

    It shares nothing with DQN but the base class.
    """

    action_spaces = (gym.spaces.Box,)

    def __init__(self, lr: ScheduleLike = 1e-3, **kwargs):
        super().__init__(**kwargs)
        self.lr = lr

    def build(self, spaces):
        (self.actions,) = spaces.action.shape
        encoder = self.make_encoder()
        self.actor = nn.Sequential(encoder, MLP(encoder.features, [32], self.actions), nn.Tanh())
        self.critic = Critic(self.make_encoder(), self.actions)
        self.target = Target(self.critic)

    def greedy(self, obs, action_mask):
        return self.actor(obs)

    def value(self, obs, action_mask):
        return self.critic(obs, self.actor(obs))

    def act(self, obs, action_mask, episode_start):
        action = self.greedy_actions(obs, None)
        explores = self.rng.random(len(action)) < 0.7
        action = np.where(explores[:, None], self.rng.uniform(-1, 1, action.shape), action)
        return rl.Actions(action.astype(np.float32), {"explored": explores})

    def losses(self):
        actor_optimizer = rl.OptimizerSpec("sgd", 0.01, kwargs={"momentum": 0.5})
        return {
            "critic": rl.LossSpec(
                self.critic_loss, self.critic.parameters(), rl.OptimizerSpec("adam", self.lr, 10.0)
            ),
            "actor": rl.LossSpec(
                self.actor_loss, self.actor.parameters(), actor_optimizer, "explored", "explored"
            ),
        }

    def prepare(self, batch, sampler):
        if sampler == "explored" and self.device.type == "cpu":  # A GPU would be waited for.
            assert batch.extras["explored"].all()
        return {"noise": self.tensors(self.rng.normal(0, 0.01, batch.action.shape).astype("f"))}

    def critic_loss(self, batch):
        with torch.no_grad():
            next_action = self.actor(batch.next_obs) + batch.extras["noise"]
            target = batch.reward + batch.discount * self.target(batch.next_obs, next_action)
        value = self.critic(batch.obs, batch.action)
        return rl.Loss(*td_loss(value, target, weight=batch.weight, kind="mse"))

    def actor_loss(self, batch):
        return rl.Loss(-self.value(batch.obs, None).mean())

    def after_update(self):
        self.target.follow(self.critic, 0.1)


class NoisyEncoder(nn.Module):
    """Has batch statistics to keep in step, and draws from torch's global generator."""

    def __init__(self, space, dropout=0.1):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(space.shape[0], 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(dropout)
        )

    def forward(self, obs):
        return self.layers(obs)


# For a test that reads a network's own numbers, or a reward as a loss gets it.
RAW = {"normalize_observations": False, "normalize_rewards": False}


def small_dqn(**kwargs):
    defaults = {"hidden_sizes": [32, 32], "target_sync_steps": 16}
    return rl.DQN(**(defaults | {"epsilon": rl.Schedule(1.0, 0.3, steps=600)} | kwargs))


def small_rainbow(**kwargs):
    parts = {"noisy": True, "noisy_sigma": 0.05, "dueling": True, "distributional": True}
    return small_dqn(**(parts | {"atoms": 25, "value_range": (-1, 11)} | kwargs))


def small_branching(**kwargs):
    defaults = {"hidden_sizes": [32, 32], "target_sync_steps": 16}
    return rl.BranchingDQN(**(defaults | {"epsilon": rl.Schedule(1.0, 0.3, steps=600)} | kwargs))


def small_ppo(n_step=1, **kwargs):
    """Lambda is what stands for a longer window here."""
    defaults = {"hidden_sizes": [32], "epochs": 6, "gae_lambda": 1 - 1 / n_step}
    return rl.PPO(**(defaults | {"entropy_weight": 0.01} | kwargs))


def small_w_learning(**kwargs):
    defaults = {"hidden_sizes": [32, 32], "target_sync_steps": 16, "w_start_steps": 100}
    defaults["explore_steps"] = 2
    return rl.WLearning(**(defaults | {"epsilon": rl.Schedule(1.0, 0.3, steps=600)} | kwargs))


def small_pin(**kwargs):
    defaults = {"hidden_sizes": [32], "prior_scale": 0.5, "sigma": 0.2, "epsilon": 0}
    return rl.PIN(**(defaults | kwargs))


def small_bootstrapped(**kwargs):
    defaults = {"hidden_sizes": [32], "target_sync_steps": 16, "members": 3, "prior_scale": 0.5}
    return rl.BootstrappedDQN(**(defaults | {"epsilon": 0.3} | kwargs))


def small_hyper(**kwargs):
    defaults = {"hidden_sizes": [32], "prior_scale": 1.0, "indices": 4, "target_sync_steps": 16}
    return rl.HyperAgent(**(defaults | {"noise_std": 0.05} | kwargs))


# The actor-critics' first random actions, for a run of a few hundred steps.
BRIEF_HOLDS = {"epsilon": rl.Schedule(1.0, 0.0, steps=200), "longest_hold": 4, "n_step": 1}


def small_sac(**kwargs):
    defaults = {"hidden_sizes": [32], "target_tau": 0.2, "temperature": 0.05}
    return rl.SAC(**(defaults | BRIEF_HOLDS | kwargs))


@dataclass(frozen=True)
class Member:
    """`make` takes `lr` and the base class's settings. `classic` is a real task that fits."""

    make: Callable[..., rl.Algorithm]
    continuous: bool = False
    task: str | None = None

    @property
    def classic(self):
        return self.task or ("Pendulum-v1" if self.continuous else "CartPole-v1")

    @property
    def on_policy(self):
        return self.make().on_policy

    def replay(self, *args, updates_per_round=None, **kwargs):
        """Return data settings for a replay buffer with these arguments, if the member has one."""
        buffer = rl.PrioritizedReplayBuffer(*args, **kwargs)
        pace = {"updates_per_round": updates_per_round or 8}
        return {} if self.on_policy else {"buffer": buffer} | pace

    def tiny(self, cls, num_envs=1, **kwargs):
        kwargs |= {"continuous": True} if self.continuous else {}
        return rl.EnvConfig(factory=cls, num_envs=num_envs, kwargs=kwargs)


ROSTER = {
    "dqn": Member(small_dqn),
    "rainbow": Member(small_rainbow),
    "branching_dqn": Member(small_branching),
    "ppo": Member(small_ppo),
    "ppo_box": Member(lambda **kwargs: small_ppo(**{"normalize_rewards": True} | kwargs), True),
    "w_learning": Member(small_w_learning, task="tests.support.tiny_envs:TwoGoalCartPole-v0"),
    "pin": Member(small_pin),
    "bootstrapped_dqn": Member(small_bootstrapped),
    "hyper": Member(small_hyper),
    "sac": Member(small_sac, continuous=True),
    "expected_sarsa": Member(lambda **kwargs: ExpectedSARSA(explore=0.3, **kwargs)),
    "actor_critic": Member(ActorCritic, continuous=True),
}


def _over(names):
    return pytest.mark.parametrize("member", [pytest.param(ROSTER[x], id=x) for x in names])


def with_cases(names, cases, *, only=lambda member: True):
    """Give DQN and PPO every case, and the others the last: they all share one loop."""
    return pytest.mark.parametrize(
        ("member", *names),
        [
            pytest.param(member, *case, id="-".join(map(str, (name, *case))))
            for name, member in ROSTER.items()
            for case in (cases if name in ("dqn", "ppo") else cases[-1:])
            if only(member)
        ],
    )


every_algorithm = _over(ROSTER)
discrete_algorithms = _over([name for name, member in ROSTER.items() if not member.continuous])
continuous_algorithms = _over([name for name, member in ROSTER.items() if member.continuous])
# Whatever a user's real task may need, at once: by roster name, a model's settings and its task.
SCALED = {"normalize_observations": "auto", "normalize_rewards": True}
REAL_TASKS = {
    "ppo_mixed": ("ppo", SCALED | {"critic_keys": ["secret"]}, "tests.support.tiny_envs.Cockpit"),
    "sac_mixed": ("sac", SCALED | {"critic_keys": ["secret"]}, "tests.support.tiny_envs.Cockpit"),
    "sac_masked": ("sac", SCALED, "tests.support.tiny_envs.Order"),
    "rainbow_scaled": ("rainbow", SCALED, "tests.support.tiny_envs.Walk"),
}
replay_algorithms = _over([name for name, member in ROSTER.items() if not member.on_policy])
