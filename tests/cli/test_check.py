import json
import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from lightning_rl.cli.main import main
from tests.support import tiny_envs

AWKWARD, TINY = "tests.support.awkward_envs", "tests.support.tiny_envs"


class Prices(tiny_envs.Tiny):
    """Far too large, outside its space, and its time limit is a termination."""

    observation_space = spaces.Box(0, 1000, (1,))

    def observe(self):
        return np.float32([5000 + self.coin])

    def move(self, action):
        return 3000.0, self.time == 9


@pytest.fixture
def report(capsys):
    def check(config, env, status=0):
        assert main(["check", "--config", config, "--data.env", json.dumps(env)]) == status
        assert not Path("checkpoints").exists()
        return re.sub(r"\s+", " ", "".join(capsys.readouterr()))

    return check


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_sound_environment_has_nothing_to_fix(report, vectorized):
    text = report("ppo", {"id": "CartPole-v1", "vectorized": vectorized})
    expected = ("actions Discrete(2)", "reward from 1 to 1", "Masks none", "steps per second")
    expected += ("same seed gives the same", "Resume exact", "Nothing to fix.")
    assert [words for words in expected if words not in text] == []


@pytest.mark.parametrize(
    ("config", "env", "expected"),
    [
        (
            "ppo_cartpole_batched",
            {"id": f"{__name__}.Prices", "num_envs": 1, "vectorized": False},
            ["normalize_observations", "reward from 3000", "leaves its space", "as truncated"],
        ),
        ("sac", {"id": f"{AWKWARD}.Thermostat"}, ["actions from -1 to 1", "env.action_range"]),
        ("dqn", {"id": f"{AWKWARD}.MaskInMethod"}, ["50% of the actions are legal"]),
        ("dqn", {"id": f"{TINY}.Tiny"}, ["no episode ended", "wrappers.TimeLimit"]),
        ("dqn", {"id": f"{TINY}.Unseeded"}, ["not followed", "self.np_random"]),
        ("dqn", {"id": f"{AWKWARD}.Exclusive"}, ["no second copy", "evaluation.every_steps"]),
        (
            "dqn",
            {"id": "CartPole-v1", "wrappers": [f"{AWKWARD}.Ticket"]},
            ["Ticket.numbers", "state_dict"],
        ),
    ],
    ids=["scales", "bounds", "masks", "endless", "seed", "evaluation", "resume"],
)
def test_each_finding_comes_with_its_fix(report, config, env, expected):
    text = report(config, env)
    assert [words for words in expected if words not in text] == []


def test_a_failure_and_a_misfit_have_their_statuses(report):
    assert "failed at step 100" in report("dqn", {"id": f"{AWKWARD}.Flaky"}, status=1)
    assert "Box" in report("dqn", {"id": "Pendulum-v1"}, status=2)


def test_what_fit_would_refuse_at_its_start_is_refused(capsys):
    rows = {"observations": np.zeros((300, 4)), "actions": np.zeros(300, int)}
    rows |= {"next_observations": np.zeros((300, 4)), "rewards": np.ones(300)}
    np.savez("logs.npz", terminations=np.ones(300, bool), truncations=np.zeros(300, bool), **rows)
    logged = ("--data.dataset", "logs.npz")
    for config, flags, message in [
        ("dqn", ("--data.dataset", "missing.npz"), "missing.npz"),
        ("ppo", logged, "not from data.dataset"),
        ("ppo", ("--model.warm_start", "missing.ckpt"), "missing.ckpt"),
        ("ppo", ("--evaluation.env.id", "Acrobot-v1"), "evaluation.env"),
    ]:
        assert main(["check", "--config", config, "--data.env.id", "CartPole-v1", *flags]) == 2
        out, error = capsys.readouterr()
        assert (message in error, "Nothing to fix" in out) == (True, False)

    alone = ("--data.env.id", "none", "--data.observation_space", "{kind: Box, shape: [4]}")
    alone += ("--data.action_space", "{kind: Discrete, n: 2}")
    assert main(["check", "--config", "bc", *logged, *alone]) == 0
    assert re.search(r"300 logged steps.*Nothing to fix", capsys.readouterr().out, re.S)
    assert [path.name for path in Path().iterdir()] == ["logs.npz"]


@pytest.mark.parametrize(
    ("key", "wanted"),
    [
        ("compile", "true, false or auto"),
        ("normalize_rewards", "true, false or auto"),
        ("gamma", "a number"),
    ],
)
def test_an_empty_key_is_told_what_it_takes(key, wanted, capsys):
    Path("empty.yaml").write_text(f"model:\n  {key}:\n")
    assert main(["check", "--config", "dqn", "--config", "empty.yaml"]) == 2
    assert f"model.{key} is empty. Give {wanted};" in capsys.readouterr().err
