"""The source for a simulator whose tensors are on the learner's GPU, which then never waits."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from lightning_rl.core import nested
from lightning_rl.core.actions import is_mixed
from lightning_rl.core.entities import Entities
from lightning_rl.core.records import Actions, Steps
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.envs.reading.batched import AsNumpy, declared_mode, layers
from lightning_rl.envs.runners.batched import VectorRunner
from lightning_rl.functional.members import tensor_decoder
from lightning_rl.system.transfers import fetch_any
from lightning_rl.training.actor import Actor
from lightning_rl.training.collecting.lockstep import Lockstep
from lightning_rl.training.context import data_of
from lightning_rl.training.pace import Quota


class OnDevice(Lockstep):
    """Plays a whole rollout in tensors, and copies it to the host at once.

    The runner then takes it step by step, with all its checks, so an error still names its step.
    Where anything must be decided between two steps, it is a plain `Lockstep`.
    """

    def __init__(self, trainer: pl.Trainer) -> None:
        super().__init__(trainer)
        spaces, env = data_of(trainer).spaces, self._env
        decides = env.schedules or env.max_restarts or env.step_timeout
        self._is_free = not (decides or self._watchers or self._counts_episodes)
        leaves = nested.leaves(leaf_spaces(spaces.observation))
        is_padded = any(isinstance(x, Entities) for x in leaves)  # The host does that.
        self._is_free &= not (is_mixed(spaces.action) or is_padded)
        if self._is_free:
            self._decode = tensor_decoder(spaces.action, spaces.action_range, self._learner.device)

    def collect(self, actor: Actor, quota: Quota) -> Steps:
        if (simulator := self._simulator()) is None:
            return super().collect(actor, quota)
        quota.ticks = quota.ticks_left
        with self._dataset.stopwatch.timing("environment"):
            actions, results = _on_host(self._play(simulator.env, quota.ticks))
        simulator.played.extend(results)
        chosen = map(Actions, actions)
        return self._step_by(lambda view: next(chosen, None) or actor(view), quota)

    def _simulator(self) -> AsNumpy | None:
        """A wrapper's last observations are checked at each step, so it must have none."""
        runner = self._runner
        if not (self._is_free and isinstance(runner, VectorRunner)):
            return None
        env, is_plain = runner.env, runner.view.action_mask is None
        is_plain &= declared_mode(env) in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP)
        if not (is_plain and isinstance(env, AsNumpy) and len(list(layers(env))) == 2):
            return None
        return env if env.tensor_device == self._learner.device else None

    def _play(self, simulator: Any, ticks: int) -> tuple[tuple[Tensor, ...], tuple[Any, ...]]:
        """Return the actions and what each step gave. A failure is the last of those."""
        learner, actions, results = self._learner, [], []
        obs = first = learner.tensors(self._runner.view.obs)
        undrawn = learner.rng.bit_generator.state
        for noise in learner.tensors(self._noises(ticks)):
            actions.append(learner.act_in_tensors(nested.map_leaves(torch.clone, obs), noise))
            try:
                results.append(nested.map_leaves(_kept, simulator.step(self._decode(actions[-1]))))
            except Exception as error:
                results.append(error)
                break
            try:
                obs = nested.join([first, results[-1][0]], _in_form)
            except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
                # The runner reads it or says what is wrong, and later steps draw their own noise.
                learner.rng.bit_generator.state = undrawn
                self._noises(len(actions))
                break
        return tuple(actions), tuple(results)

    def _noises(self, ticks: int) -> np.ndarray:
        return np.stack([self._learner.acting_noise(self._env.num_envs) for _ in range(ticks)])


def _in_form(pair: Sequence[Tensor]) -> Tensor:
    example, given = pair
    return given.to(example).view_as(example)


def _kept(value: Any) -> Any:
    """A simulator may reuse its arrays."""
    return value.detach().clone() if isinstance(value, Tensor) else copy.deepcopy(value)


def _on_host(tree: nested.Tree) -> nested.Tree:
    tensors: list[Tensor] = []
    nested.map_leaves(lambda x: tensors.append(x) if isinstance(x, Tensor) else None, tree)
    arrays = iter(fetch_any(tensors))
    return nested.map_leaves(lambda x: next(arrays) if isinstance(x, Tensor) else x, tree)
