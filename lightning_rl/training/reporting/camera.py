"""Greedy episodes as pictures, for evaluation videos and for `play`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from lightning_rl.envs.checked_env import CheckedEnv
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.episodes import episode_cap, naming_step
from lightning_rl.envs.make import layers
from lightning_rl.envs.records import Episode, stack_views
from lightning_rl.errors import UsageError, describe
from lightning_rl.media.overlay import with_overlay
from lightning_rl.media.pictures import as_picture, fit_width
from lightning_rl.spaces import choice_counts
from lightning_rl.training.agent import Agent

_NARROWEST, _WIDEST = 240, 480
_DEFAULT_FPS = 30


def picture_of(render: Callable[[], Any]) -> np.ndarray:
    try:
        return fit_width(as_picture(render()), _NARROWEST, _WIDEST)
    except Exception as error:
        raise UsageError(
            "The environment cannot be shown: with render_mode='rgb_array', its render() must "
            f"return an image, but that led to {describe(error)}"
        ) from error


class Camera:
    """Plays on an environment of its own. With `overlay`, pictures show rewards and values too."""

    episode: Episode

    def __init__(
        self,
        module: Agent,
        config: EnvConfig,
        max_episode_steps: int | None,
        *,
        overlay: bool,
    ) -> None:
        self._cap = max_episode_steps
        self._module, self._overlay = module, overlay
        kwargs = config.kwargs | {"render_mode": "rgb_array"}
        try:
            self._env = CheckedEnv(dataclasses.replace(config.for_playing(), kwargs=kwargs))
        except UsageError as error:
            if "render" not in str(error.__cause__).lower():
                raise
            raise UsageError(
                f"{config.name} cannot be shown, as it does not take render_mode='rgb_array'."
            ) from error
        skips = [getattr(layer, "frames_per_step", 1) for layer in layers(self._env.env)]
        self.fps = (self._env.env.metadata.get("render_fps") or _DEFAULT_FPS) / np.prod(skips)

    def film(self, seed: int, max_episode_steps: int | None = None) -> Iterator[np.ndarray]:
        """Yield a picture of each state, the last one too, and leave the result in `episode`."""
        env, cap = self._env, episode_cap(self._env, max_episode_steps or self._cap)
        episode, reward = None, 0.0
        with naming_step(env, seed):
            env.reset(seed)
            while True:
                action = self._module.greedy_action(env.view)
                yield self._picture(action, reward)
                if episode is not None or env.length >= cap:
                    break
                before = env.rewards
                episode = env.step(action).episode
                reward = env.rewards - before
        self.episode = episode or env.episode(finished=False)

    def close(self) -> None:
        self._env.close()

    def _picture(self, action: Any, reward: Any) -> np.ndarray:
        picture = picture_of(self._env.env.render)
        return self._annotated(picture, action, reward) if self._overlay else picture

    @torch.no_grad()
    def _annotated(self, picture: np.ndarray, action: Any, reward: Any) -> np.ndarray:
        env, module = self._env, self._module
        obs, mask = module.tensors(stack_views([env.view])[:2])
        numbers = {"step": env.length, "return": env.rewards, "reward": reward}
        numbers["value"] = module.value(obs, mask)[0].numpy(force=True)
        if (scores := module.action_scores(obs, mask)) is None:
            return with_overlay(picture, numbers)
        branches = scores[0].cpu().split(choice_counts(env.env.action_space))
        return with_overlay(
            picture, numbers, [x.numpy() for x in branches], np.ravel(action).tolist()
        )
