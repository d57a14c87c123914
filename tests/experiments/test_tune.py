import csv
import math
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from PIL import Image

from benchmarks.motor import logs_of
from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.runs import SHORT
from tests.tasks.test_held_out_data import Market

pytest.importorskip("optuna")
LINE = ("tune", *SHORT, "--data.env.id", "tests.tasks.test_held_out_data.Market")
LINE += ("--data.total_steps", "320", "--evaluation.every_steps", "100", "--run_dir", "search")
# The return is the prize, once the policy has learned.
SPACE = ("--space", "data.env.kwargs.prize=uniform(1,2)", "model.hidden_sizes=choice([4],[8,8])")


def table(name):
    with Path("search", name).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_search_that_is_killed_and_then_shared_finishes_its_trials(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(runs.ROOT))
    line = (*LINE, *SPACE, "--trials", "3", "--finalists", "1", "--seeds", "1", "--jobs", "1")
    first = runs.start(*line)
    while not Path("search/trials/1/fit.log").exists() and first.poll() is None:
        time.sleep(0.05)
    children = psutil.Process(first.pid).children()
    first.send_signal(signal.SIGKILL)
    runs.finish(first)
    psutil.wait_procs(children, timeout=60)

    other = runs.start(*line)
    assert main(list(line)) == runs.finish(other).returncode == 0
    trials, (finalist,) = table("trials.csv"), table("finalists.csv")
    assert [(x["trial"], x["state"]) for x in trials] == [(x, "complete") for x in "012"]
    prize = float(max(trials, key=lambda x: float(x["score"]))["data.env.kwargs.prize"])
    assert float(finalist["fresh seeds"]) == pytest.approx(prize)
    best = yaml.safe_load(Path("search/best.yaml").read_text())
    assert (best["data"]["env"]["kwargs"], "callbacks" in best["trainer"]) == (
        {"prize": prize},
        False,
    )
    assert Image.open("search/importance.png").width > 500
    assert main(["fit", "--config", "search/best.yaml"]) == 0
    assert main([*line, "--model.gamma", "0.5"]) == 2
    assert "gamma was 0.99" in capsys.readouterr().err


class Fragile(Market):
    """Misbehaves in its 250th step, as the file `fault` says, if its prize is above 1."""

    def __init__(self, prize=1):
        super().__init__(prize=prize)
        self.calls, self.is_fragile = 0, prize > 1

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass

    def step(self, action):
        self.calls += 1
        observation, reward, *rest = super().step(action)
        if self.calls == 250 and self.is_fragile and Path("fault").exists():
            if (fault := Path("fault").read_text()) == "raise":
                raise OSError("no licence")
            if fault == "nan":
                return observation, math.nan, *rest
            Path("fault").unlink()
            signal.raise_signal(signal.Signals[fault])
        return observation, reward, *rest


def tune_fragile(fault, space="choice(2)", trials=1):
    os.environ["PYTHONPATH"] = str(runs.ROOT)
    Path("fault").write_text(fault) if fault else Path("fault").unlink()
    line = [*LINE, "--data.env.id", f"{__name__}.Fragile", "--checkpoint.every_steps", "100"]
    line += ["--space", f"data.env.kwargs.prize={space}", "--trials", str(trials)]
    status = main([*line, "--finalists", "1", "--seeds", "1", "--jobs", "1"])
    return status, [trial["state"] for trial in table("trials.csv")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_trial_that_is_killed_is_continued(name):
    assert tune_fragile(name) == (0, ["complete"])
    assert not Path("fault").exists()
    assert runs.clock("search/trials/0")["steps"] == 320


@pytest.mark.slow
def test_a_failed_trial_says_why_and_is_continued_once_that_is_mended(capsys):
    assert tune_fragile("raise", "log(2,3)") == (1, ["fail"])
    assert "no licence" in capsys.readouterr().err
    assert tune_fragile("", "log(2,3)") == (0, ["complete"])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "status"), [("raise", 1), ("nan", 0)])
def test_a_search_with_a_failure_is_incomplete_unless_that_is_divergence(fault, status):
    found, states = tune_fragile(fault, "uniform(0,2)", trials=2)
    assert (found, sorted(states)) == (status, ["complete", "fail"])
    assert yaml.safe_load(Path("search/best.yaml").read_text())["data"]["env"]["kwargs"] == {
        "prize": float(table("trials.csv")[states.index("complete")]["data.env.kwargs.prize"])
    }


@pytest.mark.slow
def test_a_search_with_no_environment_goes_by_estimates(capsys):
    np.savez("logs.npz", **logs_of(0.5, 0.5, 200, 0))
    line = ["tune", "--config=iql", "--data.dataset=logs.npz", "--data.total_updates=192"]
    line += ["--data.observation_space={kind: Box, shape: [2]}", "--model.hidden_sizes=[32]"]
    line += ["--data.action_space={kind: Discrete, n: 2}", "--model.target_tau=0.2"]
    line += ["--trials=1", "--finalists=1", "--seeds=1", "--jobs=1", "--run_dir=search"]
    assert main([*line, "--space", "model.lr=log(9e-3,1e-2)"]) == 0
    # Always fast pays 3 at each of ten steps, which discounted is 28.69.
    assert "with a mean return of 28.6" in capsys.readouterr().out


def test_a_trial_that_lags_is_pruned_and_one_that_leads_is_not():
    from lightning_rl.experiments.search import Reporter, open_study
    from tests.support.algorithms import small_dqn

    study, steps = open_study(Path()), []
    for number, prize in enumerate([5, 5, 5, 5, 1, 9]):
        trial = study.ask()
        env = runs.rl.EnvConfig(Market, kwargs={"prize": prize})
        callbacks = [runs.rl.Evaluator(80, 1), Reporter(".", number)]
        run = runs.train(small_dqn(lr=0.05), env, total_steps=320, callbacks=callbacks)
        study.tell(trial, prize)
        steps.append(runs.clock(run)["steps"])
    assert steps[3:] == [320, 160, 320]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("model.lr=1e-3", "KEY=log(a,b)"),
        ("model.lr=log(0,1)", "above 0"),
        ("model.lr=uniform(2,1)", "low below high"),
        ("model.n_step=int(1,2.5)", "whole number"),
        ("model.n_step=uniform(1,5)", "Use int(a,b)"),
        ("data.batch_size=log(16,256)", "Use int(a,b)"),
        ("model.lr=choice()", "each value once"),
        ("model.gamma=uniform(0.9,1.1)", "model.gamma=1.1"),
        ("model.learning_rate=log(1e-5,1e-2)", "model.lr"),
        ("seed_everything=int(1,5)", "seed_everything"),
    ],
)
def test_a_wrong_space_is_refused_before_any_trial(space, message, capsys):
    assert main([*LINE, "--trials", "2", "--space", space]) == 2
    assert message in capsys.readouterr().err
    assert not Path("search").exists()
