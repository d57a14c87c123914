"""Curves under the names of their objectives and actions, and those that share a chart."""

import re
from collections.abc import Mapping

import pytorch_lightning as pl

from lightning_rl.training.context import data_of, learner_of

_NUMBERED = re.compile(r"(?P<group>\w+)/(?P<stem>\w+)_(?P<number>\d+)")


def named_twins(trainer: pl.Trainer, metrics: Mapping[str, float]) -> dict[str, float]:
    """Return `episode/won_1` as `episode_won/1_reverse`, and likewise all that has a name."""
    names, module = data_of(trainer).spaces.names, learner_of(trainer)
    by_stem = dict.fromkeys(("return", *module.objective_metrics), names.objectives)
    by_stem |= dict.fromkeys(module.action_metrics, sum(names.actions, ()))
    twins = {}
    for tag, value in metrics.items() if any(by_stem.values()) else ():
        if found := _NUMBERED.fullmatch(tag):
            group, stem, number = found.groups()
            if int(number) < len(labels := by_stem.get(stem, ())):
                label = re.sub(r"[^\w-]", "_", labels[int(number)])  # Loggers refuse other signs.
                twins[f"{group}_{stem}/{number}_{label}"] = value
    return twins


def shared_charts(trainer: pl.Trainer) -> dict[str, dict[str, list[str]]]:
    """Return, by section and title, the patterns of the tags that each chart shows."""
    data, module = data_of(trainer), learner_of(trainer)
    learning = {
        "return: training and greedy": ["episode/return$", "eval/return$"],
        "loss: training and held out": ["train/loss$", "val/loss$"],
        "return: observed and predicted": ["returns/observed$", "returns/predicted$"],
    }
    objectives = {}
    for stem in ("return", *module.objective_metrics) if data.spaces.objectives > 1 else ():
        numbered = f"episode_{stem}/" if data.spaces.names.objectives else rf"episode/{stem}_\d"
        objectives[stem] = [numbered, f"episode/{stem}_random$"]
    charts = {"learning": learning, "objectives": objectives, "time": {"seconds": ["time/"]}}
    return {section: titles for section, titles in charts.items() if titles}
