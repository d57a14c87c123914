"""Agents that share a policy, but not all of its first layer."""

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import lightning_rl as rl
from lightning_rl.networks.encoders import Encoder
from tests.support.algorithms import small_ppo
from tests.support.runs import train
from tests.support.tiny_games import Relay


def test_each_role_has_features_of_its_own_and_further_agents_take_them_in_turn():
    space = Dict(agent=Discrete(3), observation=Box(0, 9, (1,)))
    obs = {"agent": torch.arange(3), "observation": torch.tensor([[4.0], [5.0], [6.0]])}
    expected = [[1, 0, 0, 4, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 5], [0, 0, 1, 6, 0, 0, 0, 0]]
    torch.testing.assert_close(Encoder(space, roles=2)(obs), 2**0.5 * torch.tensor(expected))


@pytest.mark.parametrize(("env", "roles"), [(Relay, len(Relay.possible_agents)), ("Taxi-v4", 1)])
def test_there_are_no_more_roles_than_agents(env, roles):
    def features(**settings):
        run = train(small_ppo(**settings), env, run_dir=str(settings), total_steps=64)
        return rl.load_policy(run / "last.ckpt").module.encoder.features

    assert features(roles=8) == roles * features()
