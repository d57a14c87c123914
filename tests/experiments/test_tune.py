import csv
import signal
import time
from pathlib import Path

import psutil
import pytest
import yaml
from PIL import Image

from lightning_rl.cli.main import main
from tests.support import runs
from tests.support.runs import SHORT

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


def test_a_trial_that_lags_is_pruned_and_one_that_leads_is_not():
    from lightning_rl.experiments.search import Reporter, open_study
    from tests.support.algorithms import small_dqn
    from tests.tasks.test_held_out_data import Market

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
