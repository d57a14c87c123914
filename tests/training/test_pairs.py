"""Every algorithm with every pair of features. A run carries as many as can be combined."""

from itertools import combinations

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import lightning_rl as rl
from tests.support import runs
from tests.support.algorithms import ROSTER
from tests.support.features import FEATURES, logged
from tests.support.own_buffer import OwnBuffer
from tests.support.tiny_envs import Line

MEMBERS = ROSTER | FEATURES
ROLLOUT = {"memory", "idle_rows", "masks"}
REPLAY = ROLLOUT | {"n_step", "hindsight", "logs", "offline_start", "held_out", "own_buffer"}
# The features that each could take. docs/combinations.md says why it cannot take the others.
TAKES = (
    dict.fromkeys(["dqn", "rainbow", "quantiles", "branching_dqn", "w_learning"], REPLAY)
    | dict.fromkeys(["bootstrapped_dqn", "hyper", "pin"], REPLAY)
    | {"pareto": REPLAY - {"n_step"}}
    | dict.fromkeys(["sac", "tqc"], REPLAY | {"critic_keys", "mixed_actions"})
    | dict.fromkeys(["td3", "flash_sac"], (REPLAY | {"critic_keys"}) - {"masks"})
    | {"iql": REPLAY | {"mixed_actions"}, "cloning": (REPLAY | {"mixed_actions"}) - {"idle_rows"}}
    | {"ppo": ROLLOUT | {"critic_keys", "mixed_actions"}, "pqn": ROLLOUT}
)
# Sequences and other goals are read from the buffer's own storage.
CONTRADICTIONS = [{"own_buffer", "memory"}, {"own_buffer", "hindsight"}]
LEFT_OUT = {
    "memory": {"own_buffer"},
    "plain": {"own_buffer", "memory"},
    "own": {"memory", "hindsight"},
}
CASES = {
    f"{name}-{kind}": (name, features - left_out)
    for name, features in TAKES.items()
    for kind, left_out in LEFT_OUT.items()
    if kind != "own" or "own_buffer" in features
}


class Everything(Line):
    """`Line` with a secret, and with masks, other actions and a second objective on request."""

    def __init__(self, actions, masks, objectives):
        super().__init__()
        self.masks, self.objectives = masks, objectives
        self.observation_space = spaces.Dict(
            secret=spaces.Box(0, 9, (1,)), **Line.observation_space
        )
        if masks:
            self.observation_space["action_mask"] = spaces.MultiBinary(3)
        side, push = spaces.Discrete(3), spaces.Box(-1, 1, (1,))
        mixed = spaces.Dict(side=side, push=push)
        self.action_space = {"discrete": side, "box": push, "mixed": mixed}[actions]
        if objectives > 1:
            self.reward_space = spaces.Box(-2, 0, (objectives,))

    def observe(self):
        shown = super().observe() | {"secret": np.float32([self.time])}
        return shown | ({"action_mask": np.int8([1, 1, self.time % 2])} if self.masks else {})

    def move(self, action):
        side = action["side"] if isinstance(action, dict) else np.sum(action)
        assert not self.masks or side < 2 or self.time % 2
        reward, terminated = super().move(int(side > 0))
        return self.paid(np.float32(reward)), terminated

    def compute_reward(self, achieved, desired, info):
        return self.paid(super().compute_reward(achieved, desired, info))

    def paid(self, reward):
        return reward if self.objectives == 1 else np.stack([reward, 2 * reward], axis=-1)


class Several(SyncVectorEnv):
    """A batched simulator that spends a row on each reset, and can be saved."""

    def __init__(self, num_envs, **task):
        super().__init__([lambda: Everything(**task)] * num_envs)
        if task["objectives"] > 1:
            self.single_reward_space = self.envs[0].reward_space
            self._rewards = np.zeros((num_envs, task["objectives"]))

    def state_dict(self):
        names = ("time", "cell", "goal", "_np_random")
        envs = [{name: getattr(env.unwrapped, name, None) for name in names} for env in self.envs]
        return {"envs": envs, "ended": self._autoreset_envs}

    def load_state_dict(self, state):
        self._autoreset_envs = state["ended"]
        for env, saved in zip(self.envs, state["envs"], strict=True):
            vars(env.unwrapped).update(saved)


def first_legal(env):
    def rule(obs):
        action = env.action_space.sample()
        if isinstance(action, dict):
            return action | {"side": action["side"] % 2}
        return action if np.ndim(action) else action % 2

    return rule


def train(name, features, run_dir, callbacks=(), **settings):
    member = MEMBERS[name]
    actions = "mixed" if "mixed_actions" in features else "box" if member.continuous else "discrete"
    task = {"actions": actions, "masks": "masks" in features}
    task["objectives"] = 2 if name in ("w_learning", "pareto") else 1
    factory = Several if "idle_rows" in features else Everything
    env = rl.EnvConfig(factory=factory, num_envs=2, kwargs=task)
    data = {"total_steps": 64, "warmup_steps": 0, "steps_per_round": 16, "batch_size": 4}
    if name == "w_learning":
        settings["w_start_steps"] = 0
    if "memory" in features:
        settings |= {"memory": "gru", "memory_size": 4, "sequence_length": 2}
    if "critic_keys" in features:
        settings["critic_keys"] = ["secret"]
    if member.on_policy:
        settings["epochs"] = 1
    else:
        settings |= {"n_step": 2} | ({"burn_in": 1} if "memory" in features else {})
        hindsight = "future" if "hindsight" in features else None
        replay = rl.PrioritizedReplayBuffer(40, hindsight=hindsight)
        data["buffer"] = OwnBuffer(40) if "own_buffer" in features else replay
        columns = logged(source := Everything(**task), 60, first_legal(source))
        data |= {"dataset": columns, "dataset_share": 0.5, "total_updates": 4}
        data |= {"held_out": [[16, 26]], "updates_per_round": 2, "max_updates_per_item": 2}
    if name == "cloning":
        data |= {"total_steps": None, "total_updates": 8}
    callbacks = [rl.TrainingLog(4), *callbacks]
    model = member.make(**settings)
    return runs.train(model, env, run_dir=run_dir, ckpt_path="last", callbacks=callbacks, **data)


def test_each_pair_is_in_a_run_or_is_a_contradiction():
    for name, features in TAKES.items():
        carried = [x for member, x in CASES.values() if member == name]
        for pair in map(set, combinations(features, 2)):
            assert any(pair <= x for x in carried) != (pair in CONTRADICTIONS), (name, pair)


def test_every_algorithm_takes_part():
    """QMIX is for teams alone, and takes none of these features."""
    ours = [x for x in map(rl.__getattr__, rl.__all__) if hasattr(x, "is_baseline")]
    expected = {x for x in ours if not (x.is_baseline or x.__abstractmethods__)}
    assert {type(MEMBERS[name].make()) for name in TAKES} == expected - {rl.QMIX}


@pytest.mark.parametrize(("name", "features"), CASES.values(), ids=CASES)
def test_it_trains_and_resumes_exactly(name, features, caplog):
    straight = train(name, features, "straight")
    stop = runs.StopAfter(3 if name == "cloning" or MEMBERS[name].on_policy else 5)
    made = runs.clock(train(name, features, "stopped", [stop]))["updates"]
    assert 0 < made < runs.clock(straight)["updates"]
    runs.assert_same_run(straight, train(name, features, "stopped"))
    assert "not exact" not in caplog.text
    assert ("val/loss" in runs.curves(straight)) == ("held_out" in features)


def test_a_memory_is_refused_a_buffer_without_sequences():
    with pytest.raises(rl.UsageError, match="OwnBuffer gives no sequences"):
        train("dqn", REPLAY, "run")


@runs.traced
@pytest.mark.parametrize("name", ["dqn", "ppo", "td3"])
def test_a_compiled_update_trains_the_memories_as_a_plain_one_does(name):
    features = CASES[f"{name}-memory"][1]
    plain, compiled = (
        runs.checkpoint(train(name, features, str(x), compile=x))["state_dict"]
        for x in (False, True)
    )
    torch.testing.assert_close(compiled, plain, atol=1e-4, rtol=1e-3)
