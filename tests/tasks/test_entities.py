"""Observations that hold a varying number of entities."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Sequence, Tuple
from gymnasium.vector import SyncVectorEnv

import lightning_rl as rl
from lightning_rl.core import nested
from lightning_rl.core.spaces import padded
from lightning_rl.envs.reading.readers import observation_reader
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.entities import EntityMoments
from tests.support import runs
from tests.support.algorithms import ROSTER, small_dqn, small_ppo
from tests.support.crowd import POINT, Bare, Crowd


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    model, env = small_ppo(gamma=0.0, lr=3e-3), rl.EnvConfig(Crowd, 8, max_entities=12)
    pace = {"total_steps": 3072, "steps_per_round": 256, "batch_size": 128}
    run = runs.train(model, env, run_dir=tmp_path_factory.mktemp("crowd") / "run", **pace)
    return rl.load_policy(run / "last.ckpt")


def crowd(count, seed=0):
    others = np.random.default_rng(seed).uniform(-1, 1, (count, 2)).astype(np.float32)
    return {"me": np.zeros(1, np.float32), "others": others}


def test_it_learns_and_plays_with_more_entities_than_it_saw(policy):
    assert policy.observation_space == Crowd.observation_space
    assert policy.score(range(20)).mean_return > 8
    more = {"kwargs": {"most": 15}, "max_entities": 15}
    assert policy.score(range(20), env=more).mean_return > 7


def test_order_and_neighbours_in_a_batch_do_not_matter(policy):
    batch = [crowd(count, count) for count in (0, 1, 3, 12)]
    turned = [x | {"others": x["others"][::-1]} for x in batch]
    values = list(map(policy.value, batch))
    assert len(set(values)) == 4
    assert policy.value_batch(turned) == pytest.approx(values, abs=1e-5)
    vector = {"me": np.zeros((4, 1)), "others": tuple(x["others"] for x in batch)}
    assert policy.act_batch(vector).tolist() == list(map(policy.act, batch))


def test_more_entities_than_the_limit_are_refused(policy):
    with pytest.raises(rl.UsageError, match=r"13 entities, more than data.env.max_entities=12"):
        policy.act(crowd(13))
    with pytest.raises(rl.RunError, match=r"\['others'\] has \d entities, more than .*=3"):
        runs.train(small_dqn(), rl.EnvConfig(Crowd, max_entities=3))


def test_onnx_takes_any_number_of_rows(policy):
    assert "[batch, entities, 3]" in policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for count in (0, 1, 7):
        batch = [crowd(count, seed) for seed in range(20)]
        others = np.full((20, count + 1, 3), 0.4, np.float32) * [0, 1, 1]
        others[:, 1:, 0], others[:, 1:, 1:] = 1, [x["others"] for x in batch]
        inputs = {"me": np.zeros((20, 1), np.float32), "others": others.astype(np.float32)}
        assert session.run(["action"], inputs)[0].tolist() == list(map(policy.act, batch))


def test_an_unfamiliar_feature_is_named(policy):
    assert policy.unfamiliar(crowd(3)) == []
    assert policy.unfamiliar(crowd(0) | {"others": [[0, 0], [0, 9]]}) == ["others[:, 2]"]


def test_recorded_steps_are_learned_from_under_another_limit(policy):
    policy.record("logs.npz", range(60))
    data = {"dataset": "logs.npz", "total_updates": 150, "total_steps": None, "batch_size": 64}
    spaces = {"observation_space": Crowd.observation_space, "action_space": Discrete(2)}
    run = runs.train(rl.BehaviorCloning(hidden_sizes=[32], lr=3e-3), None, **data, **spaces)
    assert rl.load_policy(run / "last.ckpt").score(range(20), env=Crowd).mean_return > 7.5
    with pytest.raises(rl.UsageError, match=r"marks an entity beyond data.env.max_entities=4"):
        runs.train(
            rl.BehaviorCloning(), rl.EnvConfig(Crowd, 1, {"most": 4}, max_entities=4), **data
        )


@pytest.mark.parametrize("stack", [False, True])
def test_an_entitys_leaves_are_flat_or_one_hot_in_the_order_of_their_keys(stack):
    parts = [("z", Discrete(2, start=5)), ("a", Tuple([POINT, MultiDiscrete([2, 2])]))]
    read = observation_reader(padded(Sequence(Dict(parts), stack=stack), 3))
    entities = {"z": 6, "a": ([0.5, -1], [0, 1])}, {"z": 5, "a": ([0, 1], [1, 1])}
    stacked = {"z": [6, 5], "a": ([[0.5, -1], [0, 1]], [[0, 1], [1, 1]])}
    assert read(stacked if stack else entities).tolist() == [
        [1, 0.5, -1, 1, 0, 0, 1, 0, 1],
        [1, 0, 1, 0, 1, 0, 1, 1, 0],
        [0] * 9,
    ]


def test_statistics_count_entities_and_no_padding():
    moments, values = EntityMoments((1,)), np.array([[[1, 2], [0, 9]], [[1, 6], [0, 0]]], "f")
    moments.update(values, lambda total: total)
    assert moments(torch.from_numpy(values)).tolist() == [[[1, -1], [0, 0]], [[1, 1], [0, 0]]]


def test_entities_are_read_in_the_context_of_the_other_leaves():
    space = padded(Crowd.observation_space, 4)
    obs = nested.join([observation_reader(space)(crowd(2) | {"me": [me]}) for me in (0, 1)])
    first, second = Encoder(space)(nested.map_leaves(torch.from_numpy, obs))[:, 1:]
    assert not torch.allclose(first, second)


@pytest.mark.parametrize("name", ["rainbow", "pin", "bootstrapped_dqn", "hyper", "sac"])
def test_replay_algorithms_take_them(name):
    member = ROSTER[name]
    run = runs.train(member.make(), member.tiny(Crowd), total_steps=96)
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.value(crowd(3)) != policy.value(crowd(2))


def test_workers_and_a_resume_give_the_same_run():
    def train(run_dir, workers=0, **kwargs):
        env = rl.EnvConfig(Crowd, 2, wrappers=[Bare], workers=workers)
        return runs.train(small_dqn(), env, run_dir=run_dir, total_steps=128, **kwargs)

    train("cut", callbacks=[runs.StopAfter(5)])
    resumed = train("cut", workers=2, ckpt_path="last")
    assert runs.weight_bytes(resumed) == runs.weight_bytes(train("whole"))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_batched_simulator_gives_them_too(mode):
    env = rl.EnvConfig(lambda: SyncVectorEnv([Crowd] * 2, autoreset_mode=mode))
    run = runs.train(small_dqn(), env, total_steps=80)
    assert {episode["length"] for episode in runs.episodes(run)} == {10}


def test_a_sequence_of_sequences_is_refused():
    with pytest.raises(rl.UsageError, match="The space of an entity is Sequence"):
        padded(Sequence(Sequence(POINT)))
