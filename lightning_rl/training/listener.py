"""Callback hooks for what only reinforcement learning has."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pytorch_lightning as pl

from lightning_rl.core.records import Steps
from lightning_rl.envs.playing import Score
from lightning_rl.envs.records import Episode


class EpisodeEnd(NamedTuple):
    step: int
    episode: Episode


class GameEvent(NamedTuple):
    """An item of `info["events"]`, from environment number `env` over all ranks."""

    step: int
    env: int
    fields: dict[str, Any]


class Listener(pl.Callback):
    """A callback that also hears of episodes. Every rank hears of all ranks' episodes.

    Examples:
        >>> class Announce(rl.Listener):
        ...     def on_evaluation(self, trainer, score):
        ...         print(score.mean_return)
        >>> trainer = rl.Trainer(callbacks=[Announce()])
    """

    def on_environments_open(self, trainer: pl.Trainer) -> None:
        """Called before the first step, when the training environments are open and reset."""

    def on_ready(self, trainer: pl.Trainer) -> None:
        """Called after every callback's `on_train_start`, and before the next round."""

    def on_episodes(self, trainer: pl.Trainer, episodes: Sequence[EpisodeEnd]) -> None:
        """Called after a round in which training episodes ended."""

    def on_events(self, trainer: pl.Trainer, events: Sequence[GameEvent]) -> None:
        """Called after a round in which training environments reported events."""

    def on_steps(self, trainer: pl.Trainer, steps: Steps) -> None:
        """Called with this rank's steps as they reach the buffer, before they are learned from."""

    def on_tick(self, trainer: pl.Trainer, render: Callable[[], Any]) -> None:
        """Called when this rank's environments have stepped. `render` draws the first of them."""

    def on_evaluation(self, trainer: pl.Trainer, score: Score) -> None:
        """Called after each periodic evaluation."""

    def on_metrics(self, trainer: pl.Trainer, metrics: Mapping[str, float]) -> None:
        """Called with the values of each point that the run logs."""
