"""What a deep explorer believes of each state, and how sure it is."""

import math
from collections.abc import Collection
from contextlib import closing
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from matplotlib.figure import Figure

from lightning_rl.core.errors import UsageError
from lightning_rl.experiments.plots import Groups
from lightning_rl.runs.checkpoint_file import LAST
from lightning_rl.serving.policy import Policy, load_policy
from lightning_rl.training.actor import Actor

_STATES_AT_ONCE = 256


def draw_uncertainty(
    groups: Groups, allow_import: Collection[str]
) -> tuple[Figure, list[list[Any]]]:
    """Draw the best action's mean value and its uncertainty, for each cell of a one-hot grid."""
    runs = [run for group in groups.values() for run in group]
    figure = Figure((9, 0.3 + 3.8 * len(runs)), dpi=100, layout="constrained")
    rows: list[list[Any]] = [["run", "quantity", "least", "most"]]
    for panels, run in zip(figure.subplots(len(runs), 2, squeeze=False), runs, strict=True):
        grids = _grids(load_policy(run.folder / LAST, allow_import=allow_import))
        for axes, (name, grid) in zip(panels, grids.items(), strict=True):
            figure.colorbar(axes.imshow(grid), shrink=0.8)
            axes.set(xlabel="column", ylabel="row")
            axes.locator_params(integer=True)
            axes.set_title(f"{run.folder.name}: {name}", parse_math=False, fontsize=10)
            rows.append([str(run.folder), name, float(np.nanmin(grid)), float(np.nanmax(grid))])
    return figure, rows


@torch.no_grad()
def _grids(policy: Policy) -> dict[str, np.ndarray]:
    module: Any = policy.module
    space = policy.observation_space
    with closing(policy.make_env()) as env:
        is_indexed = not isinstance(space, Box) and env.has_wrapper_attr("grid_shape")
        shape = env.get_wrapper_attr("grid_shape") if is_indexed else space.shape or ()
        is_deep_sea = getattr(env.unwrapped, "is_deep_sea", False)
    if not hasattr(module, "mean_and_uncertainty") or len(shape) != 2:
        raise UsageError(
            "--kind uncertainty needs a HyperAgent, PIN or BootstrappedDQN on a one-hot grid, not "
            f"a {type(module).__name__} on {space}."
        )
    cells, pieces = torch.arange(math.prod(shape)), []
    for states in cells.split(_STATES_AT_ONCE):
        obs = states if is_indexed else (states[:, None] == cells).float().reshape(-1, *shape)
        seen = Actor(module).see(obs.numpy(), episode_start=True)
        mean, uncertainty = module.mean_and_uncertainty(module.tensors(seen))
        best = mean.argmax(dim=1, keepdim=True)
        pieces.append(torch.cat([mean.gather(1, best), uncertainty.gather(1, best)], dim=1))
    grids = torch.cat(pieces).T.reshape(2, *shape).numpy() * module.reward_unit
    grids[0] += module.value_baseline
    if is_deep_sea:  # No cell above its diagonal can be reached.
        grids = np.where(np.tri(*shape) > 0, grids, np.nan)
    return {"mean value": grids[0], "uncertainty": grids[1]}
