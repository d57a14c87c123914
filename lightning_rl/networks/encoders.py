"""From an observation of any space to one vector of features."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.entities import Entities
from lightning_rl.core.errors import UsageError, describe
from lightning_rl.core.spaces import AGENT, example_observation, leaf_spaces, without_keys
from lightning_rl.networks.entities import EntityEncoder, EntityMoments, SetsInContext
from lightning_rl.networks.loops import Moments
from lightning_rl.networks.scaling.normalizer import (
    Brightness,
    MomentsIfNeeded,
    Normalizer,
    PixelMoments,
    RunningMoments,
)
from lightning_rl.networks.vision.images import ImageEncoder, ImagePlan, image_shape, pixel_scale
from lightning_rl.settings.checks import AUTO

# With fewer values, a product is as quick as looking rows up.
_FEWEST_LOOKED_UP = 64


class Encoder(nn.Module):
    """Maps a tree of [B, ...], in the environment's dtypes, to [B, features].

    Args:
        channels: Where images have their channels; see `CHANNEL_ORDERS`.
        normalize: Standardise each Box that is not an image by its running mean and variance. With
            "auto", bytes are left alone.
        starts_on: If false, "auto" waits until a Box shows that it needs it.
        clip: If set, standardised numbers are cut to this size.
        staged: The statistics in use change only when they are committed.
        images: The layers that read each image.
        custom: A module to use instead of the one chosen from the space.
        unseen: Keys of a Dict that it leaves out. An observation need not have them.
        roles: With several, each has features of its own, which are 0 in the others' rows. A row's
            role is its agent's number, modulo this.
    """

    def __init__(
        self,
        space: gym.Space[Any],
        *,
        channels: str = "auto",
        normalize: bool | str = False,
        starts_on: bool = True,
        clip: float | None = None,
        staged: bool = False,
        images: ImagePlan | None = None,
        custom: nn.Module | None = None,
        unseen: Collection[str] = (),
        roles: int = 1,
    ) -> None:
        super().__init__()
        space = without_keys(space, unseen)
        stages: list[nn.Module] = []
        images = images or ImagePlan()
        for_images = images.normalize if custom is None else images.normalize is True
        moments = _moments(space, channels, clip, starts_on, vectors=normalize, images=for_images)
        if any(x is not None for x in moments):
            stages.append(normalizer := Normalizer(moments, staged=staged))
            normalizer.unseen = unseen
        self.is_custom = custom is not None
        if custom is None:
            custom = _default_encoder(space, channels, normalize is True, images)
        self.stages = nn.ModuleList([*stages, custom if roles == 1 else ByRole(custom, roles)])
        # A float32 vector is its own features, and acting should not pay for a call that says so.
        is_vector = isinstance(space, Box) and len(space.shape) == 1 and space.dtype == np.float32
        self._stages = [x for x in self.stages if not (is_vector and isinstance(x, Flatten))]
        self.only_flattens = space.dtype == np.float32 and list(map(type, self.stages)) == [Flatten]
        self._unseen = unseen
        is_standardised = list(map(type, self.stages)) == [Normalizer, Flatten] and space.shape
        is_plain = is_standardised and self.stages[-1].scale == 1
        self._moments: tuple[Any, ...] = tuple(normalizer.moments) if is_plain else ()
        is_discrete = isinstance(space, Discrete) and isinstance(custom, OneHot) and not stages
        self._first_value = int(space.start) if isinstance(space, Discrete) else 0
        self.features = self._count_features(space)
        self._gives_indices = is_discrete and self.features >= _FEWEST_LOOKED_UP
        self.has_arrays = self.only_flattens or bool(self._moments) or self._gives_indices

    def forward(self, obs: nested.Tree) -> Tensor:
        if self._unseen:
            obs = {key: part for key, part in obs.items() if key not in self._unseen}
        for stage in self._stages:
            obs = stage(obs)
        features: Tensor = obs
        return features

    def for_layers(self, obs: nested.Tree) -> Tensor:
        """`forward` for our own layers, which take wide one-hot features as their indices [B]."""
        if not self._gives_indices:
            return self.forward(obs)
        indices: Tensor = obs.reshape(-1).long() - self._first_value
        return indices

    def forward_arrays(self, obs: np.ndarray) -> np.ndarray | None:
        """`for_layers` without torch, for an encoder that `has_arrays`. None on another device."""
        if self._gives_indices:
            return np.asarray(obs.reshape(-1) - self._first_value)
        x = self._moments[0].forward_arrays(obs) if self._moments else obs
        return x if x is None or x.ndim == 2 else x.reshape(len(obs), -1)

    def for_loops(self) -> Moments | None:
        """Return the statistics by which it standardises a Box, if that is all it does."""
        return self._moments[0].for_loops() if self._moments else None

    @torch.no_grad()
    def _count_features(self, space: gym.Space[Any]) -> int:
        pair = nested.map_leaves(torch.from_numpy, nested.join([example_observation(space)] * 2))
        try:
            features = self.eval()(pair)
        except Exception as error:
            raise UsageError(f"model.encoder cannot read {space}: {describe(error)}") from error
        self.train()
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            raise UsageError("model.encoder must return one tensor of shape [batch, features].")
        return features.shape[1]


class Flatten(nn.Module):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        x = x if x.ndim == 2 else x.reshape(x.shape[0], -1)
        return x.float() if self.scale == 1 else x.float() * self.scale


class OneHot(nn.Module):
    """One indicator for each value of each branch, counted from the space's `start`."""

    branch: Tensor
    marked: Tensor

    def __init__(self, space: "Discrete[Any] | MultiDiscrete") -> None:
        super().__init__()
        counts = discrete_counts(space)
        starts = np.ravel(space.start).tolist()
        marked = [start + i for start, n in zip(starts, counts, strict=True) for i in range(n)]
        branch = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        self.register_buffer("branch", branch, persistent=False)
        self.register_buffer("marked", torch.tensor(marked), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(x.shape[0], -1).long()[:, self.branch] == self.marked).float()


class Concatenate(nn.Module):
    """Encodes each leaf of a tree on its own, in the order of sorted keys."""

    def __init__(self, parts: list[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, obs: nested.Tree) -> Tensor:
        pairs = zip(self.parts, nested.leaves(obs), strict=True)
        return torch.cat([part(leaf) for part, leaf in pairs], dim=1)


class ByRole(nn.Module):
    """Spreads features [B, F] over [B, roles * F], so the next layer has weights for each role."""

    def __init__(self, reader: nn.Module, roles: int) -> None:
        super().__init__()
        self.reader, self._roles = reader, roles

    def forward(self, obs: nested.Tree) -> Tensor:
        features, role = self.reader(obs), obs[AGENT].reshape(-1, 1, 1).long() % self._roles
        is_own = role == torch.arange(self._roles, device=role.device)[:, None]
        spread: Tensor = is_own * features[:, None] * self._roles**0.5  # Keeps their mean square.
        return spread.flatten(1)


def _default_encoder(
    space: gym.Space[Any], channels: str, normalized: bool, images: ImagePlan
) -> nn.Module:
    leaves = dict(nested.named_leaves(leaf_spaces(space), "observation"))
    parts = {
        name: _leaf_encoder(name, leaf, channels, normalized, images)
        for name, leaf in leaves.items()
        if not isinstance(leaf, Entities)
    }
    if len(parts) == len(leaves):
        return parts.get("observation") or Concatenate(list(parts.values()))
    examples = {name: torch.from_numpy(example_observation(leaves[name])[None]) for name in parts}
    context = sum(part(examples[name]).shape[1] for name, part in parts.items())
    return SetsInContext(
        [parts.get(name) or EntityEncoder(leaf.features, context) for name, leaf in leaves.items()]
    )


def _leaf_encoder(
    name: str, space: Any, channels: str, normalized: bool, images: ImagePlan
) -> nn.Module:
    if isinstance(space, Discrete | MultiDiscrete):
        return OneHot(space)
    scale = pixel_scale(space)
    if image := image_shape(name, space, channels):
        return ImageEncoder(image, 1.0 if images.normalize is True else scale, images)
    return Flatten(1.0 if normalized else scale)


def has_vectors(space: gym.Space[Any], channels: str) -> bool:
    """Whether "auto" has anything to look at."""
    leaves = nested.named_leaves(leaf_spaces(space), "observation")
    return any(_is_vector(name, x, channels, AUTO) for name, x in leaves)


def _is_vector(name: str, leaf: Any, channels: str, normalize: bool | str) -> bool:
    """Bytes are brought to [0, 1] anyway, so "auto" leaves them to that."""
    if not isinstance(leaf, Box) or image_shape(name, leaf, channels):
        return False
    return normalize != AUTO or pixel_scale(leaf) == 1


def _moments(
    space: gym.Space[Any],
    channels: str,
    clip: float | None,
    starts_on: bool,
    *,
    vectors: bool | str,
    images: bool | str,
) -> list[nn.Module | None]:
    """Return the statistics for each leaf, or None for one that is left alone."""
    leaves = list(nested.named_leaves(leaf_spaces(space), "observation"))
    is_image = [image_shape(name, leaf, channels) is not None for name, leaf in leaves]
    is_vector = [_is_vector(name, x, channels, vectors) for name, x in leaves]
    if vectors and not any(is_vector):
        raise UsageError(
            f"model.normalize_observations=True, but {space} has only images and discrete parts, "
            "which it leaves alone. Set it to false; model.normalize_images is for images."
        )
    if images is True and not any(is_image):
        raise UsageError(f"model.normalize_images=True, but {space} has no image. Set it to false.")

    def moments(leaf: Any, vector: bool, image: bool) -> nn.Module | None:
        if vectors and isinstance(leaf, Entities):
            return EntityMoments((leaf.features,), clip)
        if vector and vectors == AUTO:
            return MomentsIfNeeded(leaf.shape, clip, is_on=starts_on)
        if vector and vectors:
            return RunningMoments(leaf.shape, clip)
        if image and images == AUTO:
            return Brightness(pixel_scale(leaf))
        return PixelMoments(leaf.shape, clip) if image and images else None

    return list(map(moments, [leaf for _, leaf in leaves], is_vector, is_image))
