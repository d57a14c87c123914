"""QMIX, on teams whose values are known."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

import lightning_rl as rl
from lightning_rl.networks.mixer import Mixer
from tests.support import runs
from tests.support.tiny_games import Nim, Relay

TEAM = {"team": True}


class TwoStep(ParallelEnv):
    """The first agent chooses between a sure 7, and payoffs of which only both together get 8.

    A sum of the agents' values cannot hold those payoffs, and so settles for the 7.
    """

    metadata: ClassVar = {}
    possible_agents = ("chooser", "partner")

    def observation_space(self, agent):
        return Discrete(3)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.stage = list(self.possible_agents), 0
        return self.for_all(0), self.for_all({})

    def step(self, actions):
        is_last, reward = self.stage > 0, 0
        if is_last:
            reward = 7 if self.stage == 1 else (0, 1, 8)[sum(actions.values())]
            self.agents = []
        else:
            self.stage = 1 + actions["chooser"]
        return tuple(map(self.for_all, (self.stage, reward, is_last, False, {})))

    def for_all(self, value):
        return dict.fromkeys(self.possible_agents, value)


def small_qmix(**settings):
    usual = {"hidden_sizes": [32], "target_sync_steps": 64, "epsilon": 1.0, "lr": 5e-3}
    return rl.QMIX(**usual | settings)


def test_it_finds_8_in_the_two_step_game_and_knows_it():
    env, pace = rl.EnvConfig(TwoStep, num_envs=4), {"total_steps": 1600, "steps_per_round": 32}
    run = runs.train(small_qmix(gamma=0.99), env, agents=TEAM, **pace)
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.score(range(2)).returns == [8, 8]
    for stage, value in enumerate([0.99 * 8, 7, 8]):
        state = np.tile(np.eye(3, dtype=np.float32)[stage], 2)
        assert policy.value(stage, agent="chooser", state=state) == pytest.approx(value, abs=0.4)


def test_an_agent_that_has_left_is_credited_with_the_teams_later_reward():
    """Nothing that follows shows what the scout did, so only a whole return can tell."""
    model = small_qmix(n_step=4, correct_returns=False)
    run = runs.train(model, rl.EnvConfig(Relay, num_envs=4), agents=TEAM, total_steps=400)
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.act(np.zeros(1, np.float32), agent="scout") == 2


def test_replay_holds_a_row_for_each_tick_with_who_acted():
    model = small_qmix(n_step=1)
    runs.train(model, Relay, agents=TEAM, total_steps=16)
    batch = model.trainer.datamodule.buffer.get(list(range(4)))
    assert batch.obs["acts"].tolist() == [[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1]]
    assert batch.next_obs["acts"][:3].tolist() == batch.obs["acts"][1:].tolist()
    assert batch.discount.tolist() == pytest.approx([0.9, 0.9, 0.9, 0])
    assert batch.reward.tolist() == [0, 0, 0, 4 * (batch.action[0, 0] == 2)]


def test_the_teams_value_never_falls_as_an_agents_rises():
    torch.manual_seed(0)
    q = torch.randn(64, 2, 3, requires_grad=True)
    Mixer(features=5, agents=3, size=8)(torch.randn(64, 5), q).sum().backward()
    assert (q.grad > 0).all()


def test_a_resume_is_exact_also_after_an_environment_has_failed():
    def train(folder, *callbacks, **more):
        env = rl.EnvConfig(Relay, num_envs=2, kwargs={"fails_in": 5}, max_restarts=99)
        more |= {"agents": TEAM, "total_steps": 192, "callbacks": callbacks, "run_dir": folder}
        return runs.train(small_qmix(epsilon=0.5), env, updates_per_round=1, batch_size=8, **more)

    whole = train("whole")
    train("parts", runs.StopAfter(5))
    runs.assert_same_run(whole, train("parts", ckpt_path="last"))


@pytest.mark.parametrize("env", [Nim, "CartPole-v1"])
def test_it_refuses_what_is_not_a_team_that_acts_at_once(env):
    with pytest.raises(rl.UsageError, match="at the same time"):
        runs.train(small_qmix(), env)
