"""What a user is told, and in which terms."""

import json
import os
from pathlib import Path

import pytest

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import awkward_envs as awkward, runs, tiny_envs
from tests.support.algorithms import small_dqn
from tests.support.runs import SHORT, train


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.mark.parametrize(
    ("cls", "words"),
    [
        (awkward.OldReset, ["reset(self, *, seed=None, options=None)", "seed="]),
        (awkward.NoInfo, ["info", "None"]),
    ],
)
def test_a_wrong_signature_or_result_shows_the_right_one(cls, words):
    with pytest.raises(rl.RunError) as caught:
        train(small_dqn(), cls)
    assert all(word in str(caught.value) for word in words)


def test_a_failed_step_shows_its_action():
    with pytest.raises(rl.RunError, match=r"the action [01]\b"):
        train(small_dqn(), awkward.Flaky)


def test_what_is_not_a_number_is_null_in_json(capsys):
    env = rl.EnvConfig(factory=awkward.ReportsNaN, kwargs={"limit": 3})
    run = train(small_dqn(), env, total_steps=16)
    event = strict_json((run / "events.jsonl").read_text().splitlines()[0])
    assert (event["speed"], event["x"]) == (None, None)
    assert main(["test", "--ckpt_path", str(run / "last.ckpt"), "--json"]) == 0
    assert strict_json(capsys.readouterr().out)["ratio"] is None


def test_a_seed_in_quotes_is_that_seed(capsys):
    Path("seed.yaml").write_text('seed_everything: "0"\n')
    assert main(["fit", *SHORT, "--config", "seed.yaml", "--print_config"]) == 0
    assert "seed_everything: 0\n" in capsys.readouterr().out


def test_a_class_can_stand_where_the_id_does():
    run = train(small_dqn(), rl.EnvConfig(tiny_envs.Chain), total_steps=16)
    assert runs.episodes(run)[0]["length"] == 5


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: rl.PPO(learning_rate=1e-3), "'lr'"),
        (lambda: rl.PPO(n_epochs=3), "'epochs'"),
        (lambda: rl.PPO(lr=lambda left: 1e-3 * left), r"rl\.Schedule\("),
        (lambda: rl.Trainer().run_dir, r"rl\.Trainer\(run_dir="),
        (
            lambda: [train(small_dqn(), tiny_envs.Tiny, run_dir="a", total_steps=16) for _ in "12"],
            "Add ckpt_path='last'",
        ),
    ],
)
def test_a_mistake_in_python_gets_its_fix_in_python(mistake, fix):
    with pytest.raises(rl.UsageError, match=fix) as caught:
        mistake()
    assert "--" not in str(caught.value)


def test_a_folder_that_was_given_is_known_before_fit():
    assert rl.Trainer(run_dir="a").run_dir == Path("a")


def test_the_help_shows_the_values_in_force(capsys):
    assert main(["fit", *SHORT, "--data.buffer.alpha", "0.3", "--help_settings"]) == 0
    lines = capsys.readouterr().out.splitlines()
    expected = ["model.n_step 3", "data.buffer.alpha 0.3", "data.env.kwargs {}"]
    assert {f"--{line}" for line in [*expected, "evaluation.episodes 2"]} <= set(lines)
    assert not any("object at" in line or "FACTORY" in line for line in lines)


def test_a_finished_run_says_that_its_budget_is_spent(caplog):
    assert main(["fit", *SHORT, "--data.total_steps", "32", "--run_dir", "run"]) == 0
    assert main(["fit", "--ckpt_path", "run/last.ckpt", "--model.lr", "0.1"]) == 0
    assert "reached its total" in caplog.text
    assert "raise data.total_steps" in caplog.text


@pytest.mark.slow
def test_a_pixel_run_with_no_display_is_quiet(monkeypatch):
    for name in os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR"}:
        monkeypatch.delenv(name)
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    line = ("fit", "--config", "dqn", *runs.BRIEF, "--data.env.kwargs.render_mode", "rgb_array")
    wrappers = [
        tiny_envs.wrapper("gymnasium.wrappers.AddRenderObservation"),
        tiny_envs.wrapper("gymnasium.wrappers.ResizeObservation", shape=[36, 36]),
    ]
    assert runs.run_program(*line, "--data.env.wrappers", json.dumps(wrappers)).stderr == ""
