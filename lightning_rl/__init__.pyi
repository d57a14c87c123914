from .algorithms.base import Algorithm as Algorithm
from .algorithms.behavior_cloning import BehaviorCloning as BehaviorCloning
from .algorithms.branching_dqn import BranchingDQN as BranchingDQN
from .algorithms.dqn import DQN as DQN
from .algorithms.flash_sac import FlashSAC as FlashSAC
from .algorithms.iql import IQL as IQL
from .algorithms.on_policy import OnPolicyAlgorithm as OnPolicyAlgorithm
from .algorithms.pareto import Pareto as Pareto
from .algorithms.ppo import PPO as PPO
from .algorithms.pqn import PQN as PQN
from .algorithms.qmix import QMIX as QMIX
from .algorithms.random_agent import RandomAgent as RandomAgent
from .algorithms.randomized.bootstrapped_dqn import BootstrappedDQN as BootstrappedDQN
from .algorithms.randomized.hyper_agent import HyperAgent as HyperAgent
from .algorithms.randomized.pin import PIN as PIN
from .algorithms.sac import SAC as SAC
from .algorithms.td3 import TD3 as TD3
from .algorithms.w_learning import WLearning as WLearning
from .buffers.base import Buffer as Buffer
from .buffers.replay import PrioritizedReplayBuffer as PrioritizedReplayBuffer
from .buffers.rollout import RolloutBuffer as RolloutBuffer
from .cli.launching.fit import resume as resume
from .cli.launching.train import train as train
from .core.errors import RunError as RunError, UsageError as UsageError
from .core.records import Actions as Actions, Batch as Batch, Steps as Steps
from .core.spaces import Spaces as Spaces
from .envs.agents.config import AgentsConfig as AgentsConfig
from .envs.config import EnvConfig as EnvConfig
from .envs.games.atari import Atari as Atari, Joystick as Joystick
from .envs.games.boxing import Boxing as Boxing
from .envs.games.mario import Mario as Mario
from .envs.games.mountain_car import MountainCar as MountainCar
from .envs.state.adapters import register_adapter as register_adapter
from .envs.wrappers.actions import (
    JointAction as JointAction,
    OneButton as OneButton,
)
from .envs.wrappers.dicts import (
    CopyObservation as CopyObservation,
    FlattenKeys as FlattenKeys,
    OwnAndOpponent as OwnAndOpponent,
    ScaleAndOneHot as ScaleAndOneHot,
)
from .envs.wrappers.fights import HitLog as HitLog, StageBonus as StageBonus
from .envs.wrappers.history import (
    ActionStack as ActionStack,
    FrameDifference as FrameDifference,
    FrameStack as FrameStack,
)
from .envs.wrappers.images import Crop as Crop, Grey as Grey, Resize as Resize
from .envs.wrappers.one_hot import OneHotIndex as OneHotIndex
from .envs.wrappers.rewards import (
    ClipReward as ClipReward,
    LifeLoss as LifeLoss,
    ScaleReward as ScaleReward,
)
from .envs.wrappers.skip import FrameSkip as FrameSkip
from .envs.wrappers.stalls import StallLimit as StallLimit
from .envs.wrappers.starts import NoopStart as NoopStart, RandomStart as RandomStart
from .networks.sb3_encoder import Sb3Encoder as Sb3Encoder
from .networks.vision.impala import Impala as Impala
from .networks.vision.three_towers import ThreeTowers as ThreeTowers
from .networks.vision.transformer import SpatialTransformer as SpatialTransformer
from .schedules import Schedule as Schedule
from .serving.policy import Policy as Policy, load_policy as load_policy
from .serving.sb3.importing import from_sb3 as from_sb3
from .training.collecting.collector import Collector as Collector
from .training.datamodule import RLDataModule as RLDataModule
from .training.dataset import ExperienceDataset as ExperienceDataset
from .training.listener import Listener as Listener
from .training.reporting.diagnostics import Diagnostics as Diagnostics
from .training.reporting.evaluator import Evaluator as Evaluator
from .training.reporting.metrics import (
    EpisodeMetric as EpisodeMetric,
    InterquartileMean as InterquartileMean,
    MeanLength as MeanLength,
    MeanReturn as MeanReturn,
    SuccessRate as SuccessRate,
)
from .training.reporting.render import Render as Render
from .training.reporting.training_log import TrainingLog as TrainingLog
from .training.reporting.trajectories import Trajectories as Trajectories
from .training.saving.checkpointer import Checkpointer as Checkpointer
from .training.trainer import Trainer as Trainer
from .training.update.losses import Loss as Loss, LossSpec as LossSpec
from .training.update.optimizers import OptimizerSpec as OptimizerSpec

__version__: str
__all__: list[str]
