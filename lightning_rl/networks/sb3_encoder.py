"""Observations as an imported model of Stable-Baselines3 saw them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium.spaces import Discrete, MultiDiscrete
from torch import Tensor, nn

from lightning_rl.core.nested import Tree
from lightning_rl.networks.encoders import Flatten, OneHot
from lightning_rl.networks.vision.images import ImageEncoder, ImagePlan, ImageShape

_NATURE_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


class Sb3Encoder(nn.Module):
    """The `model.encoder` that `from_sb3` gives a model with images, a Dict or `VecNormalize`.

    Args:
        parts: What it joins, in order. Each may have a Dict's `key`; `channels_last`; a `clip`, if
            it is standardised by fixed statistics; a `scale`; and a Nature CNN's `features`.

    Examples:
        >>> encoder = rl.Sb3Encoder(gym.spaces.Box(-1, 1, (3,)), [{"clip": 10.0}])
    """

    def __init__(self, space: Any, parts: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(Part(space, **part) for part in parts)

    def forward(self, obs: Tree) -> Tensor:
        return torch.cat([part(obs) for part in self.parts], dim=1)


class Part(nn.Module):
    """Its statistics have their channels first, whatever the observation has."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        space: Any,
        key: str | None = None,
        channels_last: bool = False,
        clip: float | None = None,
        scale: float = 1.0,
        features: int | None = None,
    ) -> None:
        super().__init__()
        self._key, self._channels_last, self._clip = key, channels_last, clip
        space = space if key is None else space[key]
        shape = (space.shape[-1], *space.shape[:-1]) if channels_last else space.shape
        if clip is not None:
            self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
            self.register_buffer("deviation", torch.ones(shape, dtype=torch.float64))
        self.network: nn.Module = Flatten(scale)
        if isinstance(space, Discrete | MultiDiscrete):
            self.network = OneHot(space)
        elif features is not None:
            image = ImageShape(shape[0], shape[1], shape[2], channels_last=False)
            self.network = ImageEncoder(image, scale, ImagePlan(_NATURE_CNN, features))

    def forward(self, obs: Tree) -> Tensor:
        x = obs if self._key is None else obs[self._key]
        x = x.movedim(-1, 1).contiguous() if self._channels_last else x
        if self._clip is not None:
            x = ((x.double() - self.mean) / self.deviation).clamp(-self._clip, self._clip)
        features: Tensor = self.network(x)
        return features
