import ctypes
import sys

import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.envs.runners.restorable import RestorableEnv
from lightning_rl.envs.state.adapters import ADAPTERS
from tests.support import awkward_envs as awkward, runs, tiny_envs
from tests.support.algorithms import small_dqn, small_sac
from tests.support.runs import StopAfter


class Curriculum(gym.ObservationWrapper):
    """Shifts observations by the number of episodes so far, and does nothing to be saved."""

    episodes = 0

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def observation(self, observation):
        return observation + np.float32(self.episodes)


class Counting(tiny_envs.Tiny):
    """As a class from a package might be: it carries state over, where nothing can see it."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.episodes = ctypes.c_int()

    def observe(self):
        self.episodes.value += self.time == 0
        return np.float32([self.episodes.value])


def advance(env, action):
    step = env.step(action)
    env.follow(np.ravel(action).tolist(), step.episode is not None)
    return step


def play(env, steps, seed):
    (choices,) = discrete_counts(env.env.action_space)
    actions = np.random.default_rng(seed).integers(choices, size=steps).tolist()
    return [(advance(env, action), env.view) for action in actions]


def restored_twin(config, steps=61):
    original, twin = RestorableEnv(config, seed=1), RestorableEnv(config, seed=2)
    original.start_episode()
    play(original, steps, seed=0)
    return original, twin, twin.load_state_dict(from_plain(to_plain(original.state_dict())))


def assert_restores(config, steps=61):
    original, twin, lost = restored_twin(config, steps)
    assert lost is None
    np.testing.assert_equal(play(twin, 150, seed=1), play(original, 150, seed=1))


STICKY = {
    "class_path": "gymnasium.wrappers.StickyAction",
    "init_args": {"repeat_action_probability": 0.3},
}
STACK = {"class_path": "gymnasium.wrappers.FrameStackObservation", "init_args": {"stack_size": 3}}
WRAPPERS = [Curriculum, STICKY, STACK, gym.wrappers.NormalizeReward]


@pytest.mark.parametrize(
    "env", [{"id": "CartPole-v1"}, {"factory": tiny_envs.Drifting}], ids=["replay", "own"]
)
@pytest.mark.parametrize("wrappers", [[], WRAPPERS], ids=["bare", "wrapped"])
def test_either_route_restores_an_episode_and_its_wrappers(env, wrappers):
    assert_restores(rl.EnvConfig(**env, wrappers=wrappers))


@pytest.mark.parametrize(
    ("env_id", "module"),
    [
        ("FrozenLake-v1", "gymnasium"),
        ("LunarLander-v3", "Box2D"),
        ("ALE/Pong-v5", "ale_py"),
        ("MinAtar/Breakout-v1", "minatar"),
        ("catch/0", "bsuite"),
        ("deep-sea-treasure-concave-v0", "mo_gymnasium"),
    ],
)
def test_real_simulators_are_restored(env_id, module):
    pytest.importorskip(module)
    assert_restores(rl.EnvConfig(env_id))


def test_an_adapter_mends_what_a_replay_misses(monkeypatch):
    config = rl.EnvConfig(factory=Counting, kwargs={"limit": 7})
    lost = restored_twin(config, 261)[2]
    assert (lost.episode.length, "another observation" in lost.reason) == (261 % 7, True)

    monkeypatch.setitem(ADAPTERS, f"{__name__}.Counting", None)  # Undone after the test.
    rl.register_adapter(
        Counting,
        lambda env: env.episodes.value,
        lambda env, n: setattr(env.episodes, "value", n),
        mid_episode=False,
    )
    assert_restores(config, 261)


def test_a_load_state_dict_that_does_not_load_is_noticed():
    class Forgetful(tiny_envs.Drifting):
        def load_state_dict(self, state):
            pass

    assert "did not bring back" in restored_twin(rl.EnvConfig(factory=Forgetful))[2].reason


def test_state_that_cannot_be_saved_is_refused_at_the_start():
    class Opaque(tiny_envs.Drifting):
        def state_dict(self):
            return {"world": object()}

    model = small_dqn()
    with pytest.raises(rl.UsageError, match=r"'world'.* cannot hold"):
        runs.train(model, Opaque)
    assert model.clock.steps == 0


def stopped_and_straight(make, env, items, **data):
    runs.train(make(), env, run_dir="stopped", callbacks=[StopAfter(items)], **data)
    runs.train(make(), env, run_dir="stopped", ckpt_path="last", **data)
    return "stopped", runs.train(make(), env, **data)


@pytest.mark.parametrize(
    "env",
    [
        rl.EnvConfig(factory=awkward.Novelty),
        rl.EnvConfig(factory=awkward.SavedNovelty),
        *(
            rl.EnvConfig("CartPole-v1", wrappers=[tiny_envs.wrapper(awkward.Bonus, kind=kind)])
            for kind in ("defaultdict", "lambda", "counter", "object")
        ),
    ],
    ids=["simulator", "state_dict", "defaultdict", "lambda", "counter", "object"],
)
def test_whatever_an_environment_or_a_wrapper_holds_comes_back(env, caplog):
    runs.assert_same_run(*stopped_and_straight(small_dqn, env, 13, total_steps=400))
    assert not caplog.text


def test_what_cannot_be_saved_is_named_at_the_start_and_at_a_resume(caplog):
    env = rl.EnvConfig("CartPole-v1", wrappers=[awkward.Ticket])
    for steps in (16, 32):
        caplog.clear()
        runs.train(small_dqn(), env, total_steps=steps, run_dir="run", ckpt_path="last")
        assert caplog.text.count("cannot hold Ticket.numbers") == 1


@pytest.mark.parametrize("items", [79, 150])
def test_a_box2d_walker_is_restored_exactly(items, caplog):
    pytest.importorskip("Box2D")
    env = rl.EnvConfig("BipedalWalker-v3", kwargs={"max_episode_steps": 60})
    pace = {"total_steps": 260, "steps_per_round": 1, "updates_per_round": 1}
    runs.assert_same_run(*stopped_and_straight(small_sac, env, items, **pace))
    assert not caplog.text


@pytest.mark.slow
def test_a_sample_of_the_installed_ids_resumes_exactly():
    ids = ("Acrobot-v1", "Blackjack-v1", "Taxi-v?", "Pendulum-v1", "LunarLanderContinuous-v3")
    ids += ("MinAtar/Asterix-v1", "bsuite/umbrella_length-v0", "four-room-v0")
    program = (sys.executable, runs.ROOT / "benchmarks" / "resumes.py")
    lines = runs.run_program("--stops", 2, "--only", *ids, program=program).stdout.splitlines()
    assert lines[-1] == f"{len(lines) - 2} exact"
    assert len(lines) >= 6


class Diary(gym.Wrapper):
    """Its list grows for ever, as that of Stable-Baselines3's `Monitor` does."""

    copied = 0

    def __init__(self, env):
        super().__init__(env)
        self.rewards = []

    def step(self, action):
        result = self.env.step(action)
        self.rewards.append(result[1])
        return result

    def state_dict(self):
        Diary.copied += len(self.rewards)
        return {"rewards": self.rewards}

    def load_state_dict(self, state):
        self.rewards = state["rewards"]


def test_a_growing_list_is_copied_in_proportion_to_the_steps(monkeypatch):
    config = rl.EnvConfig("CartPole-v1", wrappers=[Diary])
    monkeypatch.setattr(Diary, "copied", 0)
    original, twin, lost = restored_twin(config, steps=30_000)
    assert Diary.copied < 20 * 30_000
    assert (lost, twin.env.rewards) == (None, original.env.rewards)


def test_an_episode_that_never_ends_is_logged_only_so_far():
    class Wide(tiny_envs.Tiny):
        def __init__(self):
            super().__init__()
            self.action_space = gym.spaces.Box(-1, 1, (4096,))

    config = rl.EnvConfig(factory=Wide)
    (env := RestorableEnv(config, seed=1)).start_episode()
    for _ in range(1000):
        advance(env, np.zeros(4096))
    assert (state := env.state_dict())["actions"] is None
    assert "too long to replay" in RestorableEnv(config, seed=2).load_state_dict(state).reason
