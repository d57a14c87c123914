"""Logged steps and an environment agree on units and masks, or the run is refused at its start."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from lightning_rl.logged.source import Logs
from tests.support import runs
from tests.support.algorithms import small_dqn, small_sac
from tests.support.awkward_envs import Bonus, MaskInInfo, MaskInObservation
from tests.support.features import logged, small_cloning, small_iql
from tests.support.tiny_envs import Tiny

PRETRAINED = str(runs.ROOT / "checkpoints/pretrained/sac_pendulum.ckpt")
OFFLINE = {"total_updates": 32, "total_steps": None}
QUARTER = {"class_path": rl.ScaleReward, "init_args": {"divisor": 4}}


class PaysEight(Tiny):
    def __init__(self):
        super().__init__(limit=6)

    def move(self, action):
        return 8.0, False


class Wide(Tiny):
    def __init__(self, bound=4):
        super().__init__(limit=5)
        self.action_space = spaces.Box(-bound, bound, (1,))


class Told(Tiny):
    observation_space = spaces.Dict(view=Tiny.observation_space, mission=spaces.Text(8))

    def observe(self):
        return {"view": super().observe(), "mission": "go"}


@pytest.fixture
def minari(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


def collected(minari, env, name="logs-v0"):
    collector = minari.DataCollector(env)
    collector.reset(seed=0)
    for _ in range(40):
        if collector.step(collector.action_space.sample())[3]:
            collector.reset()
    collector.create_dataset(name)
    return name


def replayed_rewards(dataset, *wrappers):
    """Return the rewards in replay, logged and collected alike."""
    env, buffer = rl.EnvConfig(PaysEight, wrappers=list(wrappers)), rl.PrioritizedReplayBuffer(200)
    runs.train(small_dqn(), env, dataset=dataset, buffer=buffer, total_steps=32)
    return set(buffer.stored_rewards().ravel().tolist())


def policy_under(*wrappers, **settings):
    env = rl.EnvConfig(PaysEight, wrappers=list(wrappers), **settings)
    return rl.load_policy(runs.train(small_dqn(), env, total_steps=16) / "last.ckpt")


def without_env(env, model, dataset, **settings):
    given = {"observation_space": env.observation_space, "action_space": env.action_space}
    return runs.train(model, None, dataset=dataset, **OFFLINE | given | settings)


def legal_logs(env):
    return logged(env, 40, rule=lambda _: 1 - env.coin)


@pytest.mark.parametrize(
    ("wrappers", "learned"),
    [
        ([], 8),
        ([QUARTER], 2),
        ([QUARTER | {"training_only": True}], 2),
        ([QUARTER, rl.ClipReward], 1),
        ([rl.ClipReward, QUARTER], 0.25),
    ],
)
def test_logged_rewards_pass_through_the_reward_wrappers(wrappers, learned):
    assert replayed_rewards(logged(PaysEight(), 12), *wrappers) == {learned}


@pytest.mark.parametrize("out", ["a.npz", "ours/a-v0"])
def test_record_writes_the_return_that_it_reports(out, minari):
    assert policy_under(rl.ClipReward).record(out, range(2)).returns == [48, 48]
    assert replayed_rewards(out) == {8}
    assert replayed_rewards(out, QUARTER) == {2}


def test_a_weight_is_not_written_into_the_rewards():
    policy_under(reward_weights=[3]).record("a.npz", [0])
    assert set(np.load("a.npz")["rewards"]) == {8}


@pytest.mark.parametrize("out", ["a.npz", "a-v0"])
def test_shaped_rewards_must_have_been_logged(out, minari):
    with pytest.raises(rl.UsageError, match=r"two units.*learning_rewards"):
        replayed_rewards(logged(PaysEight(), 12), Bonus)
    policy_under(Bonus).record(out, [0])
    assert max(replayed_rewards(out, Bonus)) == 1


def test_a_sum_of_clipped_rewards_is_not_the_clipped_sum():
    with pytest.raises(rl.UsageError, match="two units"):
        replayed_rewards(logged(PaysEight(), 12), rl.ClipReward, rl.FrameSkip)


@pytest.mark.parametrize(
    ("env", "message"),
    [(rl.EnvConfig(PaysEight, wrappers=[QUARTER]), "two units"), (MaskInInfo, "has action masks")],
)
def test_an_environment_that_comes_later_is_held_to_the_same(env, message):
    steps = logged(PaysEight(), 40)
    run = without_env(PaysEight(), small_iql(), steps)
    with pytest.raises(rl.UsageError, match=message):
        runs.train(small_iql(), env, dataset=steps, total_updates=32, run_dir=run, ckpt_path="last")


def test_logs_without_masks_are_refused_beside_a_masked_environment():
    with pytest.raises(rl.UsageError, match=r"has none\. Add action_masks"):
        runs.train(small_iql(), MaskInInfo, dataset=legal_logs(MaskInInfo()), **OFFLINE)


def test_a_mask_in_logged_observations_is_obeyed_in_onnx_and_online():
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    env = MaskInObservation()
    run = without_env(env, small_iql(lr=0), steps := legal_logs(env))
    rl.load_policy(run / "last.ckpt").export("a.onnx")
    inputs = {"observations": np.ones((2, 1), "f"), "action_mask": np.float32([[1, 0], [0, 1]])}
    assert onnxruntime.InferenceSession("a.onnx").run(None, inputs)[0].tolist() == [0, 1]
    online = {"total_updates": 32, "total_steps": 96, "run_dir": run, "ckpt_path": "last"}
    runs.train(small_iql(lr=0), MaskInObservation, dataset=steps, **online)
    assert runs.clock(run)["steps"] == 128


@pytest.mark.filterwarnings("ignore:.*set to None")
def test_a_dataset_that_states_other_bounds_is_refused_with_a_way_out(minari):
    name = collected(minari, Wide(1))
    with pytest.raises(rl.UsageError, match=r"states the actions Box\(-1.*RescaleAction"):
        runs.train(small_cloning(), Wide, dataset=name, **OFFLINE)
    bounds = {"min_action": -1.0, "max_action": 1.0}
    rescaled = {"class_path": "gymnasium.wrappers.RescaleAction", "init_args": bounds}
    env, buffer = rl.EnvConfig(Wide, wrappers=[rescaled]), rl.PrioritizedReplayBuffer(100)
    runs.train(small_sac(), env, dataset=name, buffer=buffer, total_steps=16)
    batch = buffer.sample(50)
    actions = np.concatenate([x.actions for x in minari.load_dataset(name)])
    assert batch.action[batch.index < 40] == approx(actions[batch.index[batch.index < 40]])


@pytest.mark.filterwarnings("ignore:.*set to None")
def test_the_advice_on_a_key_of_text_works(minari, capsys):
    name = collected(minari, Told(limit=5))
    only = {
        "class_path": "gymnasium.wrappers.FilterObservation",
        "init_args": {"filter_keys": ["view"]},
    }
    runs.train(small_cloning(), rl.EnvConfig(Told, wrappers=[only]), dataset=name, **OFFLINE)
    line = ["fit", "--config", "bc", "--data.dataset", name, "--data.total_updates", "8"]
    line += ["--data.batch_size", "8"]
    assert main(line) == 2
    key, space = re.search(r"set (\S+) to '(.*)'", capsys.readouterr().err).groups()
    assert main([*line, f"--{key}", space]) == 0


def test_a_run_without_an_environment_ends_with_advice_that_works(capsys):
    pytest.importorskip("onnxscript")
    shown = {"enable_progress_bar": True}
    without_env(PaysEight(), small_cloning(), logged(PaysEight(), 40), trainer=shown)
    (advice,) = re.findall(r"lightning-rl (.*)", capsys.readouterr().out)
    assert main(advice.split()) == 0


def test_a_missing_array_is_explained():
    del (steps := logged(PaysEight(), 12))["next_observations"]
    with pytest.raises(rl.UsageError, match=r"no 'next_observations'\. Add it, with what was seen"):
        replayed_rewards(steps)


def test_a_fingerprint_goes_by_the_steps_alone():
    np.savez("a.npz", **(steps := logged(PaysEight(), 12)), notes=np.arange(3))
    assert Logs("./a.npz").fingerprint() == Logs(steps).fingerprint()
    steps["rewards"][3] = 7
    assert Logs("a.npz").fingerprint() != Logs(steps).fingerprint()


@pytest.mark.parametrize(("command", "out"), [("record", "a.npz"), ("export", "a.onnx")])
def test_an_existing_file_is_replaced_only_if_asked(command, out, capsys):
    pytest.importorskip("onnxscript")
    Path(out).write_text("the only copy")
    line = [command, "--ckpt_path", PRETRAINED, "--out", out]
    assert main(line) == 2
    assert "--overwrite" in capsys.readouterr().err
    with pytest.raises(rl.UsageError, match="overwrite=True"):
        getattr(rl.load_policy(PRETRAINED), command)(out, *[[0]] * (command == "record"))
    assert Path(out).read_text() == "the only copy"
    assert main([*line, "--overwrite"]) == 0
    assert Path(out).stat().st_size > 1000


def test_a_minari_dataset_is_written_whole_or_not_at_all(minari):
    def fail(**asked):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            with pytest.raises((rl.UsageError, rl.RunError), match=r"Cannot write.*too large"):
                policy.record("ours/a-v0", range(9), **asked)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    policy = policy_under()
    fail()
    assert not any(Path("minari").iterdir())
    policy.record("ours/a-v0", [0])
    with pytest.raises(rl.UsageError, match="exists already"):
        policy.record("ours/a-v0", range(2))
    fail(overwrite=True)
    assert len(minari.load_dataset("ours/a-v0")) == 1
    policy.record("ours/a-v0", range(2), overwrite=True)
    assert minari.list_local_datasets()["ours/a-v0"]["total_episodes"] == 2
    assert minari.namespace.list_local_namespaces() == ["ours"]
