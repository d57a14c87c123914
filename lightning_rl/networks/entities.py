"""Encoding sets of entities, whatever their order, their number and their padding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rl.core import nested
from lightning_rl.networks.scaling.normalizer import RunningMoments

_WIDTH, _HEADS = 64, 4


class EntityEncoder(nn.Module):
    """Maps padded entities [B, slots, 1 + features] and a context [B, context] to [B, 129].

    One small network reads each entity beside the context. The results are pooled by attention, as
    in Ilse et al. (2018), and by their maximum. Both forget how many there were, so that is added.
    """

    # A compiled graph has fixed shapes, and so would work through all of the padding.
    is_faster_uncompiled = True

    def __init__(self, features: int, context: int = 0) -> None:
        super().__init__()
        self.first = nn.Linear(features, _WIDTH)
        self.context = nn.Linear(context, _WIDTH) if context else None
        self.second = nn.Linear(_WIDTH, _WIDTH)
        self.scores = nn.Linear(_WIDTH, _HEADS)

    def forward(self, padded: Tensor, context: Tensor | None = None) -> Tensor:
        padded = _trimmed(padded)
        is_present = padded[..., :1] > 0.5
        x = self.first(padded[..., 1:] * is_present)
        if self.context is not None:
            x = x + self.context(context)[:, None]
        x = x.relu()
        values = self.second(x).relu() * is_present  # So an empty set pools to 0.
        scores = self.scores(x)
        scores = scores.masked_fill(~is_present, torch.finfo(scores.dtype).min)
        weights = scores.softmax(dim=1)[..., None]
        attended = (weights * values.unflatten(2, (_HEADS, -1))).sum(dim=1).flatten(1)
        count = is_present.float().sum(dim=1).log1p() / 4
        return torch.cat([attended, values.max(dim=1).values, count], dim=1)


def _trimmed(padded: Tensor) -> Tensor:
    """Drop the last slots where all rows are padding. A GPU would have to be waited for."""
    if not padded.is_cpu or torch.compiler.is_compiling():
        return padded
    used = padded[..., 0].any(dim=0).nonzero()
    return padded[:, : int(used[-1]) + 1 if len(used) else 1]


class SetsInContext(nn.Module):
    """Joins the features of a tree's leaves. Its sets are read last, in the context of the rest.

    Args:
        parts: For each leaf, in the order of sorted keys, its encoder.
    """

    def __init__(self, parts: list[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, obs: nested.Tree) -> Tensor:
        pairs = list(zip(self.parts, nested.leaves(obs), strict=True))
        rest = [part(leaf) for part, leaf in pairs if not isinstance(part, EntityEncoder)]
        context = torch.cat(rest, dim=1) if rest else None
        sets = [part(leaf, context) for part, leaf in pairs if isinstance(part, EntityEncoder)]
        return torch.cat([*rest, *sets], dim=1)


class EntityMoments(RunningMoments):
    """One mean and variance for each feature, over all entities and no padding."""

    def forward(self, x: Tensor) -> Tensor:
        flags, features = x[..., :1], x[..., 1:]
        standard = super().forward(features.flatten(0, 1)).view_as(features)
        return torch.cat([flags, standard * flags], dim=2)

    def update(self, values: Any, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        super().update(values[values[..., 0] > 0.5][:, 1:], sum_over_ranks)
