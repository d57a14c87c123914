"""Figures of runs with several objectives."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from lightning_rl.algorithms.w_learning import WLearning
from lightning_rl.core.errors import UsageError
from lightning_rl.experiments.plots import Groups, add_legend, colour, new_figure
from lightning_rl.experiments.runs import Run
from lightning_rl.runs.checkpoint_file import BEST, LAST
from lightning_rl.serving.policy import Policy, load_policy
from lightning_rl.training.actor import Actor

_SIDE, _EPISODES, _LONGEST_PATH = 150, 5, 2000


def draw_pareto(groups: Groups, allow_import: Collection[str]) -> tuple[Figure, list[list[Any]]]:
    """Draw each run's greedy returns against the environment's `pareto_front`, and list them."""
    figure, (axes,) = new_figure(1)
    rows: list[list[Any]] = [["setting", "run", "return_0", "return_1"]]
    for position, (label, runs) in enumerate(groups.items()):
        for run in runs:
            policy = _policy_of(run, allow_import)
            returns = policy.front() if policy.module.aims else _mean_returns(policy)
            if returns.shape[1] != 2:
                raise UsageError(f"--kind pareto needs two objectives, which {run.folder} lacks.")
            # Rings of different sizes, since runs often end on the same point.
            axes.scatter(
                *returns.T,
                s=90 * (1 + 1.5 * position),
                c="none",
                edgecolors=[colour(position)],
                linewidths=2,
            )
            rows += [[label, str(run.folder), *x] for x in returns.tolist()]
    with closing(policy.make_env()) as env:
        if env.has_wrapper_attr("pareto_front"):
            front = sorted(map(tuple, env.get_wrapper_attr("pareto_front")(gamma=1.0)))
            axes.plot(*np.transpose(front), "k.:", label="Pareto front")
            axes.legend()
    _label(axes, [f"return: {x}" for x in map(policy.names.objective, range(2))])
    axes.margins(0.1)
    add_legend(figure, list(groups), "greedy play, a ring for each return that a run reaches")
    return figure, rows


def draw_winners(groups: Groups, allow_import: Collection[str]) -> tuple[Figure, list[list[Any]]]:
    """Draw which objective wins where, with a greedy episode's path, and list their shares."""
    runs = [run for group in groups.values() for run in group]
    figure, panels = new_figure(len(runs))
    rows: list[list[Any]] = [["run", "objective", "share_of_states"]]
    labels: dict[int, str] = {}
    for axes, run in zip(panels, runs, strict=True):
        policy = _policy_of(run, allow_import)
        module, space = policy.module, policy.observation_space
        is_plane = isinstance(space, Box) and space.shape == (2,) and space.is_bounded()
        if not (isinstance(module, WLearning) and isinstance(space, Box) and is_plane):
            raise UsageError(
                f"--kind winners needs a WLearning on two bounded numbers, but {run.folder} is a "
                f"{type(module).__name__} on {space}."
            )
        across, up = np.meshgrid(*np.linspace(space.low, space.high, _SIDE).T)
        states = np.column_stack([across.ravel(), up.ravel()])
        states = states if space.dtype.kind == "f" else states.round()
        seen = Actor(module).see(states.astype(space.dtype), episode_start=True)
        with torch.no_grad():
            winners = module.bids(module.tensors(seen)).argmax(1).numpy()
        count = module.objectives
        colours = ListedColormap([colour(k) for k in range(count)])
        shown = winners.reshape(across.shape)
        axes.pcolormesh(across, up, shown, cmap=colours, vmin=0, vmax=count - 1, rasterized=True)
        axes.plot(*np.transpose(_greedy_path(policy)), color="white", linewidth=1.5)
        names = policy.names
        _label(axes, [names.observation(k) for k in range(2)])
        labels |= {k: names.objective(k) for k in range(count)}
        axes.set_title("/".join(run.folder.parts[-2:]), parse_math=False, fontsize=10)
        rows += [[str(run.folder), k, float(np.mean(winners == k))] for k in range(count)]
    add_legend(figure, list(labels.values()), "the highest W; in white, greedy play")
    return figure, rows


def _mean_returns(policy: Policy) -> np.ndarray:
    return np.array([list(policy.score(range(_EPISODES)).objectives.values())])


def _label(axes: Any, labels: list[str]) -> None:
    axes.set_xlabel(labels[0], parse_math=False)
    axes.set_ylabel(labels[1], parse_math=False)


def _policy_of(run: Run, allow_import: Collection[str]) -> Policy:
    name = LAST if (run.folder / LAST).exists() else BEST
    return load_policy(run.folder / name, allow_import=allow_import)


def _greedy_path(policy: Policy) -> list[Any]:
    with closing(policy.make_env()) as env:
        obs, info = env.reset(seed=0)
        path, ended = [np.array(obs)], False
        while not ended and len(path) < _LONGEST_PATH:
            obs, _, terminated, truncated, info = env.step(policy.act(obs, info.get("action_mask")))
            path.append(np.array(obs))
            ended = terminated or truncated
    return path
