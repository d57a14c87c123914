"""Stand-ins for Isaac Lab and ManiSkill, with the behaviour that their manuals describe."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector.utils import batch_space

CLOCK = gym.spaces.Box(-np.inf, np.inf, (1,))
LIMIT = 4


class Rows(gym.Env):
    """Each row shows its steps, in a tensor that is reused. The first row ends after two."""

    single_observation_space = CLOCK
    single_action_space = gym.spaces.Box(-1, 1, (1,))
    pay = 1.0

    def __init__(self, num_envs=1):
        self.num_envs, self.clock = num_envs, torch.zeros(num_envs, 1)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def advance(self, action):
        assert (type(action), action.shape) == (torch.Tensor, (self.num_envs, 1))
        self.clock += 1
        terminated = (self.clock[:, 0] == 2) & (torch.arange(self.num_envs) == 0)
        return torch.full((self.num_envs,), self.pay), terminated, self.clock[:, 0] == LIMIT


class LikeIsaacLab(Rows):
    is_vector_env = True
    single_observation_space = gym.spaces.Dict(policy=CLOCK)

    def __init__(self, num_envs=1, is_recent=False):
        super().__init__(num_envs)
        self.cfg = SimpleNamespace(**{"compute_final_obs": False} if is_recent else {})
        self.extras = {"log": {"Episode_Reward/alive": torch.tensor(0.5)}}

    def reset(self, seed=None, options=None):
        return {"policy": self.clock.zero_()}, self.extras

    def step(self, action):
        reward, terminated, truncated = self.advance(action)
        if (terminated | truncated).any() and getattr(self.cfg, "compute_final_obs", False):
            self.extras["final_obs"] = {"policy": self.clock.clone()}
        self.clock[terminated | truncated] = 0
        return {"policy": self.clock}, reward, terminated, truncated, self.extras


class LikeManiSkill(Rows):
    elapsed_steps = property(lambda self: self.clock[:, 0].int())

    def reset(self, seed=None, options=None):
        self.clock[(options or {}).get("env_idx", slice(None))] = 0
        return self.clock, {"reconfigure": False}

    def step(self, action):
        reward, terminated, truncated = self.advance(action)
        return self.clock, reward, terminated, truncated, {"success": terminated}


class LikeManiSkillsWrapper(gym.vector.VectorEnv):
    auto_reset = True
    unwrapped = property(lambda self: self._env)

    def __init__(self, num_envs):
        self._env, self.num_envs = LikeManiSkill(num_envs), num_envs

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed, options)

    def step(self, actions):
        obs, reward, terminated, truncated, info = self._env.step(actions)
        if (ended := terminated | truncated).any():
            last = {"final_observation": obs.clone(), "final_info": info}
            obs, info = self.reset(options={"env_idx": ended.nonzero()[:, 0]})
            info |= last | {f"_{key}": ended for key in last}
        return obs, reward, terminated, truncated, info


class TimeLimitWrapper(gym.Wrapper):
    pass


MANISKILL_SPEC = EnvSpec(
    "PushRows-v1",
    entry_point=LikeManiSkill,
    vector_entry_point=LikeManiSkillsWrapper,
    additional_wrappers=(WrapperSpec("MSTimeLimit", "mani_skill.stand_in:TimeLimitWrapper", {}),),
)
