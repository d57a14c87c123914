"""The source whose environments each hold several agents."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import pytorch_lightning as pl

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError
from lightning_rl.core.records import Steps
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.records import EnvFailure, Episode, Tick
from lightning_rl.training.actor import Actor
from lightning_rl.training.agents.casting import Casting
from lightning_rl.training.agents.contestants import Acting, ByPolicy, Contestant
from lightning_rl.training.agents.games import scored
from lightning_rl.training.agents.ledgers import JointLedger, Ledger, Played
from lightning_rl.training.agents.pool import Pool
from lightning_rl.training.collecting.lockstep import Lockstep
from lightning_rl.training.collecting.logged_steps import as_learned
from lightning_rl.training.context import data_of, learner_of
from lightning_rl.training.listener import EpisodeEnd
from lightning_rl.training.pace import Quota

_LONGEST_WAIT = 100_000


def casting_of(trainer: pl.Trainer) -> Casting:
    learner = learner_of(trainer)
    seed = spawn_seed(data_of(trainer).seed, "casting", trainer.global_rank, learner.clock.steps)
    return (Pool if learner.agents.pool_share else Casting)(learner, seed)


class Tables(Lockstep):
    """Steps all tables together. Each agent that the learner plays at one of them is a stream.

    A step counts once its outcome is known, so a piece takes as many ticks as its steps need. It
    has at least one step of each policy.
    """

    def __init__(self, trainer: pl.Trainer) -> None:
        self.casting = casting_of(trainer)  # First, as it may refuse a player.
        super().__init__(trainer)
        learner, self._seats = self._learner, self.casting.seats
        shape = (self._seats, self._env.num_envs, lambda: learner.gamma)
        self._is_joint = is_joint = learner.needs().joint
        self._ledger = JointLedger(*shape) if is_joint else Ledger(*shape, team=learner.agents.team)
        self._completed: list[Steps] = []
        self._numbers = np.tile(self._seats.roster.policy_numbers, self._env.num_envs)
        # The policies that have no step among those.
        self._waiting = set(self._numbers.tolist())
        self._peers = [Acting(Actor(peer)) for peer in learner.peers]
        for number, peer in enumerate(learner.peers):
            peer.rng = np.random.default_rng(spawn_seed(self._seeds[0], "policy", number))
        # By the name of their player, flags of the rows that it plays now.
        self._rows: dict[str | None, np.ndarray] = {}

    def start(self) -> None:
        super().start()
        self.casting.seated = [[] for _ in range(self._env.num_envs)]
        self._recast(range(self._env.num_envs))

    def collect(self, actor: Actor, quota: Quota) -> Steps:
        ranks, wanted = self._ranks, quota.ticks * self._env.num_envs
        goal, ticks = self._clock.steps + wanted * ranks.size, itertools.count(1)
        own = ByPolicy(self._seats, [Acting(actor), *self._peers]) if self._peers else Acting(actor)
        self.casting.before_collect()
        while True:
            played = self._play(own)
            with self._dataset.stopwatch.timing("storing"):
                self._clock.count_steps(ranks.total(self._enter(played)))
                self._end_episodes(played.tick)
            for watcher in self._watchers:
                watcher.on_tick(self._trainer, self._runner.render)
            if self._counts_episodes:
                quota.episodes -= ranks.total(len(played.tick.episodes))
            is_full = self._clock.steps >= goal or quota.episodes <= 0
            if is_full and not ranks.any(bool(self._waiting)):
                return self._take_steps()
            if next(ticks) > _LONGEST_WAIT and self._waiting:
                names, number = self._seats.names, min(self._waiting)
                raise RunError(
                    f"The policy of {names[self._seats.roster.policy_numbers.index(number)]} has "
                    f"had no step in {_LONGEST_WAIT:,} turns of the environment, so it cannot "
                    "learn. Give it an agent that takes part, by data.agents.policies and fixed."
                )

    def salvage(self) -> Steps | None:
        return self._take_steps() if self._completed else None

    def state_dict(self, *, after_failure: bool) -> dict[str, Any]:
        own = {"ledger": self._ledger.state_dict(), "casting": self.casting.state_dict()}
        own["peers"] = {str(k): peer.state_dict() for k, peer in enumerate(self._peers)}
        return super().state_dict(after_failure=after_failure) | own

    def load_state_dict(self, state: Mapping[str, Any]) -> list[str]:
        if "ledger" in state:  # Or else the run has only learned from logged steps.
            self._ledger.load_state_dict(state["ledger"])
            self.casting.load_state_dict(state["casting"])
            self._recast([])
            for k, peer in enumerate(self._peers):
                peer.load_state_dict(state["peers"][str(k)])
        return super().load_state_dict(state)

    def _play(self, own: Contestant) -> Played:
        seats, lap, now = self._seats, self._dataset.stopwatch.add, perf_counter()
        turn, learns = seats.turn(self._runner.view.obs), self._rows[None]
        actions, chosen = np.zeros((len(learns), seats.width)), {}
        for name, rows in self._rows.items():
            if (part := turn.of(rows)).moves.any():
                chosen[name] = (own if name is None else self.casting.players[name])(part)
                actions[part.moves] = chosen[name].action.reshape(actions.shape)[part.moves]
        now = lap("acting", now)
        try:
            tick = self._runner.step(seats.table_actions(actions))
        except EnvFailure as failure:
            raise self._last_failure(failure) from failure
        lap("environment", now)
        return Played(turn.of(learns), chosen.get(None), tick, learns)

    def _enter(self, played: Played) -> int:
        """Keep the steps that a tick completes, and return how many they are."""
        if (steps := self._ledger.enter(played)) is None:
            return 0
        self._completed.append(steps)
        streams = steps.stream if steps.valid is None else steps.stream[steps.valid]
        self._waiting.difference_update(self._numbers[streams].tolist())
        return len(streams)

    def _take_steps(self) -> Steps:
        pieces, self._completed = self._completed, []
        self._waiting = set(self._numbers.tolist())
        steps = Steps(**nested.join(list(map(vars, pieces)), np.concatenate))
        steps.reward = as_learned(self._learner, steps.reward, None)
        return steps

    def _end_episodes(self, tick: Tick) -> None:
        current = self._learner.episode_metrics() if tick.episodes else {}
        for table, episode in tick.episodes.items():
            returns = episode.objectives or (episode.total,)
            self.casting.on_result(self.casting.seated[table], returns)
            result = replace(self._scored(table, episode), details=episode.details | current)
            self.ended.append(EpisodeEnd(self._clock.steps, result))
        if tick.episodes:
            self._recast(tick.episodes)
        if tick.restarts:
            self._count_restarts(tick.restarts)
            self._lose(tick.lost)

    def _lose(self, episodes: Mapping[int, Episode]) -> None:
        """Close these tables' streams as truncated, at the last step whose outcome is known."""
        count = self._seats.count
        streams = [table * count + seat for table in episodes for seat in range(count)]
        self._ledger.forget(streams)
        for stream in streams:
            latest = next((x for x in reversed(self._completed) if stream in x.stream), None)
            if latest is None:
                self._dataset.buffer.end_episodes([stream // count if self._is_joint else stream])
            else:
                latest.truncated[latest.stream == stream] = True
        super()._lose({table: self._scored(table, x) for table, x in episodes.items()})
        self._recast(episodes)

    def _scored(self, table: int, episode: Episode) -> Episode:
        return scored(episode, self._seats, [x is None for x in self.casting.seated[table]])

    def _recast(self, tables: Any) -> None:
        seated = self.casting.seated
        for table in tables:
            seated[table] = self.casting.cast(table)
        names = [name for cast in seated for name in cast]
        self._rows = {x: np.array([y == x for y in names]) for x in dict.fromkeys([None, *names])}
