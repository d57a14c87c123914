"""A warm start between algorithms whose networks differ: the new policy learns to act as the old.

The teacher labels the observations that it meets, and then those that the student does (DAgger:
Ross et al., 2011).
"""

from collections.abc import Callable
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rl.core import nested
from lightning_rl.core.actions import continuous_count, discrete_counts
from lightning_rl.core.nested import Tree
from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.playing import Game
from lightning_rl.envs.runner import open_for_playing
from lightning_rl.functional.distributions import Gaussians
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.scaling.normalizer import Normalizer

# The settings that shape an encoder, so that the teacher's can be the student's start.
ENCODER_SETTINGS = (
    *("encoder", "channels", "convolutions", "image_features"),
    *("normalize_observations", "clip_observations", "normalize_images"),
)
# Each round plays some steps, and then learns from all so far.
_ROUNDS, _STEPS, _LONGEST_EPISODE, _MOST_BYTES = 4, 2048, 1000, 64 << 20
_UPDATES, _BATCH_SIZE, _LR = 750, 256, 1e-2
# An encoder with weights has many, and they are mostly the teacher's already.
_ENCODER_LR = 3e-4
# In an action's units, where the bounds are ±1. Beyond it the loss is linear, so that the student
# takes one side where the teacher jumps, and not their mean.
_SMALL_ERROR = 0.05
# A clone of a fixed controller has no spread, and could not improve.
_LEAST_DEVIATION = 0.1
_QUARTILE = 0.6745  # The median size of a standard normal number.


class _Seen(NamedTuple):
    obs: Tree
    mask: Any


def can_imitate(student: Any) -> bool:
    """A policy that learns from its own rollouts keeps what it is shown. Values would undo it."""
    return bool(student.on_policy and not student.scores_are_values)


def imitate(student: Any, teacher: Any, env: EnvConfig, seed: int, *, takes_spread: bool) -> None:
    """Train the student's policy, in episodes of `env` that are no part of the run."""
    rng = np.random.default_rng(seed)
    _copy_encoder(student, teacher.to(student.device))
    seen = _play(env, lambda *view: teacher.sampled_actions(rng, *view), rng)
    for normalizer in (x for x in student.modules() if isinstance(x, Normalizer)):
        normalizer.update(seen.obs, lambda total: total)
        normalizer.commit()
    if takes_spread:
        _copy_spread(student, teacher, seen, rng)
    _fit(student, lessons := _labelled(teacher, seen), rng)
    for _ in range(_ROUNDS - 1):
        seen = _play(env, lambda *view: student.sampled_actions(rng, *view), rng)
        lessons = nested.join([lessons, _labelled(teacher, seen)], np.concatenate)
        _fit(student, lessons, rng)


def _copy_encoder(student: Any, teacher: Any) -> None:
    mine, theirs = (
        next((x.stages[-1] for x in model.modules() if isinstance(x, Encoder)), None)
        for model in (student, teacher)
    )
    if mine is not None and theirs is not None and repr(mine) == repr(theirs):
        mine.load_state_dict(theirs.state_dict())


@torch.no_grad()
def _play(env: EnvConfig, act: Callable[..., np.ndarray], rng: np.random.Generator) -> _Seen:
    views: list[Any] = []
    rows = size = 0
    with closing(open_for_playing(env, _STEPS)) as runner:
        for first in count(int(rng.integers(2**30)), runner.size):
            game = Game(runner, range(first, first + runner.size), _LONGEST_EPISODE)
            with game.played():
                while not game.is_over:
                    obs, mask, _ = runner.view
                    views.append(nested.map_leaves(np.copy, (obs, mask)))
                    rows += runner.size
                    size += sum(leaf.nbytes for leaf in nested.leaves(obs))
                    if rows >= _STEPS or size >= _MOST_BYTES:
                        return _Seen(*nested.join(views, np.concatenate))
                    game.step(act(obs, mask))
    raise AssertionError


@torch.no_grad()
def _copy_spread(student: Any, teacher: Any, seen: _Seen, rng: np.random.Generator) -> None:
    some = nested.take_rows(tuple(seen), rng.integers(len(nested.leaves(seen.obs)[0]), size=1024))
    for normals in (x for x in student.modules() if isinstance(x, Gaussians)):
        noise = teacher.sampled_actions(rng, *some) - teacher.greedy_actions(*some)
        deviation = np.median(np.abs(noise.reshape(len(noise), -1)), axis=0) / _QUARTILE
        deviation = np.maximum(deviation[-normals.size :], _LEAST_DEVIATION)
        normals.log_std.copy_(torch.from_numpy(np.log(deviation)))


@torch.no_grad()
def _labelled(teacher: Any, seen: _Seen) -> Tree:
    """Return what was seen, with the teacher's continuous actions [M, A] and its chances [M, C]."""
    space, pieces = teacher.spaces.action, []
    for start in range(0, len(nested.leaves(seen.obs)[0]), _BATCH_SIZE):
        view = teacher.tensors(nested.take_rows(tuple(seen), slice(start, start + _BATCH_SIZE)))
        labels = {}
        if size := continuous_count(space):
            labels["action"] = teacher.greedy(*view).flatten(1)[:, -size:].numpy(force=True)
        if discrete_counts(space):
            labels["chances"] = teacher.action_chances(*view).numpy(force=True)
        pieces.append(labels)
    return *seen, nested.join(pieces, np.concatenate)


def _fit(student: Any, lessons: Tree, rng: np.random.Generator) -> None:
    encoders = {x for m in student.modules() if isinstance(m, Encoder) for x in m.parameters()}
    weights = [x for x in student.parameters() if x.requires_grad]
    optimizer = torch.optim.Adam(
        [
            {"params": [x for x in weights if x not in encoders], "lr": _LR},
            {"params": [x for x in weights if x in encoders], "lr": _ENCODER_LR},
        ]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _UPDATES)
    for rows in rng.integers(len(nested.leaves(lessons)[0]), size=(_UPDATES, _BATCH_SIZE)):
        _loss(student, *student.tensors(nested.take_rows(lessons, rows))).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _loss(student: Any, obs: Tree, mask: Tensor | None, labels: dict[str, Tensor]) -> Tensor:
    losses = []
    if (wanted := labels.get("action")) is not None:
        action = student.greedy(obs, mask).flatten(1)[:, -wanted.shape[1] :]
        losses.append(F.smooth_l1_loss(action, wanted, beta=_SMALL_ERROR))
    if (chances := labels.get("chances")) is not None:
        log_chances = student.action_chances(obs, mask).clamp(min=1e-20).log()
        losses.append(-(chances * log_chances).sum(dim=1).mean())
    return torch.stack(losses).sum()
