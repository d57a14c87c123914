import json
import statistics
import sys
from pathlib import Path

import pytest

import lightning_rl as rl
from lightning_rl.cli.configs import shipped_configs
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.runs import SHORT, run_program


@pytest.mark.slow
def test_a_normal_run_prints_plain_lines_and_no_warning():
    program = (*runs.FRESH, "-m", "lightning_rl")
    result = run_program("fit", *SHORT, "--run_dir", "my runs/été", program=program)
    assert result.stderr == ""
    assert not set(result.stdout) & set("\x1b\r")
    assert "640/640 steps  return" in result.stdout
    assert "lightning-rl test --ckpt_path 'my runs/été/last.ckpt'" in result.stdout
    names = {path.name.split(".tfevents")[0] for path in Path("my runs/été").iterdir()}
    assert names >= {"config.yaml", "last.ckpt", "best.ckpt", "episodes.csv", "events.out"}


def test_a_terminal_gets_a_bar_in_environment_steps(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert main(["fit", *SHORT]) == 0
    output = capsys.readouterr().out
    assert "━" in output
    assert "640/640 steps" in output


@pytest.mark.parametrize(
    "arguments", [["--help"], ["fit", "--help"], ["test", "--help"], ["configs"]]
)
def test_help_and_configs_need_no_torch(arguments):
    result = run_program(
        *arguments, program=(sys.executable, "-X", "importtime", "-m", "lightning_rl")
    )
    assert "torch" not in result.stderr
    assert result.stdout


def test_configs_lists_each_with_its_summary(capsys):
    assert main(["configs"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == list(shipped_configs())
    assert all(len(line.split()) > 5 and "#" not in line for line in lines)


def test_every_setting_is_explained(capsys):
    assert main(["fit", "--config", "dqn", "--help_settings"]) == 0
    text = capsys.readouterr().out
    assert all(f"--model.{name}" in text for name in rl.DQN().settings)
    assert all(f"--data.buffer.{name}" in text for name in rl.PrioritizedReplayBuffer(1).settings())


def test_the_test_command_plays_what_the_policy_does(capsys):
    assert main(["fit", *SHORT, "--run_dir", "run"]) == 0
    capsys.readouterr()
    assert (
        main(["test", "--ckpt_path", "run/best.ckpt", "--episodes", "3", "--seed", "5", "--json"])
        == 0
    )
    report, policy, lengths = (
        json.loads(capsys.readouterr().out),
        rl.load_policy("run/best.ckpt"),
        [],
    )
    env = policy.make_env()
    for seed in (5, 6, 7):
        (observation, _), done, length = env.reset(seed=seed), False, 0
        while not done:
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            done, length = terminated or truncated, length + 1
        lengths.append(length)
    assert report["returns"] == report["lengths"] == lengths
    assert [report["mean_return"], report["std_return"]] == pytest.approx(
        [statistics.mean(lengths), statistics.pstdev(lengths)]
    )

    assert main(["test", "--ckpt_path", "run/last.ckpt", "--max_episode_steps", "3"]) == 0
    assert "10 were cut off" in capsys.readouterr().out
    assert (
        main(["test", "--ckpt_path", "run"])
        == main(["test", "--ckpt_path", "run/config.yaml"])
        == 2
    )
    assert "Did you mean run/best.ckpt" in capsys.readouterr().err


def test_a_runs_config_repeats_it_and_another_seed_does_not():
    from_python = runs.train(small_dqn(n_step=2), "CartPole-v1", seed=3, total_steps=320)
    config = str(from_python / "config.yaml")
    assert main(["fit", "--config", config, "--run_dir", "again"]) == 0
    runs.assert_same_run(from_python, "again")
    assert main(["fit", "--config", config, "--run_dir", "other", "--seed_everything", "4"]) == 0
    assert runs.episodes("other") != runs.episodes("again")


def test_one_line_starts_a_run_or_continues_it_and_says_which(capsys):
    line = ["fit", *SHORT, "--run_dir", "run", "--ckpt_path", "last"]
    assert main(line) == 0
    assert "Starting a new run" in capsys.readouterr().out
    assert main([*line, "--data.total_steps", "700"]) == 0
    assert "Resuming" in capsys.readouterr().out
    assert main(line[:-2]) == 2
    assert "already holds a run" in capsys.readouterr().err


def test_a_resume_takes_the_saved_config_and_each_change_or_refuses_it(capsys):
    assert main(["fit", *SHORT, "--run_dir", "run"]) == 0
    resume = ["fit", "--ckpt_path", "run/last.ckpt", "--data.total_steps", "1e3"]
    for flag, value in [
        ("seed_everything", "1"),
        ("model.dueling", "false"),
        ("data.env.kwargs.sutton_barto_reward", "true"),
    ]:
        assert main([*resume, f"--{flag}", value]) == 2
        assert f"{flag} was" in capsys.readouterr().err
    assert main([*resume, "--model.lr", "5e-4"]) == 0
    assert runs.curves("run")["train/lr"][-1] == (1024, pytest.approx(5e-4))
    assert "total_steps: 1000\n" in Path("run/config.yaml").read_text()


def test_a_failure_during_the_run_exits_with_1(capsys):
    env = "{id: tests.support.tiny_envs.Faulty, kwargs: {fault: reward}}"
    assert main(["fit", *SHORT, "--data.env", env]) == 1
    assert (
        capsys.readouterr().err
        == "Error: Environment 0 failed at step 500: reward is not finite: it holds NaN.\n"
    )
