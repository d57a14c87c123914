"""From an `EnvConfig` to a Gymnasium environment, single or batched."""

import difflib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from lightning_rl.core.errors import UsageError, describe, is_command_line, notices
from lightning_rl.envs.agents.table import Table, is_game, table_for
from lightning_rl.envs.building import optional_packages
from lightning_rl.envs.building.game_reward import with_game_rewards
from lightning_rl.envs.config import NO_ENV, TRAINING_ONLY, EnvConfig
from lightning_rl.envs.foreign.base import ForeignBatch
from lightning_rl.envs.foreign.batched_env import as_vector_env, is_batched_env, is_maniskill_id
from lightning_rl.envs.foreign.vec_env import VecEnvBatch, is_sb3
from lightning_rl.envs.games.atari import BatchedAtari, is_ale
from lightning_rl.envs.games.diambra import Diambra
from lightning_rl.envs.games.dm_env import DmEnv
from lightning_rl.envs.games.env_pool import ENVPOOL_PREFIX, SeededPool, is_pool
from lightning_rl.envs.reading.batched import (
    AsNumpy,
    Batched,
    keep_final_observations,
    keep_fractions,
    layers,
    with_own_metadata,
)
from lightning_rl.envs.reading.masks import with_found_masks
from lightning_rl.envs.reading.signals import sum_over_skipped_frames, with_five_values
from lightning_rl.envs.records import ENV_ERRORS
from lightning_rl.envs.state import global_generators
from lightning_rl.envs.timeout import limited
from lightning_rl.settings import variables
from lightning_rl.settings.class_paths import ClassSpec, import_module, import_path

Env = gym.Env[Any, Any]
_USE_COPIES = "set data.env.vectorized to false, and data.env.num_envs makes the copies"
_DISPLAY_VARIABLES = {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"}
_claimed: WeakValueDictionary[int, Any] = WeakValueDictionary()


def make_env(config: EnvConfig, **kwargs: Any) -> Any:
    """Make one environment or batched simulator, with wrappers. `kwargs` add to the config's."""
    return make_copy(config, 0, **kwargs)


def make_copy(config: EnvConfig, number: int, /, **kwargs: Any) -> Any:
    """What a constructor draws from the global generators depends on the copy's `number` alone.

    So a resume and a worker build the same copies, and evaluation builds the first of them.
    """
    with global_generators.apart(number):
        env = _unwrapped(config, config.kwargs | kwargs)
        if is_game(env):
            return table_for(_wrapped_game(env, config.wrappers), config)
        env = with_five_values(env) if config.signals else env
        find_masks = with_found_masks if config.find_masks is not False else lambda env: env
        for position, wrapper in enumerate(config.wrappers):
            env = _wrapped(find_masks(env), f"data.env.wrappers.{position}", wrapper)
    if config.signals:
        sum_over_skipped_frames(env, config.signals)
    if config.wrappers and isinstance(env, VectorEnv):
        env = AsNumpy(env)
    return with_game_rewards(find_masks(env))


def _unwrapped(config: EnvConfig, kwargs: dict[str, Any]) -> Any:
    if config.id == NO_ENV:
        raise UsageError("The run has no environment to play in. Give one as data.env.id.")
    if sys.platform == "linux" and not os.environ.keys() & _DISPLAY_VARIABLES:
        os.environ["SDL_VIDEODRIVER"] = "KMSDRM,offscreen,dummy"  # SDL's search would complain.
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    arguments = variables.revealed("data.env.kwargs", kwargs)
    try:
        env = with_own_metadata(partial(_call, config.factory or _maker(config), config, arguments))
        if isinstance(env, VectorEnv):
            env = _adapted(env)
        elif not isinstance(env, gym.Env) and hasattr(env, "observation_spec"):
            env = DmEnv(env)
    except UsageError:
        raise
    except ENV_ERRORS as error:
        raise UsageError(
            f"Making data.env.id={config.name!r} with data.env.kwargs="
            f"{variables.as_written(kwargs)} raised {describe(error)}"
        ) from error
    if not (
        is_game(env) or isinstance(env, VectorEnv if config.vectorized else gym.Env | VectorEnv)
    ):
        wanted = (
            f"a gymnasium.vector.VectorEnv; for a single environment, {_USE_COPIES}"
            if config.vectorized
            else "a gymnasium.Env, a gymnasium.vector.VectorEnv, a dm_env.Environment, or "
            "PettingZoo's ParallelEnv or AECEnv"
        )
        raise UsageError(
            f"data.env.id={config.name!r} gave a {type(env).__name__}. It must give {wanted}."
        )
    return env


def claim(env: Any) -> None:
    """Refuse an environment that is being stepped already, as another copy or for evaluation."""
    for simulator in _simulators(env):
        if id(simulator) in _claimed:
            raise UsageError(
                f"The same {type(simulator).__name__} was given for two environments, whose steps "
                "would be mixed. Each copy and each evaluation needs its own: let the factory make "
                "a new one at every call."
            )
        _claimed[id(simulator)] = simulator


def _simulators(env: Any) -> list[Any]:
    if isinstance(env, Table):
        return [env.simulator]
    copies = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else []
    adapted = [env.unwrapped.adapted] if isinstance(env.unwrapped, ForeignBatch) else []
    return [x.unwrapped for x in (env, *copies, *adapted)]


def close_env(env: Any, timeout: float | None = None) -> None:
    """A failure to close must neither end a run nor hide the error that did."""
    for simulator in _simulators(env):
        _claimed.pop(id(simulator), None)
    try:
        with _pygame_kept() if _claimed else nullcontext():
            limited(env.close, timeout)()
    except ENV_ERRORS as error:
        notices.warning("Closing the environment raised %s", describe(error))


@contextmanager
def _pygame_kept() -> Iterator[None]:
    """Many environments shut all of pygame down as they close, and with it the others' fonts."""
    pygame: Any = sys.modules.get("pygame") or SimpleNamespace(quit=None)
    original, pygame.quit = pygame.quit, lambda: None
    try:
        yield
    finally:
        pygame.quit = original


def _call(maker: Callable[..., Any], config: EnvConfig, kwargs: dict[str, Any]) -> Any:
    """Without `vectorized`, a maker is given `num_envs` once it is clear that it makes a batch."""

    def make(**size: int) -> Any:
        env = maker(**kwargs | size)
        if is_sb3(env):
            return VecEnvBatch(env, find_masks=config.find_masks is not False)
        return as_vector_env(env) if is_batched_env(env) else env

    sized = partial(make, num_envs=config.num_envs)
    if config.vectorized:
        if "num_envs" in kwargs:
            raise UsageError("Remove data.env.kwargs.num_envs, and set data.env.num_envs.")
        return sized()
    size = None
    with suppress(ValueError):  # A compiled class may have no signature.
        size = None if "num_envs" in kwargs else inspect.signature(maker).parameters.get("num_envs")
    if size is not None and size.default is size.empty:
        return sized()
    env = make()
    if size is not None and isinstance(env, VectorEnv) and config.num_envs not in (1, env.num_envs):
        close_env(env)
        return sized()
    return env


def _adapted(env: Batched) -> Batched:
    keep_final_observations(env)
    keep_fractions(env)
    *wrappers, simulator = layers(outermost := AsNumpy(env))
    if is_pool(simulator):
        wrappers[-1].env = SeededPool(simulator)
    elif is_ale(simulator) and simulator.spec and not isinstance(wrappers[-1], BatchedAtari):
        wrappers[-1].env = BatchedAtari.in_place_of(simulator)
    return outermost


def _wrapped(env: Any, key: str, wrapper: Any) -> Any:
    if isinstance(wrapper, dict):
        wrapper = {name: x for name, x in wrapper.items() if name != TRAINING_ONLY}
    if function := _function_in(key, wrapper):
        arguments = (wrapper.get("init_args") if isinstance(wrapper, dict) else None) or {}
        wrapped = ClassSpec(function, arguments).build(key, env)
        if not isinstance(wrapped, VectorEnv if isinstance(env, VectorEnv) else gym.Env):
            raise UsageError(f"{key} returned {wrapped!r}. Let it return the wrapped environment.")
        return wrapped
    spec: ClassSpec[Any] = ClassSpec.parse(key, wrapper, (gym.Wrapper, VectorWrapper))
    name, is_batched = spec.cls.__name__, isinstance(env, VectorEnv)
    if is_batched and not issubclass(spec.cls, VectorWrapper):
        twin = f".{name}" if name in gym.wrappers.vector.__all__ else ""
        raise UsageError(
            f"{key}: {name} wraps a single environment, and this one is batched. Use "
            f"gymnasium.wrappers.vector{twin} or a VectorWrapper of your own; or {_USE_COPIES}."
        )
    if not is_batched and not issubclass(spec.cls, gym.Wrapper):
        raise UsageError(
            f"{key}: {name} wraps a batched simulator, and this environment is single. Use a "
            "gymnasium.Wrapper, or set data.env.vectorized to true."
        )
    return spec.build(key, env)


def _wrapped_game(game: Any, wrappers: list[Any]) -> Any:
    for position, wrapper in enumerate(wrappers):
        key = f"data.env.wrappers.{position}"
        given = wrapper if isinstance(wrapper, dict) else {"class_path": wrapper}
        target: Any = given.get("class_path")
        if isinstance(target, str):
            target = import_path(f"{key}.class_path", target)
        is_gymnasiums = isinstance(target, type) and issubclass(target, gym.Env | VectorEnv)
        if not is_gymnasiums:
            game = ClassSpec(target, given.get("init_args") or {}).build(key, game)
        if is_gymnasiums or not is_game(game):
            raise UsageError(
                f"{key} must take a PettingZoo environment and give one, as SuperSuit's do. "
                "Wrappers of a single agent's environment do not fit."
            )
    return game


def _function_in(key: str, wrapper: Any) -> Any:
    target = wrapper.get("class_path") if isinstance(wrapper, dict) else wrapper
    target = import_path(f"{key}.class_path", target) if isinstance(target, str) else target
    return target if callable(target) and not isinstance(target, type) else None


def _maker(config: EnvConfig) -> Callable[..., Any]:
    name = config.name
    module, _, env_id = name.rpartition(":")
    if module:
        import_module("data.env.id", module)
    defaults = optional_packages.load_extra(env_id)
    if env_id.startswith(ENVPOOL_PREFIX):
        make_pool = importlib.import_module("envpool").make_gymnasium
        task = env_id.removeprefix(ENVPOOL_PREFIX)
        return lambda num_envs, **kwargs: make_pool(task, num_envs=num_envs, **kwargs)
    single: Callable[..., Any]
    if optional_packages.BSUITE_SETTING.fullmatch(env_id):
        single = partial(optional_packages.make_bsuite, env_id)
    elif env_id.startswith(optional_packages.DIAMBRA_PREFIX):
        single = partial(Diambra, env_id.removeprefix(optional_packages.DIAMBRA_PREFIX))
    elif env_id.startswith(optional_packages.OPEN_SPIEL_PREFIX):
        adapter = importlib.import_module("lightning_rl.envs.games.open_spiel").OpenSpiel
        single = partial(adapter, env_id.removeprefix(optional_packages.OPEN_SPIEL_PREFIX))
    elif env_id == optional_packages.BOXING_DUEL:
        single = importlib.import_module("lightning_rl.envs.games.boxing_duel").BoxingDuel
    elif env_id in gym.registry:
        spec = gym.spec(env_id)
        is_only_batched = spec.entry_point is None or is_maniskill_id(spec)
        if is_only_batched or (config.vectorized and _has_batched_form(spec, config)):
            return _batched_maker(spec)
        # Gymnasium's checker only warns, and only at first; `CheckedEnv` checks every step.
        source = optional_packages.as_dm_env(spec) if spec.namespace == "bsuite" else env_id
        single = partial(gym.make, source, disable_env_checker=True, **defaults)
    elif env_id in (games := optional_packages.pettingzoo_makers()):
        single = partial(games[env_id], **defaults)
    elif "." in name and all(part.isidentifier() for part in name.split(".")):
        maker: Callable[..., Any] = import_path("data.env.id", name)
        return maker
    else:
        raise _unknown(name, env_id)
    if config.vectorized:
        raise UsageError(
            f"data.env.id={name!r} has no batched simulator (no vector_entry_point). "
            f"So {_USE_COPIES}."
        )
    return single


def _has_batched_form(spec: Any, config: EnvConfig) -> bool:
    return spec.vector_entry_point is not None or "vectorization_mode" in config.kwargs


def _batched_maker(spec: Any) -> Callable[..., Any]:
    def make(num_envs: int, **kwargs: Any) -> Any:
        if spec.additional_wrappers and "vectorization_mode" not in kwargs:  # As in ManiSkill.
            return gym.make(spec.id, num_envs=num_envs, disable_env_checker=True, **kwargs)
        is_ale = str(spec.vector_entry_point).startswith("ale_py.")
        maker = BatchedAtari if is_ale and "vectorization_mode" not in kwargs else gym.make_vec
        return maker(spec.id, num_envs, **kwargs)

    return make


def _unknown(name: str, env_id: str) -> UsageError:
    ids = [*gym.registry, *optional_packages.pettingzoo_makers(), optional_packages.BOXING_DUEL]
    versions = [known for known in ids if known.startswith(f"{env_id}-v")]
    nearest = versions[-1:] or difflib.get_close_matches(env_id, ids, n=1)
    registering = "add --allow_import my_module" if is_command_line.get() else "import my_module"
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return UsageError(
        f"data.env.id={name!r} is not registered. {hint}For an environment of your own, "
        f"write my_module:MyEnv-v0 or my_module.MyEnv, or {registering}."
    )
