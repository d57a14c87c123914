"""Batched simulators give the values, records, checks and resumes that single environments do."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import batched, runs, tiny_envs
from tests.support.algorithms import ROSTER, every_algorithm, small_dqn, small_ppo
from tests.support.batched import MODES, Loops, SavedLoops, Spoilt, synced
from tests.support.own_buffer import OwnBuffer
from tests.support.runs import StopAfter, assert_same_run, learned_policy, train
from tests.support.tiny_envs import one_hot, wrapper

every_mode = pytest.mark.parametrize("mode", MODES)


def batch_of(factory, num_envs=4, wrappers=(), **kwargs):
    return rl.EnvConfig(factory=factory, num_envs=num_envs, kwargs=kwargs, wrappers=list(wrappers))


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_n_step_dqn_and_ppo_reach_the_true_values(name, mode):
    policy = learned_policy(ROSTER[name], batch_of(Loops, mode=mode), n_step=3, total_steps=3200)
    assert [policy.value(one_hot(state, 3)) for state in range(3)] == approx([10, 0, 2], abs=0.15)


@every_algorithm
def test_an_idle_row_is_not_stored_counted_or_normalised(member):
    class Count(rl.Listener):
        steps = rows = 0

        def on_steps(self, trainer, steps):
            self.steps, self.rows = self.steps + steps.valid.sum(), self.rows + len(steps.valid)

    model, count = member.make(normalize_observations=True), Count()
    run = train(
        model, member.tiny(Loops, 4), total_steps=240, callbacks=[count, rl.Diagnostics(50)]
    )
    buffer, steps = model.trainer.datamodule.buffer, runs.clock(run)["steps"]
    assert count.rows > count.steps == steps >= 240
    assert max(np.max(buffer[i].reward) for i in range(len(buffer))) < batched.IDLE_REWARD
    assert len(buffer) < 16 if member.on_policy else len(buffer) == steps
    assert steps in {x.item() for name, x in model.named_buffers() if name.endswith(".count")}
    rows = runs.episodes(run)
    assert {row["return"] / row["length"] for row in rows} == {0, 1, 2}
    assert 0 <= steps - sum(row["length"] for row in rows) <= 1 + 2 + 3 + 4
    if not member.on_policy:  # Rounds of 16 steps have 8 updates, and the first three are warm-up.
        assert runs.clock(run)["updates"] == 8 * (steps // 16 - 3)


def test_a_rollout_of_idle_rows_alone_is_passed_over():
    env = batch_of(synced, cls=tiny_envs.Guess, mode="NextStep")
    model = small_ppo(epochs=1, normalize_rewards=True, normalize_observations=True)
    run = train(model, env, total_steps=20, warmup_steps=0, steps_per_round=4)
    assert (runs.clock(run)["steps"], runs.clock(run)["updates"]) == (20, 5)


@every_mode
@pytest.mark.parametrize("keys", [None, "fixed"])
def test_windows_of_a_reused_array_end_at_the_true_last_observation(mode, keys):
    env = batch_of(synced, cls=tiny_envs.Walk, mode=mode, reuse=True, keys=keys)
    buffer = rl.PrioritizedReplayBuffer(500)
    train(small_dqn(n_step=3, gamma=0.5), env, buffer=buffer, total_steps=112, warmup_steps=200)
    stored = buffer.get(np.arange(112))
    obs, next_obs = (x["a"] if keys else x for x in (stored.obs, stored.next_obs))
    obs, next_obs = (x.reshape(4, 7, 4, 2) for x in (obs, next_obs))  # Episode, step, environment.
    discounts = stored.discount.reshape(4, 7, 4).T
    assert (discounts == np.c_[[0.125] * 5 + [0.25, 0.5]]).all()
    np.testing.assert_equal(next_obs[:, :4], obs[:, 3:])
    assert not np.isin(next_obs[:, 4:], obs).any()  # It is not the next episode's first.


@every_mode
def test_masks_hold_in_acting_and_in_what_is_stored(mode):
    class Cut(tiny_envs.MaskTrap):
        def __init__(self):
            super().__init__()
            self.limit = 1  # So the mask that rules 2 out comes only with a last observation.

    buffer = rl.PrioritizedReplayBuffer(500)
    for cls in (tiny_envs.MaskTrap, Cut):
        train(small_dqn(), batch_of(synced, cls=cls, mode=mode), buffer=buffer, total_steps=96)
        stored = buffer.get(np.arange(len(buffer)))
        np.testing.assert_equal(stored.next_action_mask[:, 2], stored.discount == 0)
    assert stored.action_mask.all()


def test_a_mask_for_each_branch_is_obeyed():
    env = batch_of(synced, cls=tiny_envs.Buttons, mode="SameStep")
    assert max(row["return"] for row in runs.episodes(train(small_ppo(), env, total_steps=96))) == 1


class Reporting(tiny_envs.Lives):
    def info(self):
        reports = {"reward_components": {"pay": 7.0}, "episode_metrics": {"time": self.time}}
        return super().info() | reports | ({"events": [{"at": 4}]} if self.time == 4 else {})


@every_mode
def test_what_info_reports_counts_as_for_copies(mode):
    def records(env):
        buffer = rl.PrioritizedReplayBuffer(500)
        run = train(small_dqn(), env, buffer=buffer, total_steps=48)
        stored = buffer.get(np.arange(48))
        files = [(run / name).read_text() for name in ("episodes.csv", "events.jsonl")]
        return files, stored.reward.tolist(), stored.discount.tolist()

    copies = records(rl.EnvConfig(factory=Reporting, num_envs=4))
    assert copies[0][0].splitlines()[:2] == [
        "step,return,length,reward_pay,time",
        "16,28.0,4,28.0,4.0",
    ]
    assert records(batch_of(synced, cls=Reporting, mode=mode)) == copies


def test_a_vector_reward_is_kept_apart_or_weighed():
    env = batch_of(Loops, wrappers=[batched.TwoRewards])
    model = ROSTER["w_learning"].make()
    assert all(
        x["return_1"] == x["length"] for x in runs.episodes(train(model, env, total_steps=160))
    )
    assert model.objectives == 2
    env.reward_weights, buffer = [0, 3], rl.PrioritizedReplayBuffer(500)
    train(small_dqn(), env, buffer=buffer, total_steps=32)
    assert set(buffer.stored_rewards()) == {3}


@every_mode
def test_a_simulator_in_tensors_gives_the_same_run(mode):
    clip = [wrapper("gymnasium.wrappers.vector.ClipReward", max_reward=1.5)]
    arrays, tensors = (
        train(small_dqn(), batch_of(factory, wrappers=clip, mode=mode), total_steps=160)
        for factory in (Loops, batched.tensor_loops)
    )
    assert_same_run(arrays, tensors)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[0].put(7, np.nan), "Environment 2 failed at .*: observation is not finite"),
        (lambda x: x[1].put(3, np.inf), "Environment 3 failed at .*: reward is not finite"),
        (lambda x: x.__setitem__(0, x[0][:, :2]), r"has shape \(2,\), but its space has \(3,\)"),
        (lambda x: x.__setitem__(0, x[0][:2]), r"has shape \(2, 3\), but its space has \(4, 3\)"),
        (lambda x: x.__setitem__(1, 1.0), r"reward has shape \(\), for 4 environments"),
        (lambda x: x.__setitem__(2, False), r"terminated has shape \(\)"),
        (lambda x: x[4].update(action_mask=np.ones((4, 2))), "must come with every reset and step"),
        (lambda x: x[4].clear(), r"must come with info\['final_obs'\]"),
        (lambda x: x.pop(), "step must return"),
        (lambda x: 1 / 0, "The environment failed at step 9: its step raised ZeroDivisionError"),
    ],
)
def test_what_would_be_learned_wrongly_is_an_error(spoil, message):
    env = batch_of(lambda num_envs: Spoilt(Loops(num_envs, "SameStep"), spoil))
    with pytest.raises(rl.RunError, match=message):
        train(small_dqn(), env)


def test_a_simulator_that_names_no_mode_is_told_of_the_default_and_held_to_it(caplog):
    def unnamed(num_envs):
        (env := Loops(num_envs, "SameStep")).metadata = {}
        return env

    with pytest.raises(rl.RunError, match=r"Set its metadata\['autoreset_mode'\]"):
        train(small_dqn(), batch_of(unnamed))
    assert "has no metadata['autoreset_mode']" in caplog.text


def cartpoles(**settings):
    return rl.EnvConfig(**{"id": "CartPole-v1", "num_envs": 4, "vectorized": True} | settings)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (cartpoles(wrappers=[rl.FrameStack]), "wrappers.0: FrameStack wraps a single environment"),
        (
            cartpoles(wrappers=[gym.wrappers.ClipReward]),
            r"Use gymnasium.wrappers.vector.ClipReward",
        ),
        (cartpoles(wrappers=[gym.wrappers.vector.NormalizeObservation]), "normalize_observations"),
        (cartpoles(vectorized=False, wrappers=[batched.TwoRewards]), "wraps a batched simulator"),
        (rl.EnvConfig(factory=lambda: Loops(4), workers=2), "gave 4 rows for a share of 2"),
        (cartpoles(kwargs={"num_envs": 2}), "Remove data.env.kwargs.num_envs"),
        (cartpoles(id="Acrobot-v1"), "has no batched simulator"),
        (cartpoles(id=None, factory=lambda num_envs: tiny_envs.Tiny()), "must give a .*VectorEnv"),
        (rl.EnvConfig(factory=lambda: Loops(3), num_envs=4), "num_envs=4, but .* a batch of 3"),
    ],
)
def test_a_misfit_is_refused_by_name(env, message):
    with pytest.raises(rl.UsageError, match=message):
        train(small_dqn(), env)


def test_a_buffer_that_would_learn_from_idle_rows_is_given_none():
    train(small_dqn(), batch_of(Loops), buffer=(buffer := OwnBuffer(200)), total_steps=100)
    assert len(buffer) >= 100 and set(buffer.kept.stored_rewards()) == {0, 1, 2}


@pytest.mark.parametrize("how", ["sync", "async", "vector_entry_point"])
def test_a_factory_needs_no_flag_and_its_size_is_taken(how):
    def make():
        return gym.wrappers.vector.DictInfoToList(gym.make_vec("CartPole-v1", 3, how))

    run = train(small_dqn(), make, total_steps=200, callbacks=[rl.Evaluator(200, 5)])
    assert runs.checkpoint(run)["lightning_rl"]["env"]["num_envs"] == 3
    assert runs.curves(run)["eval/length"][-1][1] > 7


def test_evaluation_takes_each_rows_first_episode_however_long():
    def limited(num_envs):
        envs = [lambda row=row: tiny_envs.Tiny(limit=2 + 10 * row) for row in range(num_envs)]
        return gym.vector.SyncVectorEnv(envs)

    evaluator = rl.Evaluator(16, episodes=5, max_episode_steps=20)
    curves = runs.curves(
        train(small_dqn(), batch_of(limited, 3), total_steps=16, callbacks=[evaluator])
    )
    assert curves["eval/return"][0][1] == approx((2 + 12 + 20 + 2 + 12) / 5)
    assert curves["eval/unfinished"][0][1] == 1


def resumed(member, env, run_dir, stops=()):
    for stop in (*stops, 10**6):
        callbacks = [StopAfter(stop), rl.Evaluator(100, 2), rl.TrainingLog(70)]
        settings = {"total_steps": 300, "max_updates_per_item": 3, "callbacks": callbacks}
        replay = member.replay(100)
        train(member.make(n_step=3), env, run_dir=run_dir, ckpt_path="last", **settings | replay)
    return run_dir


@pytest.mark.parametrize(
    ("name", "env"),
    [
        *(("dqn", batch_of(SavedLoops, mode=mode)) for mode in MODES),
        ("ppo", cartpoles(wrappers=[gym.wrappers.vector.RecordEpisodeStatistics])),
        ("pin", cartpoles()),
        ("w_learning", batch_of(SavedLoops, wrappers=[batched.TwoRewards])),
        ("ppo_box", batch_of(SavedLoops, continuous=True)),
    ],
)
def test_a_simulator_with_state_or_an_adapter_resumes_exactly(name, env, caplog):
    member = ROSTER[name]
    assert_same_run(resumed(member, env, "straight"), resumed(member, env, "stopped", (2, 7, 1, 9)))
    assert "not exact" not in caplog.text


def test_any_other_says_that_it_does_not_and_loses_no_step(caplog):
    run = resumed(ROSTER["dqn"], batch_of(Loops), "run", [9])
    assert caplog.text.count("not exact: an environment's episode was closed") == 1
    assert "has no state_dict" in caplog.text
    assert 0 <= runs.clock(run)["steps"] - sum(x["length"] for x in runs.episodes(run)) <= 10


def use_every_command(capsys, *line, allow=()):
    """Train, resume, test twice and play. Return the score."""
    assert main(["fit", *line, "--run_dir", "run"]) == 0
    more = str(2 * runs.clock("run")["steps"])
    checkpoint = ("--ckpt_path", "run/last.ckpt", *allow)
    assert main(["fit", *checkpoint, "--data.total_steps", more]) == 0
    brief = (*checkpoint, "--max_episode_steps", "30")
    assert main(["play", *brief, "--video", "play.gif"]) == 0
    assert Path("play.gif").stat().st_size > 1000
    capsys.readouterr()
    for _ in range(2):
        assert main(["test", *brief, "--episodes", "3", "--json"]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    return json.loads(first)


def test_gymnasiums_make_vec_works_from_the_command_line(capsys):
    env = ("--data.env", "{id: gymnasium.make_vec, vectorized: true, num_envs: 2}")
    kwargs = ("--data.env.kwargs", "{id: Acrobot-v1, vectorization_mode: sync}")
    line = (*runs.SHORT, *runs.BRIEF, *env, *kwargs)
    score = use_every_command(capsys, *line, allow=("--allow_import", "gymnasium"))
    assert score["returns"] == [-30] * 3


@pytest.mark.slow
def test_ales_batched_games_keep_their_own_scores(capsys):
    pytest.importorskip("ale_py")
    small = ("--model.hidden_sizes", "[8]", "--data.buffer.capacity", "1000")
    line = ("--config", "rainbow_atari_batched", *runs.BRIEF, *small, "--data.env.num_envs", "2")
    assert use_every_command(capsys, *line)["lengths"] == [30] * 3
    kwargs = {"episodic_life": True, "autoreset_mode": "SameStep"}
    env, buffer = (
        rl.EnvConfig("ALE/Asterix-v5", 2, kwargs, vectorized=True),
        rl.PrioritizedReplayBuffer(2000),
    )
    run = train(
        small_dqn(epsilon=1, n_step=1, longest_hold=1),
        env,
        buffer=buffer,
        total_steps=900,
        warmup_steps=2000,
    )
    returns = [row["return"] for row in runs.episodes(run)]
    assert max(returns) >= 50 and not any(x % 50 for x in returns)
    stored = buffer.get(np.arange(len(buffer)))
    assert stored.reward.max() == 1
    assert (stored.discount == 0).sum() >= 3 * len(returns)  # A game has three lives.


@pytest.mark.slow
def test_envpool_follows_the_seed(capsys):
    pytest.importorskip("envpool")
    env = ("--data.env", "{id: envpool/CartPole-v1, vectorized: true, num_envs: 4}")
    use_every_command(capsys, *runs.SHORT, *env)

    def first_observation(seed):
        buffer, config = rl.PrioritizedReplayBuffer(200), cartpoles(id="envpool/CartPole-v1")
        train(small_dqn(), config, total_steps=16, seed=seed, buffer=buffer)
        return buffer[0].obs.tolist()

    assert first_observation(0) == first_observation(0) != first_observation(1)
