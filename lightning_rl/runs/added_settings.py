"""Settings that stored runs may lack, each with the value that does what those runs did.

A new argument needs a row here unless its default is the earlier behaviour. A row is under the name
of an algorithm's or a buffer's class, and holds for its subclasses unless they have their own.
"""

from typing import Any

ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "Algorithm": {"clip_observations": 10.0, "center_rewards": False, "average_updates": None},
    "CorrectsReturns": {"correct_returns": False},
    "ValueLearner": {"normalize_layers": False},
    "DQN": {"longest_hold": 1, "act_on_mean": False},
    "PPO": {"kl_limit": None},
    "PQN": {"correct_returns": False, "spike_inputs": False},
    "PIN": {"epsilon": 0.0},
    "WLearning": {"tie_share": 0.0},
    "Smoothing": {"critic_smoothing": 0.0},
    "TwinCritic": {"epsilon": 0.0},
    "SAC": {"act_on_mean": False, "critic_head_start": 0},
    "TD3": {"saturation_penalty": 0.0, "self_imitation": 0.0},
    "BehaviorCloning": {"components": 1},
    "IQL": {"normalize_advantages": False, "follow_policy": False},
}
