"""Games of the Arcade Learning Environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.reading.batched import BatchedWrapper
from lightning_rl.envs.wrappers.base import Env, Wrapper
from lightning_rl.envs.wrappers.history import FrameStack
from lightning_rl.envs.wrappers.images import Crop, Grey, Resize
from lightning_rl.envs.wrappers.rewards import ClipReward, LifeLoss
from lightning_rl.envs.wrappers.skip import FrameSkip
from lightning_rl.envs.wrappers.starts import NoopStart
from lightning_rl.settings import checks

_DEFAULT_FRAMESKIP = 4
_DIRECTIONS = ("", "LEFT", "UPLEFT", "UP", "UPRIGHT", "RIGHT", "DOWNRIGHT", "DOWN", "DOWNLEFT")
_FRAMES_PER_SECOND = 60


class Atari(Wrapper):
    """The protocol of Mnih et al. (2015), with the sticky actions of Machado et al. (2018).

    Args:
        sticky_actions: The chance that a frame repeats the last action. By default the id's own:
            0.25 for `ALE/...-v5`.
        max_noops: A game starts with up to this many idle frames.
        frame_skip: Frames for which an action is held. The last two are max-pooled.
        life_loss: Learn as if a lost life ended the game.
        clip_rewards: Learn from rewards cut to [-1, 1].
        crop: Pixels to drop from the screen's top, bottom, left and right.
        size: The grey frame's side, or [height, width].
        stack: Frames in an observation. None gives single frames of [H, W].

    Examples:
        >>> import ale_py
        >>> env = rl.Atari(gym.make("ALE/Pong-v5"))
    """

    def __init__(
        self,
        env: Env,
        sticky_actions: float | None = None,
        max_noops: int = 30,
        frame_skip: int = 4,
        life_loss: bool = True,
        clip_rewards: bool = True,
        crop: Sequence[int] | None = None,
        size: int | Sequence[int] = 84,
        stack: int | None = 4,
    ) -> None:
        _step_by_frames(env, sticky_actions)
        env = FrameSkip(NoopStart(env, max_noops), frame_skip, max_pool=True)
        if checks.flag("life_loss", life_loss):
            env = LifeLoss(env)
        if checks.flag("clip_rewards", clip_rewards):
            env = ClipReward(env)
        if crop is not None:
            top, bottom, left, right = crop
            env = Crop(env, top, bottom, left, right)
        if len(env.observation_space.shape or ()) == 3:
            env = Grey(env)
        env = Resize(env, size)
        super().__init__(env if stack is None else FrameStack(env, stack))


class Joystick(gym.ActionWrapper[Any, Any, Any]):
    """Splits the action into a direction and the fire button: MultiDiscrete([9, 2]).

    The directions are none, then clockwise from left.

    Examples:
        >>> import ale_py
        >>> env = rl.Joystick(gym.make("ALE/Boxing-v5"))
    """

    branch_names = ("direction", "button")
    action_names = (tuple(way.lower() or "none" for way in _DIRECTIONS), ("none", "fire"))

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        meanings = emulator_of(env).get_action_meanings()
        names = [[f"{way}{fire}" or "NOOP" for fire in ("", "FIRE")] for way in _DIRECTIONS]
        if len(meanings) < 2 * len(_DIRECTIONS):
            raise ValueError("this game lacks some moves. Set data.env.kwargs.full_action_space")
        self._actions = [[meanings.index(name) for name in pair] for pair in names]
        self.action_space = gym.spaces.MultiDiscrete([len(_DIRECTIONS), 2])

    def action(self, action: Any) -> Any:
        return self._actions[action[0]][action[1]]


def emulator_of(env: Env) -> Any:
    if not hasattr(env.unwrapped, "ale"):
        raise ValueError("it needs an Atari game, such as ALE/Pong-v5")
    return env.unwrapped


def _step_by_frames(env: Env, sticky_actions: float | None) -> None:
    """Pooling needs single frames, so the skipping is taken over from the emulator."""
    emulator = emulator_of(env)
    if emulator._frameskip not in (1, _DEFAULT_FRAMESKIP):
        raise ValueError(f"frameskip={emulator._frameskip} would be ignored. Set frame_skip here")
    emulator._frameskip = 1
    emulator.metadata = emulator.metadata | {"render_fps": 60}
    if sticky_actions is not None:
        chance = checks.number("sticky_actions", sticky_actions, low=0, high=1)
        emulator.ale.setFloat("repeat_action_probability", chance)
        emulator.load_game()


def is_ale(env: Any) -> bool:
    return type(env).__module__ == "ale_py.vector_env"


class BatchedAtari(BatchedWrapper):
    """Takes the arguments of `ale_py.AtariVectorEnv`, but keeps the game's own scores.

    Clipped rewards and lost lives change only what is learned from. ALE cannot render a batch, so
    `render` gives each game's newest frame as the agent sees it.
    """

    def __init__(
        self,
        env_id: str,
        num_envs: int,
        *,
        reward_clipping: bool = True,
        episodic_life: bool = False,
        life_loss_info: bool = False,
        obs_type: str | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        if obs_type is not None:  # As a single game takes it.
            kwargs["grayscale"] = {"grayscale": True, "rgb": False}[obs_type]
        super().__init__(gym.make_vec(env_id, num_envs, reward_clipping=False, **kwargs))
        self._clips, self._ends_at_lost_life = reward_clipping, episodic_life or life_loss_info
        self.history_steps = (self.single_observation_space.shape or (1,))[0] - 1
        self.metadata = self.metadata | {"render_fps": _FRAMES_PER_SECOND}
        self.frames_per_step = kwargs.get("frameskip", gym.spec(env_id).kwargs["frameskip"])

    @classmethod
    def in_place_of(cls, games: Any) -> "BatchedAtari":
        """Close the games that `gymnasium.make_vec` made, and make them again as ours."""
        games.close()
        return cls(games.spec.id, **games.spec.kwargs | {"num_envs": games.num_envs})

    def reset(self, **kwargs: Any) -> Any:
        obs, info = self.env.reset(**kwargs)
        self._lives, self._render = np.array(info["lives"]), lambda: obs[:, -1]
        return obs, info

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if self._clips:
            info["learning_reward"] = reward.clip(-1, 1)
        if self._ends_at_lost_life:
            info["learning_terminated"] = info["lives"] < self._lives
        self._lives, self._render = np.array(info["lives"]), lambda: obs[:, -1]
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._render()
