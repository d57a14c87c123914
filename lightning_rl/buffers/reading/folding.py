"""From a window of steps to n-step transitions."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rl.buffers.storage.window import Window
from lightning_rl.core.nested import Tree, map_leaves, take_rows
from lightning_rl.core.records import Batch

# The extra field with the n - 1 places at which a transition could end sooner: their `obs`,
# `action_mask` and `action`, and the `reward` and `discount` of the transition that ends there.
INNER = "window.inner"
# Those of a folded window: the columns of each transition's two observations, and which count.
COLUMNS, VALID = "window.columns", "window.valid"


def fold(window: Window, gamma: float, n_step: int, *, inner: bool = False) -> Batch:
    """Return the L = T - n_step + 1 transitions of each run, as fields of [B, L, ...].

    `obs` stays the window's, and `as_transitions` looks each one up later, so that a memory can go
    over them first. A run with too few transitions repeats them, and the repeats are not `VALID`.
    So even batch statistics see only true ones. `weight` and `index` are left to the caller.
    """
    counts = _counted(window.terminated, window.valid)
    valid = counts[:, : counts.shape[1] - n_step + 1].copy()
    rows = np.arange(len(valid))[:, None]
    now = np.arange(valid.shape[1]) % valid.sum(axis=1, keepdims=True)
    steps = (rows[..., None], now[..., None] + np.arange(n_step))
    counts, reward = counts[steps], window.reward[steps]
    if window.followed is not None:
        counts[..., 1:] &= window.followed[steps][..., 1:]
        counts = np.logical_and.accumulate(counts, axis=-1)
    taken, weights = counts.sum(axis=-1), counts * gamma ** np.arange(n_step)
    sums = (weights[..., None] * reward.reshape(*counts.shape, -1)).sum(axis=-2)
    discount = np.where((window.terminated[steps] & counts).any(axis=-1), 0, gamma**taken)

    obs, mask = window.states(slice(None))
    mask = take_rows(mask, np.s_[:, window.before :])
    extras = take_rows(window.extras, (rows, now)) | {COLUMNS: (now, now + taken), VALID: valid}
    if inner:
        later = (steps[0], steps[1][..., 1:])
        passed = (later[1].copy(), *take_rows((mask, window.action), later))
        extras[INNER] = _inner(passed, reward, counts, gamma)
    return Batch(
        obs=obs,
        action=take_rows(window.action, (rows, now)),
        reward=sums.astype(np.float32).reshape(*now.shape, *reward.shape[3:]),
        next_obs=None,
        discount=discount.astype(np.float32),
        weight=None,
        index=None,
        action_mask=take_rows(mask, (rows, now)),
        next_action_mask=take_rows(mask, (rows, now + taken)),
        extras=extras,
    )


def as_transitions(folded: Batch, obs: Tree, rows: Any) -> Batch:
    """Return the B * L transitions of what `fold` gave, as arrays or as tensors.

    Args:
        obs: [B, T + 1, ...] from each run's drawn step on.
        rows: [B, 1] counts from 0.
    """
    extras = dict(folded.extras)
    (now, later), _ = extras.pop(COLUMNS), extras.pop(VALID)
    if inner := extras.get(INNER):
        passed = map_leaves(lambda x: x[rows[..., None], inner["obs"]], obs)
        extras[INNER] = inner | {"obs": passed}
    runs = rows + 0 * now
    return replace(
        folded,
        obs=map_leaves(lambda x: x[rows, now], obs),
        next_obs=map_leaves(lambda x: x[rows, later], obs),
        weight=folded.weight[runs],
        index=folded.index[runs],
        extras=extras,
    ).map(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]))


def inner_steps(window: Window, gamma: float) -> dict[str, Tree]:
    """Return the `INNER` steps of runs that are one transition long."""
    passed = (*window.states(slice(1, -1)), take_rows(window.action, np.s_[:, 1:]))
    return _inner(passed, window.reward, window.valid, gamma)


def _inner(
    passed: tuple[Tree, ...], reward: np.ndarray, counts: np.ndarray, gamma: float
) -> dict[str, Tree]:
    """The discount is 0 for a step that the transition does not hold."""
    discounts = gamma ** np.arange(counts.shape[-1], dtype=np.float32)
    reward = reward.reshape(*counts.shape, -1).sum(axis=-1)
    return dict(zip(("obs", "action_mask", "action"), passed, strict=True)) | {
        "reward": (discounts * reward).cumsum(axis=-1, dtype=np.float32)[..., :-1],
        "discount": (discounts * counts)[..., 1:],
    }


def _counted(terminated: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Another goal may end an episode before its stored steps do."""
    return np.asarray(valid & (np.cumsum(terminated, axis=-1) <= terminated))
