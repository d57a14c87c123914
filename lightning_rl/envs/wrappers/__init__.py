"""Wrappers that Gymnasium lacks, none tied to one game."""

from lightning_rl.envs.wrappers.actions import JointAction as JointAction
