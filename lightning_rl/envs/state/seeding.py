"""Making an episode follow its seed, also where `reset(seed=...)` alone would not."""

import copy
import inspect
import random
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from lightning_rl.core.seeds import spawn_seed
from lightning_rl.envs.reading.batched import layers
from lightning_rl.envs.state.attributes import Attributes

# `benchmarks/resumes.py` shows that their episodes depend on nothing but the seed and the actions.
_VERIFIED_PACKAGES = (
    *("gymnasium.", "ale_py.", "minatar.", "mo_gymnasium.", "shimmy."),
    *("pettingzoo.classic.", "pettingzoo.utils.", "mpe2."),
)
# Gymnasium's `Transform...` wrappers call the user's function, and Minecart draws through SciPy.
_NOT_VERIFIED = ("Transform", "VectorizeTransform", "Minecart")
_OUR_WRAPPERS = "lightning_rl.envs."
_LARGEST_TYPED_SEED = 2**64
_SPACES = ("action_space", "observation_space")


def is_verified(layer: Any) -> bool:
    if getattr(type(layer), "holds_no_state", False):
        return True
    module = type(layer).__module__
    if module.startswith(_OUR_WRAPPERS):
        return bool(getattr(layer, "is_verified", isinstance(layer, gym.Wrapper)))
    is_exception = type(layer).__name__.startswith(_NOT_VERIFIED)
    return module.startswith(_VERIFIED_PACKAGES) and not is_exception


class Seeder:
    """Call it with the seed before each reset of `env`, which has just been built."""

    def __init__(self, env: Any) -> None:
        self._simulator, stack = env.unwrapped, list(layers(env))
        self._is_verified = all(map(is_verified, stack))
        for name in () if self._is_verified else _SPACES:
            # Copies that share a space, as one defined on the class, would share its generator.
            if isinstance(space := inspect.getattr_static(self._simulator, name, None), gym.Space):
                setattr(self._simulator, name, copy.deepcopy(space))
        self._places = [
            (owner, name)
            for layer in stack
            if not is_verified(layer)
            for owner, name in Attributes(layer).places()
            if name != "_np_random" and _has_no_seed(vars(owner)[name])
        ]
        copies = self._simulator.envs if isinstance(self._simulator, SyncVectorEnv) else ()
        self._of_copies = list(map(Seeder, copies))
        # In Gymnasium's batches of copies it only shows theirs, and cannot be set.
        attribute = inspect.getattr_static(self._simulator, "np_random", None)
        is_read_only = isinstance(attribute, property) and attribute.fset is None
        self._sets_generator = not (is_verified(self._simulator) or is_read_only)
        self._renews_world = type(self._simulator).__module__ in (
            "gymnasium.envs.box2d.bipedal_walker",
            "gymnasium.envs.box2d.car_racing",
        )

    def __call__(self, seed: int) -> None:
        simulator = self._simulator
        if self._renews_world:
            _renew_world(simulator)
        for row, seeder in enumerate(self._of_copies):
            seeder(seed + row)
        if self._is_verified:
            return
        # An environment may draw from its spaces, as for an opponent's moves.
        for offset, name in enumerate(_SPACES, 1):
            if (space := getattr(simulator, name, None)) is not None:
                space.seed(seed + offset)
        if self._sets_generator:  # Its `reset` may not pass the seed on.
            simulator.np_random = np.random.default_rng(seed)
        for position, (owner, name) in enumerate(self._places):
            _reseed(getattr(owner, name, None), spawn_seed(seed, position) % 2**32)


def _has_no_seed(value: Any) -> bool:
    """A generator that its owner has seeded is left alone. Python's does not show whether it is."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        source: Any = value._bit_generator.seed_seq  # type: ignore[union-attr]
        return isinstance(getattr(source, "entropy", None), int) and (
            source.entropy >= _LARGEST_TYPED_SEED
        )
    return type(value) is random.Random


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(seed)


def _renew_world(simulator: Any) -> None:
    """A Box2D world numbers its bodies by those that it had before, which changes its sums."""
    simulator._destroy()
    vars(simulator).update(dict.fromkeys({"terrain", "road"} & vars(simulator).keys()))
    simulator.world = type(simulator.world)(gravity=tuple(simulator.world.gravity))
