"""How well the values predict what then happens, and pictures of what the learner sees."""

from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.records import Steps
from lightning_rl.core.tensor_codec import from_plain, to_plain
from lightning_rl.functional.returns import observed_returns
from lightning_rl.media import figures
from lightning_rl.media.pictures import as_picture, fit_width
from lightning_rl.settings import checks
from lightning_rl.training.actor import seen_steps
from lightning_rl.training.context import clock_of, data_of, learner_of
from lightning_rl.training.learner import Learner, scores_of, values_of
from lightning_rl.training.listener import Listener
from lightning_rl.training.reporting.input_pictures import picture_of_inputs
from lightning_rl.training.reporting.log import log_metrics, log_pictures

_PLOTTED_STEPS = 200


class Diagnostics(Listener):
    """Follows the first training environment. It never changes the training itself.

    Args:
        every_steps: Environment steps between points of `returns/`. 0 turns them off.
        plots_every_steps: Environment steps between the pictures of `plots/`. 0 turns them off.
        horizon: A step's return counts as observed after this many more, or at its episode's end.

    Examples:
        >>> trainer = rl.Trainer(callbacks=[rl.Diagnostics(every_steps=1000)])
    """

    def __init__(
        self, every_steps: int = 0, plots_every_steps: int = 0, horizon: int = 100
    ) -> None:
        self.every_steps = checks.count("diagnostics.every_steps", every_steps, low=0)
        self.plots_every_steps = checks.count(
            "diagnostics.plots_every_steps", plots_every_steps, low=0
        )
        self.horizon = checks.count("diagnostics.horizon", horizon)
        self._clear()

    def _clear(self) -> None:
        # Arrays of [steps, ...], of which the first `_logged` are in the curves already.
        self._trail: dict[str, Any] | None = None
        self._logged = 0
        self._obs: nested.Tree = None

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == TrainerFn.FITTING:
            self._clear()

    def state_dict(self) -> dict[str, Any]:
        state = {"trail": self._trail, "logged": self._logged, "obs": self._obs}
        return {} if self._trail is None else dict(to_plain(state))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = from_plain(state_dict)
        self._trail, self._logged, self._obs = state["trail"], state["logged"], state["obs"]

    def on_steps(self, trainer: pl.Trainer, steps: Steps) -> None:
        if not (self.every_steps or self.plots_every_steps) or not trainer.is_global_zero:
            return
        module = learner_of(trainer)
        if not len(rows := steps.rows_of_first(data_of(trainer).env.num_envs)):
            return

        first = Steps(**nested.take_rows(vars(steps), rows))
        reward, terminated, truncated = first.reward, first.terminated, first.truncated
        seen = seen_steps(module, first)
        scores = scores_of(module, *module.tensors((seen.obs, seen.action_mask)))
        value = values_of(module, *module.tensors((seen.next_obs, seen.next_action_mask)))
        next_value = value.reshape(len(value), -1).sum(axis=1)
        piece = {
            "reward": reward.reshape(len(reward), -1).sum(axis=1),
            "predicted": np.where(terminated, 0, module.gamma * next_value),
            "ended": terminated | truncated,
            "scores": scores,
        }
        pieces = [piece] if self._trail is None else [self._trail, piece]
        self._trail = nested.join(pieces, np.concatenate)
        self._obs = nested.map_leaves(lambda x: x[-1:].copy(), first.obs)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        clock, trail = clock_of(trainer), self._trail
        logs, plots = clock.due(self.every_steps), clock.due(self.plots_every_steps)
        if trail is None or not (logs or plots) or not trainer.is_global_zero:
            return
        module = learner_of(trainer)
        series = {name: trail[name] for name in ("reward", "predicted")}
        series["observed"] = observed_returns(**series, ended=trail["ended"], gamma=module.gamma)
        last_end = int(np.flatnonzero(trail["ended"]).max(initial=-1))
        settled = max(len(trail["ended"]) - self.horizon, last_end + 1, self._logged)
        if logs and settled > self._logged:
            new = {name: x[self._logged : settled] for name, x in series.items()}
            new["surprise"] = np.abs(new["predicted"] - new["observed"])
            log_metrics(trainer, {f"returns/{name}": x.mean() for name, x in new.items()})
        if logs or not self.every_steps:
            self._logged = settled
        if plots:
            shown = slice(max(0, settled - _PLOTTED_STEPS), settled or None)
            scores = None if trail["scores"] is None else trail["scores"][shown]
            drawn = self._draw(module, {name: x[shown] for name, x in series.items()}, scores)
            for name, picture in drawn.items():
                log_pictures(trainer, f"plots/{name}", [picture])
        dropped = max(0, self._logged - _PLOTTED_STEPS)
        self._trail = nested.map_leaves(lambda x: x[dropped:], trail)
        self._logged -= dropped

    @torch.no_grad()
    def _draw(
        self, module: Learner, series: dict[str, np.ndarray], scores: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        data = data_of(module.trainer)
        drawn = {"returns": figures.lines({"Reward, and the discounted return after it": series})}
        if scores is not None:
            branches = np.hsplit(scores, np.cumsum(discrete_counts(data.spaces.action))[:-1])
            names = data.spaces.names
            drawn["choices"] = figures.lines(
                {
                    names.branch(k): {names.action(k, i): x for i, x in enumerate(branch.T)}
                    for k, branch in enumerate(branches)
                }
            )
        if (rewards := data.dataset.buffer.stored_rewards()) is not None:
            drawn["replay"] = figures.dots("Reward by position in replay, oldest first", rewards)
        if (inputs := picture_of_inputs(module, self._obs)) is not None:
            drawn["inputs"] = inputs
        for name, image in module.pictures(module.tensors(self._obs)).items():
            drawn[name] = fit_width(as_picture(image.numpy(force=True)), 480, 960)
        return drawn
