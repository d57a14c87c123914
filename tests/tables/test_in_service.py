"""From a table to a policy that speaks in its columns, and knows a strange reading."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.core.ranges import SeenRanges
from lightning_rl.serving.policy import Policy
from tests.support import runs
from tests.support.algorithms import small_dqn
from tests.support.features import small_iql

# Text that a config, a checkpoint or a spreadsheet could take for something else.
HEAT, PUMP, FORMULA = "os.system", "${pump}", "=1+1"
COLUMNS = {"observations": [HEAT, "shift"], "actions": [PUMP, "valve"], "reward": "profit"}
ROW = {HEAT: 310, "shift": "day"}


def logs(rows=200):
    """The pump follows the shift, and the valve the temperature."""
    rng = np.random.default_rng(0)
    heat, is_day = rng.permutation(np.linspace(300, 340, rows)), rng.random(rows) < 0.5
    return pd.DataFrame(
        {
            f"{HEAT} [K]": heat,
            "shift": np.where(is_day, "day", "night"),
            PUMP: np.where(is_day, FORMULA, "off"),
            "valve (%)": 2 * (heat - 300),
            "profit": rng.random(rows),
        }
    )


def train(dataset, updates=8, model=None, **settings):
    settings = {"columns": COLUMNS, "total_steps": None, "total_updates": updates} | settings
    return runs.train(model or small_iql(), None, dataset=dataset, **settings)


def session_of(policy):
    pytest.importorskip("onnxscript")
    policy.export("a.onnx")
    return pytest.importorskip("onnxruntime").InferenceSession("a.onnx")


def test_a_policy_acts_in_its_tables_names_units_and_labels(capsys):
    model = rl.BehaviorCloning(hidden_sizes=[32], lr=0.01, components=1)
    policy = rl.load_policy(train(logs(), 300, model) / "last.ckpt")
    assert "200 rows give 199 steps" in capsys.readouterr().out
    for row in (ROW, {"SHIFT": " Day", f"{HEAT} [K]": "310", "other": None}, pd.Series(ROW)):
        assert policy.act_row(row) == {PUMP: FORMULA, "valve": approx(20, abs=4)}
    assert policy.act_row({HEAT: 330, "shift": "night"}) == {
        PUMP: "off",
        "valve": approx(60, abs=4),
    }
    assert pickle.loads(pickle.dumps(policy)).act_row(ROW) == policy.act_row(ROW)
    assert (policy.names.observations, policy.names.actions) == (
        (HEAT, "shift"),
        ((FORMULA, "off"),),
    )
    for row, message in (
        (ROW | {HEAT: np.nan}, "is nan, and not a finite number"),
        (ROW | {HEAT: "Bad"}, "is 'Bad'"),
        (ROW | {"shift": "late"}, r"not one of \['day', 'night'\]"),
        ({HEAT: 310}, "needs one 'shift'"),
        ({f"{HEAT} [°C]": 37, "shift": "day"}, "given in °C, but the policy learned it in K"),
    ):
        with pytest.raises(rl.UsageError, match=message):
            policy.act_row(row)


def test_a_strange_reading_is_named_and_the_onnx_file_marks_it_too():
    policy = rl.load_policy(train(logs()) / "last.ckpt")
    heats = [37, 289, 291, 320, 349, 351, np.nan, np.inf]  # A quarter of 300 to 340 is 10.
    strange = [True, True, False, False, False, True, True, True]
    assert [policy.unfamiliar(ROW | {HEAT: x}) for x in heats] == [[HEAT] * x for x in strange]
    assert policy.unfamiliar({HEAT: None, "shift": "late"}) == ["shift", HEAT]
    assert policy.unfamiliar({"categories": 1, "numbers": [37]}) == [HEAT]

    session = session_of(policy)
    inputs = {"numbers": np.float32(heats)[:, None], "categories": np.arange(8) % 3}
    pump, valve, unfamiliar = session.run(None, inputs)
    assert unfamiliar.T.tolist() == [(np.arange(8) % 3 == 2).tolist(), strange]
    about = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    shift, heat = about["observations"]
    assert (shift["input"], shift["labels"]) == ("categories", ["day", "night"])
    assert [heat[x] for x in ("name", "input", "index", "unit")] == [HEAT, "numbers", 0, "K"]
    assert [heat["low"], heat["high"], *heat["familiar"]] == approx([300, 340, 290, 350], abs=0.3)
    assert [x["output"] for x in about["actions"]] == ["action.categories", "action.numbers"]
    served = {PUMP: about["actions"][0]["labels"][pump[3]], "valve": approx(valve[3, 0], abs=1e-3)}
    assert policy.act_row(ROW | {HEAT: 320}) == served


def test_a_run_resumes_on_its_own_table_however_it_is_saved_and_on_no_other(capsys):
    logs().to_csv("a.csv", index=False)
    flags = ["--data.columns.observations", f"[{HEAT}, shift]", "--data.columns.reward", "profit"]
    flags += ["--data.columns.actions", f"['\\{PUMP}', valve]", "--data.batch_size", "16"]
    flags += ["--config", "iql", "--model.hidden_sizes", "[8]", "--data.dataset", "a.csv"]
    for run, updates in (("whole", "64"), ("run", "32")):
        assert main(["fit", *flags, "--run_dir", run, "--data.total_updates", updates]) == 0
    assert yaml.safe_load(Path("run/config.yaml").read_text())["data"]["columns"]["reward"]
    resume = ["fit", "--ckpt_path", "run/last.ckpt", "--data.total_updates", "64"]
    for changed in (logs().replace("night", "other"), logs().assign(profit=1)):
        changed.to_csv("a.csv", index=False)
        assert main(resume) == 2
        assert "holds other steps" in capsys.readouterr().err
    logs().replace("night", "Bad").to_csv("a.csv")
    assert main(resume) == 2
    logs().to_csv("a.csv", sep=";", decimal=",")
    assert main(resume) == 0
    assert runs.weight_bytes("run") == runs.weight_bytes("whole")
    Path("a.csv").unlink()
    assert main([*resume[:-1], "72"]) == 0
    policy = rl.load_policy("run/last.ckpt")
    assert (list(policy.act_row(ROW)), policy.unfamiliar(ROW)) == ([PUMP, "valve"], [])


def test_a_warm_start_widens_the_ranges_and_is_refused_labels_that_mean_something_else():
    start, hotter = str(train(logs()) / "last.ckpt"), logs()
    hotter[f"{HEAT} [K]"] += 100
    policy = rl.load_policy(train(hotter, model=small_iql(warm_start=start)) / "last.ckpt")
    assert [policy.unfamiliar(ROW | {HEAT: x}) for x in (300, 440, 500)] == [[], [], [HEAT]]
    with pytest.raises(rl.UsageError, match=r"trained with 'shift' \['day', 'night'\]"):
        train(logs().replace("day", "sunny"), model=small_iql(warm_start=start))


def test_any_policy_knows_what_it_saw_by_its_environments_names():
    class Seen(rl.Listener):
        rows = np.zeros((0, 4))

        def on_steps(self, trainer, steps):
            self.rows = np.vstack([self.rows, steps.obs])

    env = rl.EnvConfig("CartPole-v1", names={"observations": ["x", "v", "angle", "spin"]})
    run = runs.train(small_dqn(), env, total_steps=96, callbacks=[seen := Seen()])
    policy, low, high = rl.load_policy(run / "last.ckpt"), seen.rows.min(0), seen.rows.max(0)
    assert policy.unfamiliar(high + (high - low) * [0.24, 0.26, 0, np.nan]) == ["v", "spin"]
    assert policy.unfamiliar(low - (high - low) * [0.26, 0.24, 9, 0]) == ["x", "angle"]
    with pytest.raises(rl.UsageError, match="cannot have shape"):
        policy.unfamiliar([0, 0])
    with pytest.raises(rl.UsageError, match="did not learn from a table"):
        policy.act_row({"x": 0})


def test_an_image_is_one_entry_and_a_discrete_value_has_no_margin():
    space = Dict(view=Box(0, 255, (8, 8, 3), np.uint8), gear=Discrete(9), at=Box(-9, 9, (2,)))
    (model := small_dqn(convolutions=[[1, 8, 1]])).build_for(rl.Spaces(space, Discrete(2)))
    model.seen_ranges, view = (
        SeenRanges.for_run(model.spaces),
        np.arange(384).reshape(2, 8, 8, 3) % 101,
    )
    model.seen_ranges.take_in({"view": view, "gear": np.array([0, 7]), "at": np.eye(2)})
    usual = {"view": view[0], "gear": 7, "at": [0, 1]}
    assert Policy(model).unfamiliar(usual) == []
    strange = {"view": 2 * view[0], "gear": 8, "at": [0, 2]}
    assert Policy(model).unfamiliar(strange) == ["at[1]", "gear", "view"]


def test_a_checkpoint_with_no_record_goes_by_its_space_and_says_so(caplog):
    policy = rl.load_policy(runs.ROOT / "checkpoints/pretrained/ppo_cartpole.ckpt")
    assert policy.unfamiliar([9, 1e6, 0, np.inf]) == ["observation[0]", "observation[3]"]
    assert "does not record what training saw" in caplog.text
