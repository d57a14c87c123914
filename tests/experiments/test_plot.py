import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.experiments.runs import Curve, Run, find_runs, grouped
from lightning_rl.experiments.statistics import across, estimate, interquartile_mean, smoothed
from lightning_rl.system.text import as_csv
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn, small_w_learning


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_the_statistics_by_hand():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == approx(3.5)
    assert interquartile_mean(np.array([0, 1, 2, 6, 99])) == approx((0.75 + 2 + 0.75 * 6) / 2.5)
    assert estimate([7.0]) == (7, 7, 7)
    assert estimate([1, 3], band="std") == (2, 1, 3)
    values = np.random.default_rng(0).normal(size=400)
    mean, low, high = estimate(values)
    assert [mean - low, high - mean] == approx([1.96 * values.std() / 20] * 2, rel=0.1)
    assert smoothed(Curve(np.arange(4), np.array([4, 2, 6, 0])), 2).y.tolist() == [4, 3, 4, 3]


def test_a_run_that_is_behind_counts_only_as_far_as_it_has_got():
    behind, ahead = Curve(np.arange(2), np.zeros(2)), Curve(np.arange(5), np.full(5, 2))
    assert across([behind, ahead], "mean", "std")[1][0].tolist() == [1, 1, 1, 2, 2]


@pytest.fixture
def folder():
    """Episodes of 4 and of 8 steps, which pay 1 a step, for two seeds each."""
    for limit, seed in [(4, 0), (4, 1), (8, 0), (8, 1)]:
        env = rl.EnvConfig(factory=tiny_envs.Tiny, kwargs={"limit": limit})
        callbacks = [rl.TrainingLog(16), rl.Evaluator(32, 1)]
        run_dir = f"runs/{limit}/{seed}"
        runs.train(
            small_dqn(), env, seed=seed, run_dir=run_dir, total_steps=64, callbacks=callbacks
        )
    return "runs"


def test_runs_are_grouped_by_what_differs_and_scored(folder, capsys):
    with Path("runs/8/1/episodes.csv").open("a") as file:
        file.write("72,1")  # As if it were being written.
    assert main(["plot", folder, "runs/4", "--out", "out/a.png"]) == 0
    assert Image.open("out/a.png").width > 500
    rows = [(x["setting"], x["quantity"], x["runs"], x["mean"]) for x in table("out/a.csv")]
    assert rows == [
        (f"env.kwargs.limit={limit}", quantity, "2", f"{limit}.0")
        for quantity in ("episode/return", "eval/return")
        for limit in (4, 8)
    ]
    assert "env.kwargs.limit=8  eval/return" in capsys.readouterr().out

    line = ("plot", folder, "--y", "length", "train/lo*", "--x", "episodes", "--statistic", "iqm")
    assert main([*line, "--out", "b.svg"]) == 0
    assert "<svg" in Path("b.svg").read_text()
    assert [(x["quantity"], x["most_episodes"]) for x in table("b.csv")] == [
        (quantity, episodes) for quantity in ("length", "train/loss") for episodes in ("16", "8")
    ]
    seconds = Run(Path("runs/4/0")).curve("eval/return", "time").x
    assert 0 < seconds[0] < seconds[1]

    for flags, message in [
        ([folder, "--out", "a.png", "--y", "eval/retrun"], "Did you mean 'eval/return'"),
        ([folder, "--out", "a.txt"], ".png"),
        ([folder, "--out", "runs/4/0/episodes.png"], "would put its table over"),
        (["out", "--out", "a.png"], "no run in out"),
        ([folder, "--out", "a.png", "--kind", "winners"], "needs a WLearning"),
    ]:
        assert main(["plot", *flags]) == 2
        assert message in capsys.readouterr().err


def test_a_label_owns_up_to_what_it_leaves_out_and_an_old_runs_missing_keys_are_defaults():
    for name in ("dqn", "rainbow"):
        assert main(["fit", "--config", name, *runs.BRIEF, "--run_dir", name]) == 0
    shutil.copytree("dqn", "dqn/old")
    config = Path("dqn/old/config.yaml")
    config.write_text(re.sub(r".*(noisy|held_out|episodes_per_round).*\n", "", config.read_text()))
    groups = grouped(find_runs(["dqn", "rainbow"]))
    assert [len(group) for group in groups.values()] == [2, 1]
    assert all(re.fullmatch(r"(dqn|rainbow): .*, \+\d+ settings", label) for label in groups)


def test_a_users_text_stays_text_in_a_table():
    assert as_csv([["=1+1", "-x", -1.5, "a,b"]]) == "'=1+1,'-x,-1.5,\"a,b\"\n"


def test_the_plots_of_several_objectives():
    pytest.importorskip("mo_gymnasium")
    run = runs.train(small_w_learning(), "deep-sea-treasure-concave-v0", total_steps=160)
    policy = rl.load_policy(run / "last.ckpt")
    assert main(["plot", str(run), "--kind", "pareto", "--out", "a.png"]) == 0
    (row,) = table("a.csv")
    assert {x: float(row[x]) for x in ("return_0", "return_1")} == policy.score([0]).objectives
    assert main(["plot", str(run), "--kind", "winners", "--out", "b.png"]) == 0
    assert sum(float(row["share_of_states"]) for row in table("b.csv")) == approx(1)


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda x, *a, **k: (saved.append(x), save(x, *a, **k)))
    return saved


def test_the_labels_of_many_runs_with_long_settings_fit(figures, capsys):
    for number in range(8):
        limit = tiny_envs.wrapper("gymnasium.wrappers.TimeLimit", max_episode_steps=4 + number)
        env = rl.EnvConfig("CartPole-v1", wrappers=["gymnasium.wrappers.FlattenObservation", limit])
        model = small_dqn(lr=rl.Schedule(1e-3, 1e-5 * (1 + number % 2), steps=10_000))
        runs.train(model, env, run_dir=f"runs/{number}", total_steps=32)
    assert main(["plot", "runs", "--y", "return", "--out", "a.png"]) == 0
    (legend,) = figures[0].legends
    box, labels = legend.get_window_extent(), {x.get_text() for x in legend.get_texts()}
    assert 0 <= box.x0 < box.x1 <= figures[0].bbox.width
    assert len(labels) == 8
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 120


def test_one_runs_band_is_the_deviation_within_its_window(figures):
    run = runs.train(small_dqn(), "CartPole-v1", total_steps=400)
    line = ("plot", str(run), "--y", "return", "--band", "std", "--smooth", "1000")
    assert main([*line, "--out", "a.png"]) == 0
    returns = np.array([row["return"] for row in runs.episodes(run)])
    x, y = figures[0].axes[0].collections[0].get_paths()[0].vertices.T
    assert np.ptp(y[x == x.max()]) == approx(2 * returns.std(), rel=0.05)
