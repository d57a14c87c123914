"""The loop from Python, under our Trainer and under Lightning's own."""

import itertools
import warnings
from pathlib import Path

import gymnasium as gym
import pytest
import pytorch_lightning as pl
from pytorch_lightning.callbacks import (
    EarlyStopping,
    ModelCheckpoint,
    RichProgressBar,
    TQDMProgressBar,
)
from pytorch_lightning.strategies import DDPStrategy
from torch.testing import assert_close

import lightning_rl as rl
from lightning_rl.training import compatibility, stopwatch
from lightning_rl.training.collecting import lockstep
from tests.support import runs, tiny_envs
from tests.support.algorithms import every_algorithm, small_dqn
from tests.support.runs import train


def test_the_readmes_program_trains_with_no_warning_and_says_what_to_do_next(capsys):
    with warnings.catch_warnings(record=True) as caught:
        data = rl.RLDataModule(env=rl.EnvConfig(id="CartPole-v1"), total_steps=1500)
        rl.Trainer().fit(rl.DQN(), datamodule=data)
    (run,) = Path("checkpoints").iterdir()
    output = capsys.readouterr()
    assert (caught, output.err) == ([], "")
    assert f"lightning-rl test --ckpt_path {run}/last.ckpt" in output.out
    assert f"tensorboard --logdir {run}" in output.out

    policy = rl.load_policy(run / "last.ckpt")
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    assert env.action_space.contains(policy.act(observation))
    assert isinstance(policy.value(observation), float)


def test_tensorboard_has_every_curve_against_environment_steps():
    callbacks = [rl.TrainingLog(every_steps=160), rl.Evaluator(320, episodes=1)]
    run = train(
        small_dqn(lr=rl.Schedule(1e-3, 0, steps=640)),
        "CartPole-v1",
        total_steps=640,
        callbacks=callbacks,
    )
    curves = runs.curves(run)
    tags = ["loss", "q", "td_error", "epsilon", "lr"]
    for tag in (
        *(f"train/{tag}" for tag in tags),
        "episode/length",
        "buffer/beta",
        "memory/resident_gb",
        "speed/steps_per_second",
    ):
        assert [step for step, _ in curves[tag]] == [160, 320, 480, 640], tag
    assert [step for step, _ in curves["eval/return"]] == [320, 640]
    assert [size for _, size in curves["buffer/size"]] == [160, 320, 480, 640]
    assert [lr for _, lr in curves["train/lr"]] == pytest.approx([7.5e-4, 5e-4, 2.5e-4, 0])
    returns = [row["return"] for row in runs.episodes(run) if 160 < row["step"] <= 320]
    assert curves["episode/return"][1] == (320, pytest.approx(sum(returns) / len(returns)))


def test_the_time_curves_add_up_to_the_runs_time_and_blame_the_slow_part(monkeypatch):
    class SlowToStep(gym.Wrapper):
        def step(self, action):
            now[0] += 1.0
            return super().step(action)

    class Slow(rl.DQN):
        def act(self, *arguments):
            now[0] += 2.0
            return super().act(*arguments)

        def prepare(self, *arguments):
            now[0] += 100.0
            return super().prepare(*arguments)

    now, ticks = [0.0], itertools.count(step=1e-6)
    for module in (stopwatch, lockstep):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0] + next(ticks))
    callbacks = [rl.TrainingLog(160), rl.Evaluator(160, 1, 5), rl.Checkpointer(160)]
    env = rl.EnvConfig("CartPole-v1", wrappers=[SlowToStep])
    curves = runs.curves(train(Slow(), env, total_steps=320, callbacks=callbacks))
    seconds = {tag[5:]: points[-1][1] for tag, points in curves.items() if tag.startswith("time/")}
    slow = {"environment": 160, "acting": 320, "updating": 1000, "evaluating": 5}
    quick = dict.fromkeys(["storing", "sampling", "saving", "other"], 0)
    assert seconds == pytest.approx(slow | quick, abs=0.01)
    assert min(seconds.values()) > 0
    assert curves["speed/steps_per_second"][-1][1] == pytest.approx(160 / 1485, rel=1e-4)


@pytest.mark.parametrize(
    ("num_envs", "steps", "idle_rounds"), [(1, 304, 3), (3, 306, 3), (40, 320, 2)]
)
def test_any_number_of_environments_gets_8_updates_for_16_steps(num_envs, steps, idle_rounds):
    env = rl.EnvConfig("CartPole-v1", num_envs=num_envs)
    clock = runs.clock(train(small_dqn(n_step=1), env, total_steps=300, max_updates_per_item=5))
    assert (clock["steps"], clock["updates"]) == (steps, (steps // 16 - idle_rounds) * 8)


def test_best_holds_the_best_evaluation_and_stands_alone(tmp_path):
    run = train(small_dqn(), "CartPole-v1", total_steps=1600, callbacks=[rl.Evaluator(160, 2)])
    step, score = max(runs.curves(run)["eval/return"], key=lambda point: point[::-1])
    assert (
        runs.clock(run, "best.ckpt")["steps"],
        runs.checkpoint(run, "best.ckpt")["lightning_rl"]["eval_return"],
    ) == (step, score)
    alone = (run / "best.ckpt").rename(tmp_path / "alone.ckpt")
    seeds = rl.RLDataModule("CartPole-v1").episode_seeds("evaluation", 2)
    assert rl.load_policy(alone).score(seeds).mean_return == score
    assert_close(
        rl.DQN.load_from_checkpoint(alone).state_dict(), rl.load_policy(alone).module.state_dict()
    )


def stock_trainer(**kwargs):
    pl.seed_everything(0, verbose=False)
    return pl.Trainer(accelerator="cpu", max_epochs=-1, enable_progress_bar=False, **kwargs)


def short_data(env, total_steps=320, **given):
    pace = {"warmup_steps": 64, "steps_per_round": 16, "batch_size": 32, "test_episodes": 2}
    return rl.RLDataModule(env, total_steps=total_steps, **pace, **given)


@pytest.mark.slow
@every_algorithm
def test_a_stock_trainer_fits_validates_and_tests_like_ours(member):
    data = short_data(member.classic, updates_per_round=None if member.on_policy else 8)
    model, trainer = member.make(), stock_trainer()
    model.default_num_envs = 1
    trainer.fit(model, datamodule=data)
    ours = train(member.make(), member.classic, total_steps=320)
    assert_close(model.state_dict(), runs.checkpoint(ours)["state_dict"], rtol=0, atol=0)
    assert trainer.global_step == model.clock.updates > 0
    assert "episode/return" in runs.curves(trainer.log_dir)

    expected = (
        rl.load_policy(trainer.checkpoint_callback.best_model_path).score(range(2)).mean_return
    )
    for tester in (trainer, rl.Trainer(accelerator="cpu")):
        (result,) = tester.test(
            member.make(), datamodule=data, ckpt_path=ours / "last.ckpt", verbose=False
        )
        assert result["test/return"] == pytest.approx(expected)
        assert tester.validate(model, datamodule=data, verbose=False)[0]["validation/length"] > 0


@pytest.mark.parametrize("bar", [RichProgressBar, TQDMProgressBar])
def test_a_stock_trainer_needs_no_settings_and_its_own_bars_work(bar):
    model, trainer = rl.DQN(), pl.Trainer(callbacks=[bar()])
    trainer.fit(model, datamodule=rl.RLDataModule("CartPole-v1", total_steps=1280))
    assert (model.clock.steps, trainer.current_epoch) == (1280, 1)
    assert 40 <= trainer.num_training_batches <= 42


def test_a_stock_trainers_checkpoints_resume_exactly():
    straight, saver = small_dqn(), ModelCheckpoint("saves", every_n_train_steps=64, save_top_k=-1)
    stock_trainer(callbacks=[saver]).fit(straight, datamodule=short_data("CartPole-v1"))
    shorter = stock_trainer()
    shorter.fit(small_dqn(), datamodule=short_data("CartPole-v1", 160))
    shorter.save_checkpoint("saves/after_fit.ckpt")
    paths = list(Path("saves").iterdir())
    assert len(paths) == 3
    for path in paths:
        resumed = small_dqn()
        stock_trainer().fit(resumed, datamodule=short_data("CartPole-v1"), ckpt_path=path)
        assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_lightnings_own_ways_to_stop_leave_a_checkpoint():
    assert runs.clock(train(small_dqn(), "CartPole-v1", trainer={"max_steps": 16}))["updates"] == 16


def test_early_stopping_watches_the_evaluations_and_test_finds_the_best():
    stopper = EarlyStopping("eval/return", mode="max", stopping_threshold=1)
    run = train(small_dqn(), "CartPole-v1", callbacks=[stopper, rl.Evaluator(96, 1)])
    assert runs.clock(run)["steps"] == 96
    tester, data = rl.Trainer(run_dir=run, accelerator="cpu"), short_data("CartPole-v1")
    (result,) = tester.test(small_dqn(), datamodule=data, ckpt_path="best", verbose=False)
    assert result["test/return"] == rl.load_policy(run / "best.ckpt").score(range(2)).mean_return


def test_a_datamodule_used_twice_gives_two_separate_runs():
    data, models = short_data("CartPole-v1"), [small_dqn(), small_dqn()]
    for model in models:
        stock_trainer().fit(model, datamodule=data)
    assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_a_vector_reward_is_weighed_for_learning_and_reported_apart():
    env = rl.EnvConfig(factory=tiny_envs.Objectives, reward_weights=[0.5, 1])
    run = train(small_dqn(lr=5e-3), env, callbacks=[rl.Evaluator(800, 1)])
    rows = {(row["return"], row["return_0"], row["return_1"]) for row in runs.episodes(run)}
    assert rows == {(1.5, 3, 0), (2, 0, 2)}
    assert rl.load_policy(run / "best.ckpt").value([1]) == pytest.approx(2, abs=0.05)
    assert [runs.curves(run)[f"eval/return{tag}"][-1][1] for tag in ("", "_0", "_1")] == [2, 0, 2]


def test_the_games_own_return_is_reported_while_another_is_learned():
    run = train(small_dqn(gamma=0.9, lr=5e-3), tiny_envs.Lives)
    assert {(row["return"], row["length"]) for row in runs.episodes(run)} == {(28, 4)}
    policy = rl.load_policy(run / "last.ckpt")
    assert [policy.value([1, 0]), policy.value([0, 1])] == pytest.approx([1.9, 1], abs=0.05)


def test_an_endless_episode_cannot_hang_an_evaluation():
    run = train(small_dqn(), tiny_envs.Tiny, total_steps=16, callbacks=[rl.Evaluator(16, 1)])
    assert [runs.curves(run)[f"eval/{tag}"][0][1] for tag in ("length", "unfinished")] == [
        27_000,
        1,
    ]


def test_a_strategy_that_lets_ranks_drift_is_refused():
    class LocalSteps(DDPStrategy):
        pass

    for strategy in (LocalSteps(), DDPStrategy(model_averaging_period=4)):
        with pytest.raises(rl.UsageError, match="drift apart"):
            compatibility.check_trainer(
                rl.Trainer(accelerator="cpu", strategy=strategy), compiled=False
            )


def test_training_without_an_environment_is_refused():
    with pytest.raises(rl.UsageError, match="datamodule="):
        rl.Trainer().fit(rl.DQN())
