"""An encoder of your own: a residual block in front of the algorithm's head.

lightning-rl fit --config dqn_cartpole --config examples/custom_network.yaml
"""

import gymnasium as gym
from torch import Tensor, nn


class ResidualEncoder(nn.Module):
    """Maps vector observations [B, size] to features [B, width]."""

    def __init__(self, space: gym.spaces.Box, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Linear(space.shape[0], width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())

    def forward(self, obs: Tensor) -> Tensor:
        features = self.embed(obs.float())
        return features + self.block(features)
