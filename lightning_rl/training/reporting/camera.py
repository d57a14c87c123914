"""A policy's episodes as pictures, for evaluation videos and for `play`."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError, describe
from lightning_rl.core.spaces import Names
from lightning_rl.envs.building.naming import find_names
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Game
from lightning_rl.envs.reading.batched import layers
from lightning_rl.envs.records import Episode
from lightning_rl.envs.runner import open_for_playing
from lightning_rl.media.overlay import with_overlay
from lightning_rl.media.pictures import as_picture, fit_width
from lightning_rl.training.actor import Player
from lightning_rl.training.agents.contestants import Contestant, seats_of
from lightning_rl.training.agents.games import Seating, learning_seats, scored, usual_cast
from lightning_rl.training.learner import Learner, scores_of, values_of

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
        module: Learner,
        config: EnvConfig,
        max_episode_steps: int | None,
        *,
        overlay: bool,
        deterministic: bool,
        aim: int | None = None,
    ) -> None:
        self._cap, self._deterministic = max_episode_steps, deterministic
        self._module, self._overlay, self._aim = module, overlay, aim
        kwargs = config.kwargs | {"render_mode": "rgb_array"}
        try:
            self._runner = open_for_playing(dataclasses.replace(config, kwargs=kwargs), 1)
        except UsageError as error:
            if "render" not in str(error.__cause__).lower():
                raise
            raise UsageError(
                f"{config.name} cannot be shown, as it does not take render_mode='rgb_array'."
            ) from error
        assert module.spaces is not None
        if module.spaces.agents is None:
            self._names = find_names(self._runner.env, config.names, module.spaces.objectives)
        skips = [getattr(layer, "frames_per_step", 1) for layer in layers(self._runner.env)]
        self.fps = (self._runner.env.metadata.get("render_fps") or _DEFAULT_FPS) / np.prod(skips)

    def film(self, seed: int, max_episode_steps: int | None = None) -> Iterator[np.ndarray]:
        """Yield a picture of each state, the last one too, and leave the result in `episode`."""
        game = Game(self._runner, range(seed, seed + 1), max_episode_steps or self._cap)
        module, style = self._module, {"deterministic": self._deterministic}
        assert module.spaces is not None
        with game.played():
            if module.spaces.agents is None:
                yield from self._pictures_of(
                    game, Player.of_game(module, seed, aim=self._aim, **style)
                )
            else:
                yield from self._pictures_of_table(game, usual_cast(module, seed, **style))

    def _pictures_of_table(self, game: Game, cast: Sequence[Contestant]) -> Iterator[np.ndarray]:
        """The overlay has each agent's return."""
        seats = seats_of(self._module)
        players, names = Seating(seats, cast), Names(objectives=seats.names)
        while True:
            (episode,), picture = game.episodes(), picture_of(self._runner.render)
            self.episode = scored(episode, seats, learning_seats(self._module))
            returns = episode.objectives or [episode.total] * seats.count
            numbers = {"step": game.steps, "return": returns}
            yield with_overlay(picture, numbers, names=names) if self._overlay else picture
            if game.is_over:
                return
            game.step(players(self._runner.view))

    def _pictures_of(self, game: Game, player: Player) -> Iterator[np.ndarray]:
        assert self._module.spaces is not None
        runner, before, objectives = self._runner, 0.0, self._module.spaces.objectives
        # A simulator that resets by itself may already show the next episode.
        while not (game.is_over and runner.view.episode_start[0]):
            action = player(runner.view).action
            inputs = player.seen, runner.view.action_mask
            (self.episode,) = game.episodes()
            earned: Any = np.array(self.episode.objectives or [self.episode.total] * objectives)
            numbers = {"step": game.steps, "return": earned, "reward": earned - before}
            picture, before = picture_of(runner.render), earned
            yield self._annotated(picture, inputs, action[0], numbers) if self._overlay else picture
            if game.is_over:
                break
            game.step(action)
        (self.episode,) = game.episodes()

    def close(self) -> None:
        self._runner.close()

    @torch.no_grad()
    def _annotated(
        self, picture: np.ndarray, inputs: nested.Tree, action: Any, numbers: dict[str, Any]
    ) -> np.ndarray:
        module = self._module
        assert module.spaces is not None
        obs, mask = module.tensors(nested.take_rows(inputs, [0]))
        numbers["value"] = values_of(module, obs, mask)[0]
        if (scores := scores_of(module, obs, mask)) is None:
            return with_overlay(picture, numbers, names=self._names)
        counts = discrete_counts(module.spaces.action)
        chosen = np.ravel(action)[: len(counts)].astype(int).tolist()
        branches = np.split(scores[0], np.cumsum(counts)[:-1])
        return with_overlay(picture, numbers, branches, chosen, self._names)
