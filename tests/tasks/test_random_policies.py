"""Tasks whose best policy is random, and `evaluation.deterministic`."""

import json
from functools import partial

import numpy as np
import pytest
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.envs.playing import Score
from lightning_rl.envs.records import Episode
from lightning_rl.training.reporting.scoring.draws import draws_if_better
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn, small_ppo, small_sac
from tests.support.features import logged, small_cloning

SEEN = np.ones(1, np.float32)


class Corridor(tiny_envs.Tiny):
    """Sutton and Barto's example 13.1. Going right with chance 0.59 is best, and earns -11.7."""

    def __init__(self):
        super().__init__(limit=100)

    def move(self, action):
        place = self.place if self.time else 0
        self.place = max(0, place + (1 if (action == 1) != (place == 1) else -1))
        return -1.0, self.place == 3


class Keeper(tiny_envs.Tiny):
    """Ten penalties. The keeper dives to where the last one went, so the same shot never scores."""

    def __init__(self):
        super().__init__(limit=10, continuous=True)

    def move(self, action):
        dive, self.last = self.last if self.time else action[0], action[0]
        return float(abs(action[0] - dive) > 0.3), False


def trained(model, env, *, seed=0, total_steps=512, ckpt_path=None, run_dir=None, **evaluation):
    evaluator = rl.Evaluator(**{"every_steps": 256} | evaluation)
    settings = {"total_steps": total_steps, "steps_per_round": 128, "callbacks": [evaluator]}
    return runs.train(model, env, seed=seed, ckpt_path=ckpt_path, run_dir=run_dir, **settings)


def in_onnx(policy, obs, rows=4000):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    policy.export("a.onnx")
    session = onnxruntime.InferenceSession("a.onnx")
    first, second = (session.run(None, {"observation": np.tile(obs, (rows, 1))})[0] for _ in "ab")
    assert not np.array_equal(first, second)
    return first


def score_of(capsys, *arguments):
    capsys.readouterr()
    assert main(["test", "--json", "--ckpt_path", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)["mean_return"]


@pytest.mark.parametrize("seed", range(3))
def test_the_short_corridor_is_scored_by_its_draws(seed):
    run = trained(rl.PPO(), Corridor, seed=seed)
    for name in ("last.ckpt", "best.ckpt"):
        assert rl.load_policy(run / name).score(range(200)).mean_return == approx(-12, abs=2.5)
    assert runs.curves(run)["eval/return"][-1][1] > -30


def test_every_way_of_playing_draws_and_takes_the_choice(capsys):
    policy = rl.load_policy(path := trained(rl.PPO(), Corridor) / "last.ckpt")
    right = policy.probabilities(SEEN)[1]
    policy.reset(seed=0)
    assert np.mean([policy.act(SEEN) for _ in range(400)]) == approx(right, abs=0.1)
    assert policy.act_batch([SEEN] * 4000).mean() == approx(right, abs=0.04)
    assert in_onnx(policy, SEEN).mean() == approx(right, abs=0.04)
    assert policy.act_batch([SEEN] * 99, deterministic=True).std() == 0

    score = policy.score(range(10))
    assert policy.record("a.npz", range(10)) == score
    assert policy.score([7]).returns == score.returns[7:8]
    assert policy.score(range(2), deterministic=True).mean_return == -100
    for through_trainer in ([], ["--trainer.accelerator", "cpu"]):
        assert score_of(capsys, path, *through_trainer) == score.mean_return
        assert (
            score_of(capsys, path, *through_trainer, "--evaluation.deterministic", "true") == -100
        )


def test_a_film_shows_the_episode_that_is_scored():
    class Drawn(Corridor):
        def __init__(self, render_mode=None):
            super().__init__()

        def render(self):
            return np.zeros((8, 8, 3), np.uint8)

    policy = rl.load_policy(trained(rl.PPO(), Corridor) / "last.ckpt")
    camera = policy.camera(overlay=False, env=Drawn)
    assert len(list(camera.film(3))) == 1 - policy.score([3]).mean_return
    camera.close()


@pytest.mark.parametrize("make", [small_ppo, small_sac])
def test_continuous_actions_are_drawn_against_an_opponent_who_adapts(make):
    policy = rl.load_policy(trained(make(), Keeper, total_steps=256) / "last.ckpt")
    assert policy.score(range(20), deterministic=True).mean_return == 0
    assert policy.score(range(20)).mean_return > 4
    ours, theirs = policy.act_batch([SEEN] * 4000), in_onnx(policy, SEEN)
    assert (theirs.mean(), theirs.std()) == approx((ours.mean(), ours.std()), abs=0.08)


def test_a_clone_of_a_random_controller_draws():
    data = {"dataset": logged(Corridor(), 500), "total_updates": 64, "total_steps": None}
    run = runs.train(small_cloning(), Corridor, callbacks=[rl.Evaluator()], **data)
    assert rl.load_policy(run / "last.ckpt").score(range(100)).mean_return > -16


@pytest.mark.parametrize(("env", "choice"), [(Corridor, True), ("CartPole-v1", False)])
def test_the_setting_overrules_the_scores(env, choice):
    run = trained(rl.PPO(), env, total_steps=128, deterministic=choice, episodes=2)
    assert rl.load_policy(run / "last.ckpt").score([0]).deterministic is choice


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_an_early_policy_of_an_ordinary_task_stays_greedy(env, seed):
    run = trained(rl.PPO(), env, seed=seed, total_steps=128)
    assert rl.load_policy(run / "last.ckpt").deterministic


def test_exploration_that_has_yet_to_end_is_not_served():
    for steps, is_greedy in ((10_000, True), (100, False)):
        model = small_dqn(epsilon=rl.Schedule(1, 0.8, steps=steps))
        run = trained(model, Corridor, total_steps=128)
        assert rl.load_policy(run / "last.ckpt").deterministic is is_greedy


class Mended(Corridor):
    """Later in the run, any action leads on."""

    is_mended = False

    def move(self, action):
        return (-1.0, self.time == 2) if self.is_mended else super().move(action)


def test_each_checkpoint_is_judged_for_itself(monkeypatch):
    train = partial(trained, env=Mended, run_dir="run", ckpt_path="last")
    assert not rl.load_policy(train(rl.PPO(), total_steps=256) / "last.ckpt").deterministic
    monkeypatch.setattr(Mended, "is_mended", True)
    assert rl.load_policy(train(rl.PPO()) / "last.ckpt").deterministic


def test_a_resume_is_exact():
    train = partial(trained, env=Corridor, run_dir="run", ckpt_path="last")
    train(rl.PPO(), total_steps=256)
    resumed, whole = train(rl.PPO()), trained(rl.PPO(), Corridor)
    assert runs.weight_bytes(resumed) == runs.weight_bytes(whole)
    assert runs.curves(resumed)["eval/return"] == runs.curves(whole)["eval/return"]


def share_that_draws(greedy, drawn, length, trials=300):
    """Return how often draws are chosen, and the mean of the further episodes that it takes."""
    rng, played = np.random.default_rng(0), []

    def score(seeds, deterministic):
        played.extend(seeds)
        rule = greedy if deterministic else drawn
        return Score([Episode(rule(rng), length) for _ in seeds], deterministic)

    first = range(10)
    chosen = [
        draws_if_better(score, first, score(first, True), drew_before=False) for _ in range(trials)
    ]
    return np.mean([not x.deterministic for x in chosen]), len(played) / trials - 10


def test_luck_does_not_choose_draws():
    def noise(rng):
        return rng.normal()

    assert share_that_draws(noise, noise, 200)[0] == 0
    assert share_that_draws(noise, lambda rng: 4 + noise(rng), 200)[0] > 0.98
    assert share_that_draws(lambda _: -12, lambda rng: -11 + noise(rng), 200)[0] < 0.01
    assert share_that_draws(lambda _: 500, lambda _: 500, 500) == (0, 1)


def test_nor_does_a_gamble_whose_loss_is_rare():
    def gamble(rng):
        return -300 if rng.random() < 0.01 else 1

    assert share_that_draws(lambda _: 0, gamble, 1, trials=100)[0] == 0
