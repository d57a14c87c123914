"""The Arcade Learning Environment's own batched games, which preprocess their frames."""

from typing import Any

import gymnasium as gym
import numpy as np

from lightning_rl.envs.reading.batched import BatchedWrapper

_FRAMES_PER_SECOND = 60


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
