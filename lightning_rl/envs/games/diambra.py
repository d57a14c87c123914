"""The fighting games of DIAMBRA Arena, which is imported only when one is made."""

import atexit
import contextlib
import importlib
import io
import os
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest.mock import patch

import filelock
import gymnasium as gym
import numpy as np

from lightning_rl.core.errors import UsageError
from lightning_rl.envs.wrappers.base import ResetResult, StepResult
from lightning_rl.settings import checks

_FLAGS = ("round_done", "stage_done", "game_done", "episode_done", "env_done")
_ROLES = ("P1", "P2")
# A run makes and closes environments all along, for evaluation, but an engine serves one client.
# So a closed environment's connection waits here, by its settings, for the next one.
_IDLE: dict[str, list[Any]] = {}


class Diambra(gym.Env[Any, Any]):
    """One player against the game. `data.env.id` names it, as in `diambra/kof98umh`.

    Args:
        role: The side, "P1" or "P2". By default each episode draws one.
        frame_shape: Height, width, and 1 for grey or 0 for colour. Zeros keep the game's own.
        combinations: Offer several attack buttons at once as further attacks.
        mock: Use the package's mock engine, whose frames are blank and whose variables are noise.
        settings: Any other field of DIAMBRA's `EnvironmentSettings`, such as `characters`.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]
    branch_names = ("move", "attack")

    def __init__(
        self,
        game_id: str,
        role: str | None = None,
        frame_shape: Sequence[int] = (0, 0, 0),
        combinations: bool = False,
        mock: bool = False,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        arena = importlib.import_module("diambra.arena")
        games = arena.available_games(False)
        settings |= {"game_id": checks.choice("data.env.id: the game", game_id, games)}
        if role is not None:
            settings["role"] = arena.Roles.Value(
                checks.choice("data.env.kwargs.role", role, _ROLES)
            )
        settings |= {"frame_shape": frame_shape, "splash_screen": False}
        settings = {key: tuple(x) if isinstance(x, list) else x for key, x in settings.items()}
        self.render_mode = render_mode
        self._random_state = random.Random(0).getstate()
        self._is_mock, self._key = checks.flag("data.env.kwargs.mock", mock), repr(settings)
        with self._contained():
            self._game = (_mock_game if mock else _connected_game)(settings)

        info = self._game.env_info
        self.character_names = tuple(info.characters_info.char_list)
        actions = info.available_actions
        attacks = actions.n_attacks if combinations else actions.n_attacks_no_comb
        self.action_space = gym.spaces.MultiDiscrete([actions.n_moves, attacks])
        parts = dict(self._game.observation_space.spaces)
        shape = parts["frame"].shape
        self._frame_shape = shape[:2] if shape[2] == 1 else shape
        parts["frame"] = gym.spaces.Box(0, 255, self._frame_shape, np.uint8)
        self.observation_space = gym.spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        with self._contained():
            self._game.env_settings._last_seed = None  # Or a repeated seed would not be applied.
            self._game.env_settings.valid_characters.sort()  # Each reset shuffles them in place.
            obs, info = self._game.reset(int(self.np_random.integers(2**30)), dict(options or {}))
        role = info["settings"].episode_settings.player_settings[0].role
        side = importlib.import_module("diambra.arena").Roles.Name(role)
        return self._observe(obs), {flag: info[flag] for flag in _FLAGS} | {"role": side}

    def step(self, action: Any) -> StepResult:
        with self._contained():
            obs, reward, terminated, truncated, info = self._game.step(np.ravel(action).tolist())
        flags = {flag: info[flag] for flag in _FLAGS}
        return self._observe(obs), reward, terminated, truncated, flags

    def render(self) -> Any:
        return np.atleast_3d(self._frame).repeat(3 if self._frame.ndim == 2 else 1, axis=2)

    def close(self) -> None:
        game, self._game = self._game, None
        if game is not None and not self._is_mock:
            _IDLE.setdefault(self._key, []).append(game)

    def _observe(self, obs: dict[str, Any]) -> dict[str, Any]:
        self._frame = obs["frame"].reshape(self._frame_shape)
        return obs | {"frame": self._frame}

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """The package reseeds and draws from the global generators, and its mock prints."""
        outer, numpy_state = random.getstate(), np.random.get_state()
        random.setstate(self._random_state)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        finally:
            self._random_state = random.getstate()
            random.setstate(outer)
            np.random.set_state(numpy_state)


def _open(settings: dict[str, Any], address: str) -> Any:
    # Not `diambra.arena.make`, which configures the process's logging and picks its own engine.
    fields = importlib.import_module("diambra.arena").EnvironmentSettings
    game = importlib.import_module("diambra.arena.arena_gym").DiambraGym1P
    return game(fields(**settings, env_address=address))


def _connected_game(settings: dict[str, Any]) -> Any:
    """Take an engine of `diambra run` that no environment of any process has."""
    if idle := _IDLE.get(repr(settings)):
        return idle.pop()
    addresses = os.environ.get("DIAMBRA_ENVS", "").split()
    for address in addresses:
        name = re.sub(r"\W", "-", address)
        lock = filelock.FileLock(Path(tempfile.gettempdir()) / f"diambra-{name}.lock", timeout=0)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            game = _open(settings, address)
            game.lock = lock
            atexit.register(game.arena_engine.close)
            return game
    raise UsageError(
        f"No DIAMBRA engine is free, of the {len(addresses)} in DIAMBRA_ENVS. Start the command "
        "under `diambra run -s N`, with one engine for each environment and one more for each "
        "rank's evaluation; or try the mock with --data.env.kwargs.mock true."
    )


def _mock_game(settings: dict[str, Any]) -> Any:
    """Each gets a mock of its own, where the package's `load_mocker` would share one."""
    mock = importlib.import_module("diambra.arena.utils.engine_mock").DiambraEngineMock(fps=1e9)

    def reset(episode_settings: Any) -> Any:
        mock.char = dict.fromkeys(mock.char, 0)  # It would keep the last episode's opponent.
        return mock.mock_reset(episode_settings)

    engine = SimpleNamespace(env_init=mock.mock_env_init, reset=reset, step=mock.mock_step)
    with patch("diambra.arena.arena_gym.DiambraEngine", return_value=engine):
        return _open(settings | {"seed": 0}, "mock")  # Or the time would decide its difficulty.
