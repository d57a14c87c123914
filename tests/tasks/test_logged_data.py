"""Learning from logged steps, and writing them. Gamma is 0.9."""

import zipfile

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn, small_ppo, small_sac
from tests.support.features import logged, small_cloning, small_iql
from tests.support.tiny_envs import one_hot

PRETRAINED = str(runs.ROOT / "checkpoints/pretrained/sac_pendulum.ckpt")


def offline(make, env, dataset, updates=1000, **settings):
    """Train with the spaces of `env`, but without it."""
    model = make(gamma=0.9, lr=rl.Schedule(1e-2, 1e-4, steps=updates), **settings)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    run = runs.train(
        model, None, dataset=dataset, total_updates=updates, total_steps=None, **spaces
    )
    return rl.load_policy(run / "last.ckpt")


def stored(dataset, env="Pendulum-v1"):
    """Return the replay that `dataset` fills."""
    buffer = rl.PrioritizedReplayBuffer(1000)
    runs.train(small_sac(), env, dataset=dataset, buffer=buffer, total_steps=16)
    return buffer


@pytest.fixture
def minari(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return pytest.importorskip("minari")


@pytest.mark.slow
@pytest.mark.parametrize("make", [small_cloning, small_iql])
def test_values_are_true_with_no_environment(make):
    policy = offline(make, env := tiny_envs.TwoLoops(limit=3), logged(env))
    assert [policy.value(one_hot(state, 2)) for state in (0, 1)] == approx([10, 0], abs=0.2)


@pytest.mark.slow
def test_cloning_copies_actions_in_the_environments_units():
    env, action = tiny_envs.Aim(), np.float32([2.5, 70])
    policy = offline(small_cloning, env, logged(env, rule=lambda _: action), 400)
    assert policy.act(np.ones(1)) == approx(action, rel=0.05)


@pytest.mark.slow
def test_iql_beats_the_controller_that_cloning_copies():
    env, rng = tiny_envs.Offset(), np.random.default_rng(0)
    mostly_wrong = logged(env, rule=lambda _: -1 if rng.random() < 0.3 else 0)
    assert offline(small_cloning, env, mostly_wrong, 200).act(np.ones(1)) == 0
    assert offline(small_iql, env, mostly_wrong, 200).act(np.ones(1)) == -1


def test_a_share_of_each_minibatch_is_logged_and_never_overwritten():
    steps, shares = logged(tiny_envs.Tiny(limit=5), 40), []
    steps["rewards"] = steps["rewards"] * 7

    class Count(rl.Listener):
        def on_train_batch_start(self, trainer, module, item, _):
            for batch in item.batches.values():
                shares.extend((batch.reward == 7).view(-1, 32).sum(dim=1).tolist())

    data = {"dataset": steps, "dataset_share": 0.25, "buffer": rl.PrioritizedReplayBuffer(64)}
    runs.train(small_dqn(n_step=1), tiny_envs.Tiny, total_steps=160, callbacks=[Count()], **data)
    assert set(shares) == {8}


def test_rows_that_do_not_follow_on_share_no_return():
    steps = {name: x[::-1] for name, x in logged(tiny_envs.Chain(), 5).items()}
    buffer = rl.PrioritizedReplayBuffer(100, alpha=0)
    model = small_dqn(n_step=3, gamma=0.5)
    runs.train(model, tiny_envs.Chain, dataset=steps, buffer=buffer, total_steps=16)
    batch = buffer.sample_many(50, 10)
    is_logged = batch.index < 5
    assert set((batch.next_obs.argmax(1) - batch.obs.argmax(1))[is_logged]) == {1}


def _set(name, row, value):
    def spoil(steps):
        steps[name] = steps[name].astype(float)
        steps[name][row] = value

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (_set("rewards", 7, np.nan), "row 7 .* rewards has nan"),
        (_set("next_observations", (3, 1), np.inf), "row 3 .* next_observations has inf"),
        (_set("actions", 5, 2.5), "row 5 .* actions has 2.5, outside the space"),
        (_set("terminations", 2, 0.5), "row 2 .* terminations has 0.5"),
        (lambda x: x.update(observations=x["observations"][:, :2]), r"observations .* \[200, 2\]"),
        (lambda x: x.update(actions=x["actions"][1:]), r"actions has shape \[199, 1\]"),
        (lambda x: x.update(reward=x.pop("rewards")), "no 'rewards'.*reward"),
        (lambda x: x.update(rewards=np.array([print] * 200)), "could run code"),
    ],
)
def test_a_faulty_file_is_refused_by_row_and_field(spoil, message, tmp_path):
    spoil(steps := logged("Pendulum-v1"))
    np.savez("steps.npz", **steps)
    with pytest.raises(rl.UsageError, match=f"steps.npz is refused.*{message}"):
        stored("steps.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["steps.npz"]


def test_a_file_too_large_for_memory_is_refused_by_its_header():
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**13, 3)}
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("observations.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(rl.UsageError, match="GB of memory"):
        stored("huge.npz")


def test_methods_that_cannot_use_a_dataset_or_do_without_one_say_so():
    with pytest.raises(rl.UsageError, match="own latest steps"):
        runs.train(small_ppo(), "CartPole-v1", dataset=logged("CartPole-v1"))
    with pytest.raises(rl.UsageError, match="logged steps alone"):
        runs.train(small_cloning(), "CartPole-v1")


def test_what_record_writes_is_the_policys_play_and_fills_replay():
    assert main(["record", "--ckpt_path", PRETRAINED, "--episodes", "2", "--out", "a.npz"]) == 0
    steps = np.load("a.npz")
    expected = rl.load_policy(PRETRAINED).act_batch(steps["observations"])
    np.testing.assert_allclose(steps["actions"], expected, atol=1e-4)
    assert list(np.flatnonzero(steps["truncations"])) == [199, 399]
    assert len(stored("a.npz")) == 416


@pytest.mark.filterwarnings("ignore:.*set to None")
def test_minaris_datasets_load_and_minari_reads_ours(minari):
    steps = logged(collector := minari.DataCollector(gym.make("Pendulum-v1")), 400)
    collector.create_dataset("pendulum/random-v0")
    batch = stored("pendulum/random-v0").sample(200)
    rows = batch.index[is_logged := batch.index < 400]
    assert batch.reward[is_logged] == approx(steps["rewards"][rows])
    assert batch.action[is_logged] == approx(steps["actions"][rows] / 2, abs=1e-6)
    assert batch.next_obs[is_logged] == approx(steps["next_observations"][rows])

    score = rl.load_policy(PRETRAINED).record("pendulum/ours-v0", range(2))
    episodes = list(minari.load_dataset("pendulum/ours-v0"))
    assert np.mean([x.rewards.sum() for x in episodes]) == approx(score.mean_return, rel=1e-4)
    assert episodes[0].observations.shape == (201, 3)
    line = ["fit", "--config", "bc", "--data.dataset", "pendulum/ours-v0"]
    assert main([*line, "--data.total_updates", "8"]) == 0
