import json
import pickle
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.functional import fronts
from tests.support import runs

FRONT = [[0, 10], [3, 3], [10, 0]]


class Market(gym.Env):
    """Two purchases, of which the middle one twice is the concave point (3, 3).

    The last action is a lottery that now and then pays (20, 20), and on average loses. An
    episode that mixes its purchases forfeits them.
    """

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(4)
    reward_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, unit=(1, 1), offset=0):
        self.unit, self.offset = np.array(unit), offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first = None
        return 0, {}

    def step(self, action):
        lottery = 20 if self.np_random.random() < 0.1 else -5
        reward, is_last = np.array([*FRONT, [2 * lottery] * 2][action]) / 2, self.first is not None
        if is_last and action != self.first:
            reward = np.full(2, -6)
        self.first = action
        return 1 + action, (reward + self.offset) * self.unit, is_last, False, {}


def trained(*callbacks, kwargs=None, run_dir=None, steps=3000, **model):
    model = rl.Pareto(aims=12, epsilon=0.5, **model)
    env = rl.EnvConfig(Market, 4, kwargs or {})
    pace = {"total_steps": steps, "steps_per_round": 32, "batch_size": 64}
    return runs.train(model, env, run_dir=run_dir, callbacks=callbacks, **pace)


def episode(act):
    env, total, ended = Market(), 0, False
    obs, _ = env.reset(seed=0)
    while not ended:
        obs, reward, ended, *_ = env.step(act(obs))
        total += reward
    return total.tolist()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(
        rl.Evaluator(1500), run_dir=tmp_path_factory.mktemp("run"), reference_point=[-1, -1]
    )


def test_it_reaches_the_concave_point_and_leaves_the_lottery(run):
    policy = rl.load_policy(run / "last.ckpt")
    assert policy.front().tolist() == FRONT
    for target, row in [*zip(FRONT, FRONT, strict=True), ([2, 2], [3, 3]), ([99, 0], [10, 0])]:
        policy.reset(target=target)
        assert episode(pickle.loads(pickle.dumps(policy)).act) == episode(policy.act) == row
    policy.reset()
    assert sum(episode(policy.act)) == 10
    assert policy.value(0).sum() == approx(5 + 0.99 * 5, abs=0.1)


def test_its_evaluation_is_the_hypervolume_and_a_picture(run):
    assert runs.curves(run)["eval/hypervolume"][-1][1] == 11 + 3 * 4 + 7
    assert runs.checkpoint(run, "best.ckpt")["lightning_rl"]["eval_return"] == 30
    assert "eval/front" in runs.pictures(run)


def test_the_commands_take_a_target_and_draw_the_front(run, capsys):
    assert main(["test", f"--ckpt_path={run}/last.ckpt", "--target", "3", "3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return_0"] == 3
    assert main(["plot", str(run), "--kind=pareto", "--out=a.png"]) == 0
    assert np.loadtxt("a.csv", delimiter=",", skiprows=1, usecols=(-2, -1)).tolist() == FRONT


@pytest.mark.slow
def test_an_export_takes_the_target(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    rl.load_policy(run / "last.ckpt").export("a.onnx")
    session = onnxruntime.InferenceSession("a.onnx")
    inputs = {"target": np.float32(FRONT), "state": np.zeros((3, 1), "f")}
    for obs in ([0, 0, 0], [1, 2, 3]):
        action, inputs["state"], _ = session.run(None, inputs | {"observation": np.array(obs)})
        assert action.tolist() == [0, 1, 2]
    assert json.loads(session.get_modelmeta().custom_metadata_map["front"]) == FRONT


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "offset"), [(0, 2), (5, 500)], ids=["network", "table"])
def test_units_and_offsets_do_not_matter_and_no_evaluation_is_needed(rows, offset):
    unit = np.array([1e-3, 1e4])
    task = {"unit": unit.tolist(), "offset": offset}
    run = trained(kwargs=task, most_table_rows=rows, hidden_sizes=[32])
    assert rl.load_policy(run / "last.ckpt").front() / unit - 2 * offset == approx(
        np.array(FRONT), abs=0.01
    )


@pytest.mark.parametrize("target", [[1], [1, 2, 3], [1, np.nan], "far"])
def test_a_target_needs_a_number_for_each_objective(run, target):
    with pytest.raises(rl.UsageError, match="each of the 2 objectives"):
        rl.load_policy(run / "last.ckpt").reset(target=target)


def test_what_cannot_work_is_refused():
    with pytest.raises(rl.UsageError, match="has no front"):
        rl.load_policy(runs.ROOT / "checkpoints/pretrained/ppo_cartpole.ckpt").reset(target=[1])
    with pytest.raises(rl.UsageError, match="n_step"):
        rl.Pareto(n_step=3)
    with pytest.raises(rl.UsageError, match="each of the environment's 2"):
        trained(reference_point=[0])


@pytest.mark.parametrize("objectives", [1, 2, 3, 5, 7])
def test_the_hypervolume_counts_the_cells_that_are_covered(objectives):
    returns = np.random.default_rng(objectives).integers(0, 4, (30, objectives))
    cells = np.array(list(product(range(1, 4), repeat=objectives)))
    covered = (cells[:, None] <= returns).all(axis=2).any(axis=1).sum()
    volume = fronts.hypervolume(returns - 7, np.full(objectives, -7))
    assert volume == approx(covered, rel=0.02 if objectives > 6 else 1e-9)


def test_an_aim_takes_the_legal_return_whose_largest_shortfall_is_least(monkeypatch):
    torch.manual_seed(0)
    given = torch.randn(9, 40, 3), torch.rand(1, 7, 3), torch.rand(9, 40) < 0.5
    places = fronts.best_for_aims(*given)
    assert given[2].gather(1, places).all()
    for returns, is_legal, chosen in zip(given[0], given[2], places, strict=True):
        best = np.flatnonzero(is_legal)[fronts.non_dominated(returns[is_legal].numpy())]
        assert set(chosen.tolist()) <= set(best)
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)
    assert torch.equal(fronts.best_for_aims(*given), places)
