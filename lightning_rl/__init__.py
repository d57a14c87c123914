"""Reinforcement learning on PyTorch Lightning."""

import importlib
from typing import TYPE_CHECKING, Any

from lightning_rl.moved import serve_old_paths

if TYPE_CHECKING:
    from lightning_rl.algorithms.behavior_cloning import BehaviorCloning as BehaviorCloning
    from lightning_rl.algorithms.bootstrapped_dqn import BootstrappedDQN as BootstrappedDQN
    from lightning_rl.algorithms.branching_dqn import BranchingDQN as BranchingDQN
    from lightning_rl.algorithms.dqn import DQN as DQN
    from lightning_rl.algorithms.flash_sac import FlashSAC as FlashSAC
    from lightning_rl.algorithms.hyper_agent import HyperAgent as HyperAgent
    from lightning_rl.algorithms.iql import IQL as IQL
    from lightning_rl.algorithms.pin import PIN as PIN
    from lightning_rl.algorithms.ppo import PPO as PPO
    from lightning_rl.algorithms.pqn import PQN as PQN
    from lightning_rl.algorithms.random_agent import RandomAgent as RandomAgent
    from lightning_rl.algorithms.sac import SAC as SAC
    from lightning_rl.algorithms.td3 import TD3 as TD3
    from lightning_rl.algorithms.w_learning import WLearning as WLearning
    from lightning_rl.buffers.base import Buffer as Buffer
    from lightning_rl.buffers.batch import Batch as Batch, Steps as Steps
    from lightning_rl.buffers.prioritized import PrioritizedReplayBuffer as PrioritizedReplayBuffer
    from lightning_rl.buffers.rollout import RolloutBuffer as RolloutBuffer
    from lightning_rl.cli.resuming import resume as resume
    from lightning_rl.envs.adapters import register_adapter as register_adapter
    from lightning_rl.envs.config import EnvConfig as EnvConfig
    from lightning_rl.envs.games.atari import Atari as Atari, Joystick as Joystick
    from lightning_rl.envs.games.boxing import Boxing as Boxing
    from lightning_rl.envs.games.mario import Mario as Mario
    from lightning_rl.envs.games.mountain_car import MountainCar as MountainCar
    from lightning_rl.envs.wrappers.actions import (
        JointAction as JointAction,
        OneButton as OneButton,
    )
    from lightning_rl.envs.wrappers.dicts import (
        CopyObservation as CopyObservation,
        FlattenKeys as FlattenKeys,
        OwnAndOpponent as OwnAndOpponent,
        ScaleAndOneHot as ScaleAndOneHot,
    )
    from lightning_rl.envs.wrappers.fights import HitLog as HitLog, StageBonus as StageBonus
    from lightning_rl.envs.wrappers.history import (
        ActionStack as ActionStack,
        FrameDifference as FrameDifference,
        FrameStack as FrameStack,
    )
    from lightning_rl.envs.wrappers.images import Crop as Crop, Grey as Grey, Resize as Resize
    from lightning_rl.envs.wrappers.one_hot import OneHotIndex as OneHotIndex
    from lightning_rl.envs.wrappers.rewards import (
        ClipReward as ClipReward,
        LifeLoss as LifeLoss,
        ScaleReward as ScaleReward,
    )
    from lightning_rl.envs.wrappers.skip import FrameSkip as FrameSkip
    from lightning_rl.envs.wrappers.stalls import StallLimit as StallLimit
    from lightning_rl.envs.wrappers.starts import NoopStart as NoopStart, RandomStart as RandomStart
    from lightning_rl.errors import RunError as RunError, UsageError as UsageError
    from lightning_rl.networks.impala import Impala as Impala
    from lightning_rl.networks.three_towers import ThreeTowers as ThreeTowers
    from lightning_rl.networks.transformer import SpatialTransformer as SpatialTransformer
    from lightning_rl.policy import Policy as Policy, load_policy as load_policy
    from lightning_rl.schedules import Schedule as Schedule
    from lightning_rl.spaces import Spaces as Spaces
    from lightning_rl.training.agent import Actions as Actions
    from lightning_rl.training.algorithm import Algorithm as Algorithm
    from lightning_rl.training.collecting.collector import Collector as Collector
    from lightning_rl.training.datamodule import RLDataModule as RLDataModule
    from lightning_rl.training.dataset import ExperienceDataset as ExperienceDataset
    from lightning_rl.training.listener import Listener as Listener
    from lightning_rl.training.on_policy import OnPolicyAlgorithm as OnPolicyAlgorithm
    from lightning_rl.training.reporting.diagnostics import Diagnostics as Diagnostics
    from lightning_rl.training.reporting.evaluator import Evaluator as Evaluator
    from lightning_rl.training.reporting.metrics import (
        EpisodeMetric as EpisodeMetric,
        InterquartileMean as InterquartileMean,
        MeanLength as MeanLength,
        MeanReturn as MeanReturn,
        SuccessRate as SuccessRate,
    )
    from lightning_rl.training.reporting.render import Render as Render
    from lightning_rl.training.reporting.training_log import TrainingLog as TrainingLog
    from lightning_rl.training.reporting.trajectories import Trajectories as Trajectories
    from lightning_rl.training.saving.checkpointer import Checkpointer as Checkpointer
    from lightning_rl.training.trainer import Trainer as Trainer
    from lightning_rl.training.update.losses import Loss as Loss, LossSpec as LossSpec
    from lightning_rl.training.update.optimizers import OptimizerSpec as OptimizerSpec

__version__ = "0.1.0"

# Names are imported on first use, so that `--help` and environment workers need not load torch.
_HOMES = {
    "ActionStack": "envs.wrappers.history",
    "Actions": "training.agent",
    "Algorithm": "training.algorithm",
    "Atari": "envs.games.atari",
    "Batch": "buffers.batch",
    "BehaviorCloning": "algorithms.behavior_cloning",
    "BootstrappedDQN": "algorithms.bootstrapped_dqn",
    "Boxing": "envs.games.boxing",
    "BranchingDQN": "algorithms.branching_dqn",
    "Buffer": "buffers.base",
    "Checkpointer": "training.saving.checkpointer",
    "ClipReward": "envs.wrappers.rewards",
    "Collector": "training.collecting.collector",
    "CopyObservation": "envs.wrappers.dicts",
    "Crop": "envs.wrappers.images",
    "DQN": "algorithms.dqn",
    "Diagnostics": "training.reporting.diagnostics",
    "EnvConfig": "envs.config",
    "EpisodeMetric": "training.reporting.metrics",
    "Evaluator": "training.reporting.evaluator",
    "ExperienceDataset": "training.dataset",
    "FlashSAC": "algorithms.flash_sac",
    "FlattenKeys": "envs.wrappers.dicts",
    "FrameDifference": "envs.wrappers.history",
    "FrameSkip": "envs.wrappers.skip",
    "FrameStack": "envs.wrappers.history",
    "Grey": "envs.wrappers.images",
    "HitLog": "envs.wrappers.fights",
    "HyperAgent": "algorithms.hyper_agent",
    "IQL": "algorithms.iql",
    "Impala": "networks.impala",
    "InterquartileMean": "training.reporting.metrics",
    "JointAction": "envs.wrappers.actions",
    "Joystick": "envs.games.atari",
    "LifeLoss": "envs.wrappers.rewards",
    "Listener": "training.listener",
    "Loss": "training.update.losses",
    "LossSpec": "training.update.losses",
    "Mario": "envs.games.mario",
    "MeanLength": "training.reporting.metrics",
    "MeanReturn": "training.reporting.metrics",
    "MountainCar": "envs.games.mountain_car",
    "NoopStart": "envs.wrappers.starts",
    "OnPolicyAlgorithm": "training.on_policy",
    "OneButton": "envs.wrappers.actions",
    "OneHotIndex": "envs.wrappers.one_hot",
    "OptimizerSpec": "training.update.optimizers",
    "OwnAndOpponent": "envs.wrappers.dicts",
    "PIN": "algorithms.pin",
    "PPO": "algorithms.ppo",
    "PQN": "algorithms.pqn",
    "Policy": "policy",
    "PrioritizedReplayBuffer": "buffers.prioritized",
    "RLDataModule": "training.datamodule",
    "RandomAgent": "algorithms.random_agent",
    "RandomStart": "envs.wrappers.starts",
    "Render": "training.reporting.render",
    "Resize": "envs.wrappers.images",
    "RolloutBuffer": "buffers.rollout",
    "RunError": "errors",
    "SAC": "algorithms.sac",
    "ScaleAndOneHot": "envs.wrappers.dicts",
    "ScaleReward": "envs.wrappers.rewards",
    "Schedule": "schedules",
    "Spaces": "spaces",
    "SpatialTransformer": "networks.transformer",
    "StageBonus": "envs.wrappers.fights",
    "StallLimit": "envs.wrappers.stalls",
    "Steps": "buffers.batch",
    "SuccessRate": "training.reporting.metrics",
    "TD3": "algorithms.td3",
    "ThreeTowers": "networks.three_towers",
    "Trainer": "training.trainer",
    "TrainingLog": "training.reporting.training_log",
    "Trajectories": "training.reporting.trajectories",
    "UsageError": "errors",
    "WLearning": "algorithms.w_learning",
    "load_policy": "policy",
    "register_adapter": "envs.adapters",
    "resume": "cli.resuming",
}
__all__ = list(_HOMES)

serve_old_paths()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lightning_rl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"lightning_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
