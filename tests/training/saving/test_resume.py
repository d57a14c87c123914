"""A run that is stopped and resumed is the same run, or says how it is not."""

import math
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs, tiny_envs
from tests.support.algorithms import RAW, ROSTER, NoisyEncoder, every_algorithm, small_dqn
from tests.support.runs import StopAfter, assert_same_run, train

# Items until each stop: in warm-up, in mid-round, at a round's end, and straight after a resume.
STOPS = (2, 7, 10, 1, 31)


def busy_run(member, run_dir, stop=None, *, env=None, trainer=None, steps=600, **settings):
    """A run with as many kinds of state as fit in one."""
    model = member.make(n_step=3, lr=rl.Schedule(1e-2, 1e-3, steps=500), **settings)
    callbacks = [rl.Evaluator(100, 2), rl.TrainingLog(70), *([StopAfter(stop)] if stop else [])]
    return train(
        model,
        env or rl.EnvConfig(member.classic, num_envs=3, kwargs={"max_episode_steps": 25}),
        **member.replay(200, beta_steps=150, updates_per_round=3),
        total_steps=steps,
        max_updates_per_item=1,
        run_dir=run_dir,
        ckpt_path="last",
        callbacks=callbacks,
        trainer=trainer,
    )


def assert_resumes_exactly(member, caplog, **settings):
    # They all share one loop, so DQN and PPO take every stop, and the others two.
    stops, steps = (STOPS, 600) if member in (ROSTER["dqn"], ROSTER["ppo"]) else ((9, 10), 300)
    run = partial(busy_run, member, steps=steps, **settings)
    for stop in stops:
        assert runs.clock(run("stopped", stop))["steps"] < steps
    assert_same_run(run("straight"), run("stopped"))
    assert "not exact" not in caplog.text


@pytest.mark.slow
@every_algorithm
@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": NoisyEncoder, "normalize_observations": True},
        {"trainer": {"precision": "bf16-mixed"}},
    ],
    ids=["float32", "bf16"],
)
def test_a_run_stopped_several_times_is_the_same_run(member, settings, caplog):
    assert_resumes_exactly(member, caplog, **settings)


@runs.traced
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_so_is_a_compiled_one(name, caplog):
    assert_resumes_exactly(ROSTER[name], caplog, compile=True)


def test_so_is_one_with_workers_and_a_wrapper_that_remembers(caplog):
    env = rl.EnvConfig("CartPole-v1", 3, wrappers=["gymnasium.wrappers.NormalizeReward"])
    straight = busy_run(ROSTER["dqn"], "straight", env=env)
    for stop, env.workers in [(20, 2), (20, 0), (None, 1)]:
        busy_run(ROSTER["dqn"], "stopped", stop, env=env)
    assert_same_run(straight, "stopped")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_so_is_one_whose_environment_draws_from_the_global_generators(workers):
    env = rl.EnvConfig(factory=tiny_envs.Untidy, num_envs=2, kwargs={"limit": 7}, workers=workers)
    busy_run(ROSTER["dqn"], "stopped", 20, env=env)
    assert_same_run(*(busy_run(ROSTER["dqn"], name, env=env) for name in ("straight", "stopped")))


def test_a_resume_that_fails_leaves_the_records_alone():
    busy_run(ROSTER["dqn"], "run", 20)
    run = busy_run(ROSTER["dqn"], "run", 20)
    before = runs.episodes(run)
    (
        run / runs.checkpoint(run, "previous.ckpt")["rank_state"]["folder"] / "rank0.replay"
    ).write_text("")
    assert main(["fit", "--ckpt_path", "run/previous.ckpt"]) == 2
    assert runs.episodes(run) == before


def test_a_limit_of_lightnings_own_does_not_block_a_resume_in_silence():
    run = train(small_dqn(), "CartPole-v1", trainer={"max_steps": 8})
    with pytest.raises(rl.UsageError, match=r"trainer\.max_steps=8"):
        train(small_dqn(), "CartPole-v1", trainer={"max_steps": 8}, ckpt_path=run / "last.ckpt")
    steps = [0]
    for _ in range(2):
        train(
            small_dqn(compile=False),
            "CartPole-v1",
            total_steps=10**6,
            trainer={"max_time": {"seconds": 0.2}},
            run_dir="timed",
            ckpt_path="last",
        )
        steps.append(runs.clock("timed")["steps"])
    assert steps[0] < steps[1] < steps[2]


def test_records_written_after_the_checkpoint_are_not_doubled():
    busy_run(ROSTER["dqn"], "stopped", 21)
    shutil.copytree("stopped", "earlier")
    busy_run(ROSTER["dqn"], "stopped", 40)
    shutil.copy("earlier/last.ckpt", "stopped")  # As if it had been killed before that save.
    assert_same_run(busy_run(ROSTER["dqn"], "straight"), busy_run(ROSTER["dqn"], "stopped"))


def test_resuming_a_finished_run_changes_nothing():
    run = busy_run(ROSTER["dqn"], "run")
    shutil.copytree(run, "copy")
    assert_same_run(busy_run(ROSTER["dqn"], "run"), "copy")
    assert (run / "previous.ckpt").exists() == Path("copy/previous.ckpt").exists()


def test_an_environment_that_cannot_be_restored_is_truncated_and_named_once(caplog):
    env = rl.EnvConfig(factory=tiny_envs.Unseeded, num_envs=2, kwargs={"limit": 50})
    run = train(small_dqn(n_step=3, gamma=0.5), env, total_steps=80)
    buffer = rl.PrioritizedReplayBuffer(100_000)
    train(
        small_dqn(n_step=3, gamma=0.5),
        env,
        total_steps=192,
        ckpt_path=run / "last.ckpt",
        buffer=buffer,
    )
    assert caplog.text.count("not exact") == 1
    assert [row["length"] for row in runs.episodes(run)] == [40, 40, 50, 50]
    assert buffer.get([74, 76, 78]).discount.tolist() == [0.125, 0.25, 0.5]


@pytest.mark.parametrize("lost", ["state", "replay", "never_saved"])
def test_without_its_replay_a_run_refills_and_makes_no_burst(lost, caplog):
    saver = rl.Checkpointer(save_replay=lost != "never_saved")
    data = {"max_updates_per_item": 4, "buffer": rl.PrioritizedReplayBuffer(1000, beta=0.4)}
    run = train(small_dqn(), "CartPole-v1", callbacks=[StopAfter(30), saver], **data)
    before = runs.clock(run)
    assert before["updates_owed"]
    if lost == "state":
        shutil.rmtree(run / "state")
    for path in run.glob("state/*/*.replay"):
        path.unlink()
    train(small_dqn(), "CartPole-v1", ckpt_path=run / "last.ckpt", total_steps=before["steps"] + 96)
    assert "no replay" in caplog.text
    assert runs.curves(run)["buffer/beta"][-1][1] == pytest.approx(
        0.4 + 0.6e-4 * runs.clock(run)["updates"]
    )
    assert runs.clock(run)["updates"] == before["updates"] + 3 * 8  # After 64, 80 and 96 steps.


@pytest.mark.parametrize("stop", [30, 11, 9])
def test_a_resume_with_longer_rounds_runs_past_lightnings_epoch_to_the_end(stop):
    run = train(small_dqn(), "CartPole-v1", callbacks=[StopAfter(stop)])
    before = runs.clock(run)
    train(small_dqn(), "CartPole-v1", steps_per_round=80, ckpt_path=run / "last.ckpt")
    rounds = math.ceil((800 - before["steps"]) / 80)
    after = runs.clock(run)
    assert (after["steps"], after["updates"]) == (
        before["steps"] + 80 * rounds,
        before["updates"] + 8 * rounds,
    )


def test_changed_settings_take_effect():
    first = small_dqn(n_step=1, average_updates=None, **RAW)
    run = train(
        first, "CartPole-v1", total_steps=160, buffer=rl.PrioritizedReplayBuffer(100_000, beta=0)
    )
    before = runs.weight_bytes(run)
    model = small_dqn(lr=0, gamma=0.5, optimizer_kwargs={"eps": 0.5}, target_sync_steps=10**6)
    buffer = rl.PrioritizedReplayBuffer(100_000, beta=1)
    train(
        model,
        "CartPole-v1",
        total_steps=320,
        updates_per_round=1,
        buffer=buffer,
        ckpt_path=run / "last.ckpt",
    )
    assert runs.weight_bytes(run) == before
    assert runs.checkpoint(run)["optimizer_states"][0]["param_groups"][0]["eps"] == 0.5
    assert (buffer.current_beta(), buffer[0].discount, model.clock.updates) == (1, 0.5, 56 + 10)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (
            lambda: small_dqn(hidden_sizes=[8]),
            {},
            r"model.hidden_sizes was \[32, 32\] and is now \[8\]",
        ),
        (lambda: small_dqn(n_step=2), {}, "model.n_step"),
        (lambda: small_dqn(optimizer="sgd"), {}, "model.optimizer"),
        (ROSTER["expected_sarsa"].make, {}, "model.class_path"),
        (small_dqn, {"total_steps": 8}, "data.total_steps=8, but the run is already at step 32"),
        (small_dqn, {"env": "Acrobot-v1"}, "data.env.id"),
        (small_dqn, {"env": rl.EnvConfig("CartPole-v1", num_envs=2)}, "data.env.num_envs"),
        (small_dqn, {"buffer": rl.PrioritizedReplayBuffer(500)}, "data.buffer.capacity"),
        (small_dqn, {"buffer": rl.PrioritizedReplayBuffer(100_000, 0)}, "data.buffer.alpha"),
    ],
)
def test_a_change_that_cannot_take_effect_is_refused_by_name(model, data, message):
    run = train(small_dqn(), "CartPole-v1", total_steps=32)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(rl.UsageError, match=message):
        train(model(), **({"env": "CartPole-v1"} | data), ckpt_path=run / "last.ckpt")
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_a_run_can_go_on_in_another_folder():
    first = train(small_dqn(), "CartPole-v1", total_steps=160)
    second = train(
        small_dqn(), "CartPole-v1", total_steps=320, ckpt_path=first / "last.ckpt", run_dir="fork"
    )
    straight = train(small_dqn(), "CartPole-v1", total_steps=320)
    assert runs.clock(first)["steps"] == 160
    assert (runs.weight_bytes(second), runs.episodes(second)) == (
        runs.weight_bytes(straight),
        runs.episodes(straight),
    )


def test_a_warm_start_takes_the_weights_and_nothing_else():
    model = small_dqn(normalize_observations=False, normalize_rewards=False)
    source = train(model, "CartPole-v1", total_steps=160, callbacks=[rl.Evaluator(160, 1)])
    best = str(source / "best.ckpt")
    run = train(
        small_dqn(warm_start=best, target_sync_steps=99), "CartPole-v1", total_steps=32, seed=1
    )
    assert (runs.weight_bytes(run), runs.clock(run)["updates"]) == (runs.weight_bytes(source), 0)
    with pytest.raises(rl.UsageError, match=r"warm_start.* does not fit"):
        train(small_dqn(warm_start=best, hidden_sizes=[4]), "CartPole-v1")
    with pytest.raises(rl.UsageError, match=r"no training state.*warm_start"):
        train(small_dqn(), "CartPole-v1", ckpt_path=best)


def test_a_newer_format_is_refused():
    saved = runs.checkpoint(train(small_dqn(), "CartPole-v1", total_steps=16))
    saved["lightning_rl"]["format_version"] += 1
    torch.save(saved, "newer.ckpt")
    with pytest.raises(rl.UsageError, match="format version 5, which is newer"):
        rl.load_policy("newer.ckpt")


def test_many_copies_resume_exactly_from_their_columns(caplog):
    env = rl.EnvConfig(factory=tiny_envs.Walk, num_envs=20, kwargs={"keys": "fixed"})
    for stop in (3, 11):
        busy_run(ROSTER["dqn"], "stopped", stop, env=env)
    assert_same_run(*(busy_run(ROSTER["dqn"], name, env=env) for name in ("straight", "stopped")))
    assert "not exact" not in caplog.text
