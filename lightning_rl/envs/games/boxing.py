"""Atari Boxing in the form of a fighting game."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from lightning_rl.envs.games.atari import emulator_of
from lightning_rl.envs.wrappers.base import Env, ResetResult
from lightning_rl.settings import checks

# Each boxer's x, y and score in the console's memory. The agent is the first.
_ADDRESSES = {"P1": (32, 34, 18), "P2": (33, 35, 19)}
_KNOCKOUT = 100
# A punch lands within about 30 pixels. Wider gaps all look alike.
_GAP_STEP, _WIDEST_GAP = 2, 18
GAP_BINS = 2 * _WIDEST_GAP + 1


class Boxing(gym.ObservationWrapper[Any, Any, Any]):
    """Observes the `frame`, and for "P1" and "P2" their x, y, side, score and character.

    Args:
        gaps: Add `gap_x` and `gap_y`, how far P2 is from P1, in discrete 2-pixel bins. Whether a
            punch lands turns on a few pixels, which a network is slow to work out from positions.

    Examples:
        >>> import ale_py
        >>> env = rl.Boxing(gym.make("ALE/Boxing-v5"), gaps=True)
    """

    character_names = ("White", "Black")

    def __init__(self, env: Env, gaps: bool = False) -> None:
        super().__init__(env)
        self._gaps = ("x", "y") if checks.flag("gaps", gaps) else ()
        if emulator_of(env)._game != "boxing":
            raise ValueError("it needs the game ALE/Boxing-v5")
        bounds = {"x": (30, 109), "y": (1, 89), "score": (0, _KNOCKOUT)}
        numbers = {name: Box(low, high, (1,), np.int16) for name, (low, high) in bounds.items()}
        boxer = Dict({**numbers, "side": Discrete(2), "character": Discrete(2)})
        parts = {"frame": env.observation_space, "P1": boxer, "P2": boxer}
        parts |= {f"gap_{axis}": Discrete(GAP_BINS) for axis in self._gaps}
        self.observation_space = Dict(list(parts.items()))

    def reset(self, **kwargs: Any) -> ResetResult:
        obs, info = super().reset(**kwargs)
        return obs, info | {"role": "P1"}

    def observation(self, observation: Any) -> Any:
        memory = emulator_of(self).ale.getRAM().astype(np.int16)
        middle = sum(memory[x] for x, _, _ in _ADDRESSES.values()) / 2
        parts = {"frame": observation}
        for character, (player, (x, y, score)) in enumerate(_ADDRESSES.items()):
            tens, ones = np.divmod(memory[[score]], 16)  # Decimal digits; a knockout reads 0xC0.
            parts[player] = {
                "x": memory[[x]],
                "y": memory[[y]],
                "score": np.minimum(10 * tens + ones, _KNOCKOUT),
                "side": int(memory[x] > middle),
                "character": character,
            }
        for axis in self._gaps:
            parts[f"gap_{axis}"] = gap_bin(int(parts["P2"][axis][0] - parts["P1"][axis][0]))
        return parts


def gap_bin(pixels: int) -> int:
    return _WIDEST_GAP + max(-_WIDEST_GAP, min(pixels // _GAP_STEP, _WIDEST_GAP))
