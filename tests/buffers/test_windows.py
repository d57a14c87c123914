"""Sequences, streams in any mix, and what a buffer of one's own is given."""

import numpy as np
import pytest
import torch

import lightning_rl as rl
from lightning_rl.buffers.base import BufferNeeds
from lightning_rl.buffers.mixture import HoldingOut
from lightning_rl.buffers.reading.folding import VALID
from lightning_rl.buffers.reading.sequences import RESTART, STATE, Sequences
from lightning_rl.buffers.sampling.held_out import HeldOut, held_out_sampler
from lightning_rl.core import nested
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, small_ppo, small_sac
from tests.support.features import FEATURES, logged
from tests.support.own_buffer import OwnBuffer


def attached(buffer, **given):
    sizes = {"batch_size": 1, "warmup_steps": 0, "observation_bytes": 8, "buffers_per_machine": 1}
    needs = {"gamma": 0.5, "n_step": 1, "samplers": {"default": None}, "num_envs": 3}
    buffer.attach(BufferNeeds(**sizes | needs | given))
    buffer.begin(0, 0)
    return buffer


def counting(stream):
    """Return steps whose observation is their stream and their time, which is also the reward."""
    stream = np.asarray(stream)
    time = np.float32([np.sum(stream[:row] == x) for row, x in enumerate(stream)])
    obs, no = np.column_stack([np.float32(stream), time]), np.zeros(len(stream), bool)
    return rl.Steps(obs, stream, time, obs + np.float32([0, 1]), no, no.copy(), stream=stream)


MIXED = counting(np.random.default_rng(0).choice(3, 90, p=[0.6, 0.3, 0.1]))


@pytest.mark.parametrize("kind", [rl.PrioritizedReplayBuffer, OwnBuffer])
def test_a_transition_stays_in_its_stream_in_any_mix(kind):
    buffer = attached(kind(100), n_step=3)
    for rows in np.array_split(np.arange(90), 7):
        buffer.extend_by_stream(MIXED.take(rows), 3)
    batch = buffer.sample_many(20, 50)
    (stream, time), (later_stream, later) = batch.obs.T, batch.next_obs.T
    steps = later - time
    assert set(stream) == {0, 1, 2} and (stream == later_stream).all()
    assert set(steps) == ({1, 2, 3} if kind is OwnBuffer else {3})
    assert (batch.discount == 0.5**steps).all()
    assert (batch.reward == sum((k < steps) * 0.5**k * (time + k) for k in range(3))).all()


def test_a_stream_past_the_last_is_refused():
    with pytest.raises(rl.UsageError, match="stream needs a number below 2"):
        rl.PrioritizedReplayBuffer(100).extend(MIXED, 2)


def test_advantages_follow_each_stream_in_any_mix():
    model = small_ppo(gamma=0.5, **RAW)
    runs.train(model, rl.EnvConfig(factory=tiny_envs.Walk, num_envs=3), total_steps=3)
    steps = counting([2, 0, 0, 2, 0])
    value = np.float32([1, 2, 3, 4, 5])
    found = model.advantages(steps, value, lambda obs, _: 10 * obs[:, 1], gae_lambda=1.0)
    returns = [0 + 1 / 2 + 20 / 4, 0 + 1 / 2 + 2 / 4 + 30 / 8, 1 + 2 / 2 + 30 / 4, 1 + 10, 2 + 15]
    np.testing.assert_allclose(found + value, returns)


def test_an_own_buffer_never_shows_a_held_out_step():
    buffer = attached(HoldingOut(OwnBuffer(100)), n_step=2, held_out=HeldOut([(10, 14)], 0, 2))
    buffer.extend(MIXED, 3)
    trained, held = (buffer.sample_many(99, 4, x) for x in ("default", held_out_sampler("default")))
    assert set(held.obs[:, 1]) == {10, 11, 12, 13}
    shown = np.concatenate([trained.obs[:, 1], trained.next_obs[:, 1]])
    assert not set(shown) & {10, 11, 12, 13, 14} and shown.max() > 20


def test_trained_and_held_out_sequences_share_no_observation():
    sequences, steps = Sequences(4, burn_in=2), counting([0] * 90)
    steps.extras = sequences.logged_extras(steps.terminated, 1)
    given = {"held_out": HeldOut([(40, 45)], 0, 2, sequences), "sequences": sequences}
    buffer = attached(rl.PrioritizedReplayBuffer(100), n_step=2, **given)
    buffer.extend(steps, 1)
    trained, held = (
        buffer.sample_many(99, 2, x).obs[..., 1] for x in ("default", held_out_sampler("default"))
    )
    assert set(held[:, 2]) == {40, 42, 44} and trained.min() == 0 and trained.max() > 80
    assert not set(trained.ravel()) & set(held.ravel())


def test_a_relabelled_sequence_shows_one_goal_and_ends_on_reaching_it():
    buffer = rl.PrioritizedReplayBuffer(300, hindsight="future", hindsight_share=1)
    model = FEATURES["dqn_lstm"].make(n_step=1)
    runs.train(model, tiny_envs.Line, buffer=buffer, total_steps=200, warmup_steps=200)
    batch = buffer.sample(64)
    goal, valid = batch.obs["desired_goal"].argmax(axis=2), batch.extras[VALID]
    assert (goal == goal[:, :1]).all() and not batch.extras[STATE].any()
    is_reached = batch.obs["achieved_goal"].argmax(axis=2)[:, 3:] == goal[:, :1]
    assert (batch.reward == is_reached - 1.0)[valid].all()
    assert ((batch.discount == 0) == is_reached)[valid].all()
    assert not (valid[:, 1:] & is_reached[:, :-1]).any() and is_reached[valid].mean() > 0.3


def test_logged_sequences_are_counted_from_each_episodes_start():
    columns = logged(tiny_envs.Chain(), 50)
    buffer = rl.PrioritizedReplayBuffer(100)
    model = FEATURES["dqn_lstm"].make(n_step=1)
    runs.train(model, tiny_envs.Chain, buffer=buffer, dataset=columns, total_steps=1, batch_size=4)
    batch = buffer.sample(30)
    batch = batch.map(lambda x: x[batch.index < 50])
    time = batch.obs[:, 2].argmax(axis=1)
    assert set(time) == {0, 2, 4} and not batch.extras[STATE].any()
    assert (batch.extras[VALID].sum(axis=1) == np.minimum(5 - time, 4)).all()
    assert (batch.extras[RESTART].argmax(axis=1) == np.maximum(2 - time, 0)).all()


def test_a_buffer_filled_by_hand_takes_actions_of_several_parts():
    buffer, obs, yes = rl.PrioritizedReplayBuffer(100), np.eye(2, dtype="f"), np.ones(2, bool)
    action = {"supplier": np.array([1, 2]), "amount": np.float32([[10], [17.5]])}
    masks = dict.fromkeys(["action_mask", "next_action_mask"], np.ones((2, 4), bool))
    buffer.add(obs, action, np.ones(2), obs, yes, ~yes, **masks)
    runs.train(small_sac(), tiny_envs.Order, buffer=buffer, total_steps=80)
    assert buffer.get([0, 1]).action.tolist() == [[1, -1], [2, 0.5]]


def test_a_critics_memory_needs_no_secret_from_the_past():
    model = small_sac(memory="gru", memory_size=4, sequence_length=4, critic_keys=["secret"])
    run = runs.train(model, tiny_envs.Cockpit, total_steps=96, batch_size=4)
    policy = rl.load_policy(run / "last.ckpt")
    first, last = ({"seen": np.float32([x]), "secret": np.float32([9000 * x])} for x in (1, 0))
    policy.act({"seen": first["seen"]})
    obs = nested.map_leaves(torch.from_numpy, nested.join([nested.join([first, last])]))
    memories = policy.module.memories
    with torch.no_grad():
        seen = memories.unroll(obs, torch.zeros(1, 1, 8), torch.zeros(1, 2, dtype=torch.bool))
        value = policy.module.value(tuple(x[:, 1] for x in seen), None).numpy()
    assert policy.value(last) == pytest.approx(policy.module.in_game_units(value).item(), rel=1e-4)
    assert policy.value(last) != policy.value(last | {"secret": first["secret"]})


def test_a_loss_that_skips_updates_gives_its_errors_to_its_own_minibatches():
    class Delayed(rl.TD3):
        def losses(self):
            losses = super().losses()
            losses["actor"].sampler = "actor"
            return losses

        def actor_loss(self, batch):
            return super().actor_loss(batch)._replace(errors=batch.index.float())

    class Checking(rl.PrioritizedReplayBuffer):
        def update_priorities(self, index, errors, sampler="default"):
            given.extend(zip(index, errors, strict=True) if sampler == "actor" else ())

    given = []
    pace = {"total_steps": 96, "batch_size": 4, "updates_per_round": 3}
    run = runs.train(Delayed(hidden_sizes=[4]), "Pendulum-v1", buffer=Checking(100), **pace)
    assert runs.clock(run)["updates"] == 9 and len(given) == 5 * 4
    assert all(index == error for index, error in given)
