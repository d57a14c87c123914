"""Batched forms of the tiny tasks."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

MODES = [mode.value for mode in AutoresetMode]
IDLE_REWARD = 1000.0


class Loops(VectorEnv):
    """Row i's episodes last 2 + i steps in one of three states, all shown in one reused array.

    State 0 pays 1 a step and state 1 nothing, until the time limit. State 2 pays 2 and terminates.
    With gamma 0.9 they are worth 10, 0 and 2. An idle row pays what would ruin all three.
    """

    single_observation_space = spaces.Box(0, 1, (3,))

    def __init__(self, num_envs, mode="NextStep", continuous=False):
        self.num_envs, self.mode = num_envs, AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}
        self.single_action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.obs = np.zeros((num_envs, 3), np.float32)
        self.age, self.ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.obs, {}

    def step(self, actions):
        assert self.action_space.contains(actions), actions
        idle, info = self.ended.copy(), {}
        assert self.mode is AutoresetMode.NEXT_STEP or not idle.any()
        self.age += 1
        reward = np.where(idle, IDLE_REWARD, self.obs @ [1.0, 0.0, 2.0])
        terminated = (self.obs[:, 2] == 1) & ~idle
        truncated = (self.age >= 2 + np.arange(self.num_envs)) & ~idle
        self.ended = terminated | truncated
        if self.mode is AutoresetMode.SAME_STEP:
            info["final_obs"], idle = self.obs.copy(), self.ended.copy()
        self.restart(idle)
        return self.obs, reward, terminated, truncated, info

    def restart(self, rows):
        self.obs[rows] = np.eye(3)[self.np_random.integers(3, size=rows.sum())]
        self.age[rows], self.ended[rows] = 0, False


class SavedLoops(Loops):
    def state_dict(self):
        return {name: vars(self)[name] for name in ("obs", "age", "ended")}

    def load_state_dict(self, state):
        vars(self).update(state)


def _tensor(array):
    import torch  # Any worker that makes one of these simulators would spend seconds on it.

    return torch.from_numpy(array)


class InTensors(VectorWrapper):
    """Takes and gives only tensors, with text in its `info`."""

    def reset(self, *, seed=None, options=None):
        options = options and {"reset_mask": options["reset_mask"].numpy()}
        return _tensor(self.env.reset(seed=seed, options=options)[0]), {"level": "one"}

    def step(self, actions):
        *columns, info = self.env.step(actions.numpy())
        info = {key: _tensor(x) for key, x in info.items()}
        return *map(_tensor, columns), info | {"level": "one"}


def tensor_loops(num_envs, **kwargs):
    return InTensors(Loops(num_envs, **kwargs))


def synced(num_envs, cls, mode, **kwargs):
    """Gymnasium's own batch of a tiny task."""
    return SyncVectorEnv([lambda: cls(**kwargs)] * num_envs, copy=False, autoreset_mode=mode)


class Spoilt(VectorWrapper):
    """From its third step on, `spoil` changes the list of what a step returns."""

    def __init__(self, env, spoil):
        super().__init__(env)
        self.spoil, self.steps = spoil, 0

    def step(self, actions):
        result, self.steps = list(self.env.step(actions)), self.steps + 1
        result[0] = result[0].copy()
        if self.steps >= 3:
            self.spoil(result)
        return tuple(result)


class TwoRewards(gym.vector.VectorRewardWrapper):
    single_reward_space = spaces.Box(0, 2, (2,))

    def rewards(self, rewards):
        return np.column_stack([rewards, np.ones(self.num_envs)])
