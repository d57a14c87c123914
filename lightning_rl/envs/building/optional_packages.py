"""Environments of the optional packages: their ids work with no import by the user."""

import contextlib
import importlib
import importlib.resources
import io
import platform
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym

from lightning_rl.core.errors import UsageError, suggest
from lightning_rl.envs.games.dm_env import DmEnv
from lightning_rl.envs.games.env_pool import ENVPOOL_PREFIX

# The mapping of bsuite's own sweep. Without one, each copy would be a different task.
_BSUITE_MAPPING_SEED = 42
DIAMBRA_PREFIX, OPEN_SPIEL_PREFIX = "diambra/", "open_spiel/"
BOXING_DUEL = "boxing_duel"
BSUITE_SETTING = re.compile(r"[a-z_]+/\d+")


@dataclass(frozen=True)
class Extra:
    name: str
    ids: str
    modules: tuple[str, ...]
    packages: str
    register: Callable[[], None] = lambda: None
    python: tuple[int, int] = (3, 0)

    def load(self, env_id: str) -> None:
        if sys.version_info < self.python:
            raise UsageError(
                f"data.env.id={env_id!r} needs the '{self.name}' extra, which needs Python "
                f"{self.python[0]}.{self.python[1]} or later. This is {platform.python_version()}."
            )
        try:
            for module in self.modules:
                importlib.import_module(module)
        except ImportError as error:
            raise UsageError(
                f"data.env.id={env_id!r} needs the '{self.name}' extra ({error}). "
                f"Install it: pip install {self.packages}"
            ) from error
        self.register()


def _quieten_atari() -> None:
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def _register_minatar() -> None:
    if not any(name.startswith("MinAtar/") for name in gym.registry):
        importlib.import_module("minatar.gym").register_envs()


def _ignore_float64_bounds() -> None:
    """Gymnasium would warn of them at every `make`."""
    warnings.filterwarnings("ignore", ".*precision lowered by casting to float32")


_EXTRAS = (
    Extra("atari", r"ALE/.*|.*NoFrameskip-v\d", ("ale_py",), "ale-py", _quieten_atari),
    Extra("minatar", r"MinAtar/.*", ("minatar",), "minatar", _register_minatar),
    Extra(
        "bsuite",
        rf"bsuite/.*|{BSUITE_SETTING.pattern}",
        ("bsuite", "shimmy.bsuite_compatibility"),
        "bsuite 'shimmy<2.1'",
    ),
    Extra(
        "mo",
        r"(mo-|deep-sea-treasure|minecart|fruit-tree|fishwood|four-room|resource-gathering"
        r"|breakable-bottles|water-reservoir).*",
        ("mo_gymnasium",),
        "mo-gymnasium",
        _ignore_float64_bounds,
    ),
    Extra(
        "envpool",
        rf"{ENVPOOL_PREFIX}.*",
        ("envpool",),
        "envpool",
        _ignore_float64_bounds,
    ),
    Extra(
        "diambra",
        rf"{DIAMBRA_PREFIX}.*",
        ("diambra.arena",),
        "--no-deps diambra-arena==2.2.7 diambra-engine==2.2.4 dacite",
    ),
    Extra(
        "mario",
        r"SuperMarioBros.*",
        ("gym_super_mario_bros",),
        "'gym-super-mario-bros>=9.1'",
        python=(3, 13),
    ),
    Extra("multiagent", r"mpe/.*", ("pettingzoo", "mpe2"), "pettingzoo mpe2"),
    Extra("multiagent", r"(butterfly|classic|sisl)/.*", ("pettingzoo",), "pettingzoo"),
    Extra(
        "atari-duels",
        rf"atari/.*|{BOXING_DUEL}",
        ("pettingzoo", "ale_py", "multi_agent_ale_py"),
        "pettingzoo ale-py multi-agent-ale-py",
    ),
    Extra(
        "openspiel", rf"{OPEN_SPIEL_PREFIX}.*", ("pettingzoo", "pyspiel"), "pettingzoo open-spiel"
    ),
    Extra("popgym", r"popgym-.*", ("popgym",), "popgym"),
    Extra(
        "robotics",
        r"(Fetch|PointMaze|AntMaze|HandReach|HandManipulate|AdroitHand|FrankaKitchen).*-v\d",
        ("gymnasium_robotics",),
        "gymnasium-robotics 'mujoco<3.4'",
    ),
    Extra("box2d", r"(LunarLander|BipedalWalker|CarRacing).*", ("Box2D",), "'gymnasium[box2d]'"),
    Extra(
        "mujoco",
        r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum|Pusher|Reacher"
        r"|Swimmer|Walker2d)-v\d",
        ("mujoco",),
        "'gymnasium[mujoco]'",
    ),
)


def load_extra(env_id: str) -> dict[str, Any]:
    """Import the package that offers `env_id`, if any. Return arguments it should default to."""
    for extra in _EXTRAS:
        if re.fullmatch(extra.ids, env_id):
            extra.load(env_id)
    if env_id.startswith("atari/"):  # PettingZoo's games come without the ROMs that ale-py has.
        return {"auto_rom_install_path": str(importlib.resources.files("ale_py"))}
    draws_its_task = re.match("bsuite/(bandit|deep_sea|discounting_chain)", env_id)
    return {"mapping_seed": _BSUITE_MAPPING_SEED} if draws_its_task else {}


def pettingzoo_makers() -> dict[str, Callable[..., Any]]:
    """Return by id those that are registered, in the Parallel form where there is one."""
    zoo: Any = sys.modules.get("pettingzoo")
    return {
        env_id: partial(zoo.make, form, env_id)
        for form in ("aec", "parallel")
        for env_id in getattr(zoo, f"{form}_registry", ())
    }


def make_bsuite(setting: str, render_mode: str | None = None) -> gym.Env[Any, Any]:
    """Make one setting of bsuite's sweep, such as "deep_sea/0"."""
    known = importlib.import_module("bsuite.sweep").SWEEP
    if setting not in known:
        raise UsageError(f"data.env.id={setting!r} is not in bsuite. {suggest(setting, known)}")
    with contextlib.redirect_stdout(io.StringIO()):
        task = importlib.import_module("bsuite").load_from_id(setting)
    return DmEnv(task, render_mode)


def as_dm_env(spec: Any) -> Any:
    """Let one of shimmy's bsuite ids make a `DmEnv`, which renders and reports bsuite's metrics."""

    def make(render_mode: str | None = None, **kwargs: Any) -> DmEnv:
        return DmEnv(spec.entry_point(**kwargs)._env, render_mode)

    return replace(spec, entry_point=make)
