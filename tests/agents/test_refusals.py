"""Environments that break PettingZoo's rules, and settings that do not fit one."""

import gymnasium as gym
import pytest

import lightning_rl as rl
from tests.support.algorithms import small_dqn
from tests.support.runs import train
from tests.support.tiny_games import Nim, Relay


def altered(change):
    """Return a Relay in which `change` sees each step's result, and may give another."""

    class Altered(Relay):
        def step(self, actions):
            result = super().step(actions)
            return change(self, *result) or result

    return Altered


class Nameless(Relay):
    possible_agents = ()


class Unlike(Relay):
    def action_space(self, agent):
        return gym.spaces.Box(0, 1) if agent == "porter" else super().action_space(agent)


class Unpaid(Nim):
    def _accumulate_rewards(self):
        pass


class Lingering(Nim):
    def _was_dead_step(self, action):
        pass


class Hasty(Nim):
    def show_masks(self):
        super().show_masks()
        self.agents = self.agents if self.left else []


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Nameless, "has possible_agents=.*set it to a list"),
        (Unlike, "scout acts in Discrete.3., and porter in Box"),
        (altered(lambda env, *result: result[:4]), r"step must return \(observations, rewards,"),
        (altered(lambda env, *_: env.agents.append("scout")), "scout has ended, so step must"),
        (altered(lambda env, *_: env.agents.clear()), "runner left env.agents, but is neither"),
        (altered(lambda env, *_: env.agents.append("ghost")), "'ghost' is not among possible_"),
        (altered(lambda env, obs, *_: obs.clear()), "no observation for runner"),
        (altered(lambda env, obs, *_: obs.update(runner=[0])), "for runner, observation has shape"),
        (altered(lambda env, _, paid, *__: paid.clear()), "no reward, .* for scout, which acted"),
        (altered(lambda env, _, paid, *__: paid.update(scout=1e999)), "reward of scout is not fin"),
        (Unpaid, r"last\(\) gives \w+ a reward of 0.0, but env.rewards has paid it -1.0"),
        (Lingering, r"step\(None\) must remove it from env.agents"),
        (Hasty, "left env.agents without a last turn"),
        ("mpe/simple_spread-v3", "Did you mean 'mpe/simple_spread-v4'"),
        (rl.EnvConfig(Nim, wrappers=[gym.wrappers.ClipReward]), "must take a PettingZoo env"),
    ],
)
def test_an_environment_that_breaks_the_rules_is_told_which(env, message):
    with pytest.raises((rl.UsageError, rl.RunError), match=message):
        train(small_dqn(), env)


@pytest.mark.parametrize(
    ("env", "agents", "message"),
    [
        (Nim, {"fixed": {"secnd": "random"}}, "fixed names the agent 'secnd'.*mean 'second'"),
        (Nim, {"policies": {"third": "a"}}, "policies names the agent 'third'"),
        (Nim, {"policies": {"first": "a"}}, "no policy for second"),
        (Nim, {"policies": "each"}, "data.agents.policies"),
        (Nim, {"fixed": {"first": "random", "second": "random"}}, "names every agent"),
        (Nim, {"fixed": {"first": "rnadom"}}, "is no player 'rnadom'"),
        (Nim, {"fixed": {"first": "missing.ckpt"}}, "missing.ckpt"),
        (Nim, {"fixed": {"first": lambda obs, mask: 7}}, "failed to play first.*outside the space"),
        (Nim, {"teem": True}, "Did you mean 'team'"),
        ("CartPole-v1", {"team": True}, "data.agents is for an environment of several agents"),
    ],
)
def test_settings_that_do_not_fit_the_agents_are_refused(env, agents, message):
    with pytest.raises((rl.UsageError, rl.RunError), match=message):
        train(small_dqn(), env, agents=agents)


def test_a_resume_cannot_change_who_learns():
    given = {"run_dir": "run", "ckpt_path": "last"}
    train(small_dqn(), Nim, total_steps=32, **given)
    with pytest.raises(rl.UsageError, match=r"cannot resume with these changes: data\.agents"):
        train(small_dqn(), Nim, agents={"fixed": {"first": "random"}}, **given)
