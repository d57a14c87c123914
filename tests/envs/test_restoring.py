import gymnasium as gym
import numpy as np
import pytest

import lightning_rl as rl
from lightning_rl.envs.adapters import ADAPTERS
from lightning_rl.envs.restorable import RestorableEnv
from lightning_rl.serialization import from_plain, to_plain
from lightning_rl.spaces import choice_counts
from tests.support import runs, tiny_envs
from tests.support.algorithms import small_dqn


class Curriculum(gym.ObservationWrapper):
    """Shifts observations by the number of episodes so far, and does nothing to be saved."""

    episodes = 0

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def observation(self, observation):
        return observation + np.float32(self.episodes)


class Counting(tiny_envs.Tiny):
    """As a class from a package might be: it carries state over, and cannot save it."""

    episodes = 0

    def observe(self):
        self.episodes += self.time == 0
        return np.float32([self.episodes])


def play(env, steps, seed):
    (choices,) = choice_counts(env.env.action_space)
    actions = np.random.default_rng(seed).integers(choices, size=steps).tolist()
    return [(env.advance(action), env.view) for action in actions]


def restored_twin(config, steps=61):
    original, twin = RestorableEnv(config, seed=1), RestorableEnv(config, seed=2)
    original.start_episode()
    play(original, steps, seed=0)
    return original, twin, twin.load_state_dict(from_plain(to_plain(original.state_dict())))


def assert_restores(config):
    original, twin, lost = restored_twin(config)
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
    lost = restored_twin(config)[2]
    assert (lost.episode.length, "another observation" in lost.reason) == (61 % 7, True)

    monkeypatch.setitem(ADAPTERS, f"{__name__}.Counting", None)  # Undone after the test.
    rl.register_adapter(
        Counting,
        lambda env: env.episodes,
        lambda env, n: setattr(env, "episodes", n),
        mid_episode=False,
    )
    assert_restores(config)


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
