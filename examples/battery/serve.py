"""Trade on the held-out prices with an exported policy, and with a rule that goes by the clock.

    python -m examples.battery.serve battery.onnx

It needs ONNX Runtime, and neither lightning_rl nor torch.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

from examples.battery.env import CHARGE, DISCHARGE, HOURS, IDLE, Battery

EPISODES = 50


def by_policy(session: Any, observation: dict[str, Any], info: dict[str, Any]) -> dict[str, Any]:
    inputs = observation | {"action_mask": info["action_mask"]["mode"]}
    batch = {name: np.array([value]) for name, value in inputs.items()}
    mode, power = session.run(["action.mode", "action.power"], batch)
    return {"mode": mode[0], "power": power[0]}


def by_clock(observation: dict[str, Any], info: dict[str, Any]) -> dict[str, Any]:
    hour = observation["hour"]
    mode = CHARGE if 11 <= hour <= 14 else DISCHARGE if 17 <= hour <= 20 else IDLE
    return {"mode": mode, "power": [1.0]}


def mean_profit(decide: Callable[..., dict[str, Any]]) -> float:
    env, total = Battery("prices_held_out.csv"), 0.0
    for seed in range(EPISODES):
        observation, info = env.reset(seed=seed)
        for _ in range(HOURS):
            observation, profit, _, _, info = env.step(decide(observation, info))
            total += profit
    return total / EPISODES


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1])
    print(f"Policy: {mean_profit(partial(by_policy, session)):,.0f} yen in two days")
    print(f"Rule:   {mean_profit(by_clock):,.0f} yen")
