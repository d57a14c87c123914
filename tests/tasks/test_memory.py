"""Tasks where the agent must remember."""

import json
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from PIL import Image
from pytest import approx

import lightning_rl as rl
from lightning_rl.buffers.reading.folding import VALID
from lightning_rl.buffers.reading.sequences import EPISODE_START, RESTART, STATE
from lightning_rl.cli.main import main
from lightning_rl.training.update.unrolling import Unrolled
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, small_hyper, small_w_learning
from tests.support.batched import synced
from tests.support.features import FEATURES, over

remembering = over({name: FEATURES[name] for name in ("ppo_gru", "pqn_lstm", "dqn_lstm")})
CUES, BLANK, ASKED = np.eye(3, dtype=np.float32)[:2], np.zeros(3, "f"), np.float32([0, 0, 1])


class Plane(tiny_envs.Objectives):
    observation_space = tiny_envs.TwoLoops.observation_space
    observe = tiny_envs.TwoLoops.observe


def first_batch(feature, env, **data):
    """Return the untrained model, and the first minibatch that it is given."""
    batches = []

    class Keep(rl.Listener):
        def on_train_batch_start(self, trainer, module, item, _):
            batches.extend(item.batches.values())

    runs.train(
        model := feature.make(lr=0, n_step=1, **RAW),
        env,
        total_steps=64,
        callbacks=[Keep()],
        **data,
    )
    return model, batches[0]


def unrolled(model, batch):
    return Unrolled(model.memories, batch, lambda steps: steps)


@pytest.mark.slow
@remembering
def test_a_cue_is_kept_in_scoring_serving_recording_and_onnx(feature):
    policy = runs.learned_policy(feature, tiny_envs.Cue, total_steps=960, lr=2e-2)
    assert policy.score(range(20)).mean_return == policy.record("a.npz", range(9)).mean_return == 1
    for coin in (0, 1):
        policy.reset()
        policy.act(CUES[coin]), policy.act(BLANK)
        assert policy.value(ASKED) == policy.value(ASKED) == approx(1, abs=0.25)
        assert policy.act(ASKED) == coin
    with pytest.raises(rl.UsageError, match="reset"):
        policy.act_batch(CUES)
    policy.reset()
    for cues in (CUES, CUES[::-1]):
        policy.act_batch(cues, episode_starts=[True, True]), policy.act_batch([BLANK] * 2)
        assert list(policy.act_batch([ASKED] * 2)) == list(cues.argmax(axis=1))

    onnxruntime = pytest.importorskip("onnxruntime")
    policy.export("a.onnx")
    session, state = onnxruntime.InferenceSession("a.onnx"), np.zeros((2, policy.module.state_size))
    for obs in (CUES, np.stack([BLANK] * 2), np.stack([ASKED] * 2)):
        inputs = {"observation": obs, "state": np.float32(state)}
        action, state = session.run(["action", "next_state"], inputs)
    assert list(action) == [0, 1]
    inputs["state"][0, 0] = np.nan
    assert session.run(["unfamiliar"], inputs)[0].all(axis=1).tolist() == [True, False]


@torch.no_grad()
def seen_at_the_limit(model):
    """Return what the memory makes of each loop's last observation [2, F], four steps in."""
    state = torch.zeros(2, model.state_size)
    for obs in (torch.eye(2), *torch.zeros(4, 2, 2)):
        (seen, *_), state = model.remember(obs, state)
    assert not torch.allclose(*seen, atol=1e-4)
    return seen


@over({name: FEATURES[name] for name in ("ppo_gru", "pqn_lstm")})
def test_a_rollouts_time_limit_bootstraps_with_the_memory_from_before_the_reset(
    feature, monkeypatch
):
    rollouts, assess = [], (kind := type(feature.make())).assess
    monkeypatch.setattr(kind, "assess", lambda *x: rollouts.append(x[1]) or assess(*x))
    model, _ = first_batch(feature, feature.tiny(tiny_envs.FirstGlance, 2, limit=4))
    steps = rollouts[-1]
    loop = (steps.reward.ravel() == 0)[steps.truncated].astype(int)
    assert len(loop) >= 4
    expected = seen_at_the_limit(model).numpy()[loop]
    np.testing.assert_allclose(steps.next_obs[0][steps.truncated], expected, atol=1e-6)


def test_a_replayed_time_limit_bootstraps_with_the_memory_from_before_the_reset():
    feature = FEATURES["dqn_lstm"]
    model, batch = first_batch(feature, feature.tiny(tiny_envs.FirstGlance, 2, limit=4))
    steps, valid = unrolled(model, batch).batch, batch.extras[VALID]
    last = torch.arange(len(valid)) * valid.shape[1] + valid.sum(dim=1) - 1
    expected = seen_at_the_limit(model)[(steps.reward[last] == 0).long()]
    for seen in steps.next_obs:  # By the online network, and by its target.
        torch.testing.assert_close(seen[last], expected)
    assert (steps.discount[last] > 0).all()


@pytest.mark.parametrize(
    "env",
    [
        rl.EnvConfig(factory=tiny_envs.Walk, num_envs=2),
        rl.EnvConfig(
            factory=synced, num_envs=2, kwargs={"cls": tiny_envs.Walk, "mode": "NextStep"}
        ),
    ],
    ids=["copies", "idle_rows"],
)
@pytest.mark.parametrize("normalize", [False, True])
def test_every_ratio_is_one_before_the_first_step(env, normalize):
    feature = FEATURES["ppo_gru"]
    model = feature.make(lr=0, normalize_observations=normalize, clip_range=1e-4)
    run = runs.train(model, env, total_steps=200, batch_size=8, callbacks=[rl.TrainingLog(16)])
    assert {value for _, value in runs.curves(run)["train/clip_fraction"]} == {0}


def test_no_state_crosses_an_episodes_start():
    model, batch = first_batch(FEATURES["ppo_gru"], tiny_envs.Cue)
    starts = batch.extras[EPISODE_START]
    assert not batch.extras[STATE][starts].any() and batch.extras[STATE][~starts].all()
    fresh, _ = model.remember(batch.obs[starts], torch.zeros(int(starts.sum()), model.state_size))
    torch.testing.assert_close(unrolled(model, batch).batch.obs[0][starts], fresh[0])


def test_padding_reaches_no_mean_and_no_priority():
    model, batch = first_batch(FEATURES["dqn_lstm"], tiny_envs.Cue)
    valid, burn_in = batch.extras[VALID], model.burn_in
    before = batch.extras[RESTART].cumsum(dim=1) == 0
    after = torch.arange(batch.obs.shape[1]) > burn_in + valid.sum(dim=1, keepdim=True)
    assert before.any() and after.any() and not valid.all()
    spoilt = replace(
        batch,
        obs=batch.obs.masked_fill((before | after)[..., None], 9),
        reward=batch.reward.masked_fill(~valid, 99),
    )
    results = []
    for runs_of_steps in (unrolled(model, batch), unrolled(model, spoilt)):
        loss = model.losses()["q"].function(runs_of_steps.batch)
        results.append((loss.value, runs_of_steps.priorities(loss.errors), loss.metrics))
    torch.testing.assert_close(*results)
    assert results[0][1].shape == batch.weight.shape


class DrawnCue(tiny_envs.Cue):
    paid: ClassVar = []

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def move(self, action):
        reward, terminated = super().move(action)
        self.paid.append(reward)
        return reward, terminated

    def render(self):
        return tiny_envs.picture(self.coin)


@pytest.mark.slow
def test_the_commands_carry_the_memory(capsys):
    """Without one, half of the episodes would pay nothing."""
    line = ("fit", "--config=ppo", "--model.memory=gru", f"--data.env.id={__name__}.DrawnCue")
    line += ("--model.memory_size=8", "--model.sequence_length=4", "--model.lr=0.02")
    line += ("--data.total_steps=960", "--data.steps_per_round=64", "--data.batch_size=32")
    assert main([*line, "--model.epochs=4", "--run_dir=run"]) == 0
    capsys.readouterr()
    played = ("--ckpt_path=run/last.ckpt", "--episodes=16")
    assert main(["test", *played, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [1] * 16
    DrawnCue.paid.clear()
    assert main(["play", *played, "--video=a.gif"]) == 0
    assert sum(DrawnCue.paid) == 16


def test_a_rollout_that_is_not_whole_sequences_is_refused():
    with pytest.raises(rl.UsageError, match="sequence_length"):
        runs.train(rl.PPO(memory="gru", sequence_length=5), "CartPole-v1")


def test_an_export_carries_an_actors_memory_without_the_critics_keys():
    model = FEATURES["tqc"].make(memory="lstm", sequence_length=4, critic_keys=["secret"])
    run = runs.train(model, tiny_envs.Cockpit, total_steps=80, batch_size=4)
    (policy := rl.load_policy(run / "last.ckpt")).export("a.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("a.onnx")
    state, sticks = np.zeros((1, model.state_size), np.float32), []
    for seen in np.float32([[1], [0], [0]]):
        inputs = {"seen": seen[None], "state": state}
        stick, state = session.run(["action.stick", "next_state"], inputs)
        np.testing.assert_allclose(stick[0], policy.act({"seen": seen})["stick"], atol=1e-5)
        sticks.append(stick)
    assert not np.allclose(*sticks[1:])


@pytest.mark.parametrize(
    ("make", "env", "kind"),
    [(small_hyper, "deep_sea/0", "uncertainty"), (small_w_learning, Plane, "winners")],
)
def test_a_plot_over_all_states_goes_through_the_memory(make, env, kind):
    run = runs.train(make(memory="gru", sequence_length=2), env, total_steps=80, batch_size=4)
    assert main(["plot", str(run), "--kind", kind, "--out", "a.png"]) == 0
    assert len(Image.open("a.png").getcolors(2**24)) > 10
