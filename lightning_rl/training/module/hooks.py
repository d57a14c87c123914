"""Lightning's hooks, by which a Trainer sets a learner up, trains it and scores it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn
from torchmetrics import Metric

from lightning_rl.core.errors import describe, notices
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.settings.checks import AUTO
from lightning_rl.system import ram
from lightning_rl.training import compatibility
from lightning_rl.training.agents import separate
from lightning_rl.training.collecting.collector import Collector
from lightning_rl.training.context import callbacks_of, data_of, timing
from lightning_rl.training.dataset import ExperienceDataset
from lightning_rl.training.learner import prepare
from lightning_rl.training.lightning import internals, refusals
from lightning_rl.training.module.auto_compiling import compiles, is_known
from lightning_rl.training.module.averaged import Averaged
from lightning_rl.training.module.held_out_loss import held_out_losses
from lightning_rl.training.pace import new_clock
from lightning_rl.training.plan import make_plan
from lightning_rl.training.ranks import Ranks, leave_group_at_exit
from lightning_rl.training.reporting.defaults import default_reports
from lightning_rl.training.reporting.evaluator import log_score, score_episodes
from lightning_rl.training.reporting.log import log_charts, log_config
from lightning_rl.training.run_config import config_of
from lightning_rl.training.update.item import Item
from lightning_rl.training.update.losses import LossSpec
from lightning_rl.training.update.updater import Updater

_OF_A_RUN = ("_updater", "_run_losses", "run_plan")


class LightningHooks(Averaged):
    _compile: bool | str
    _updater: Updater | None = None
    # Those of all its policies.
    _run_losses: dict[str, LossSpec]

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy belongs to no run, whose Trainer and replay it would otherwise copy too."""
        state = super().__getstate__()
        return {name: x for name, x in state.items() if name not in _OF_A_RUN}

    def __setattr__(self, name: str, value: Any) -> None:
        if name == internals.HOOK_NAME:  # `nn.Module` is slow to do it.
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def log(
        self,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As Lightning's, with a logging period for an epoch. A `Metric` is computed for each."""
        if isinstance(value, Metric):
            kwargs["metric_attribute"] = kwargs.get("metric_attribute") or name
            if on_step is None and on_epoch is not False:
                on_step, on_epoch = False, True
        kwargs["batch_size"] = kwargs.get("batch_size") or 1
        super().log(name, value, prog_bar, logger, on_step, on_epoch, *args, **kwargs)

    def configure_callbacks(self) -> list[pl.Callback]:
        compatibility.check_datamodule(self.trainer)
        refusals.check_callbacks(self.trainer)
        self.settle_defaults()
        needed = [*default_reports(self.trainer), Collector()]
        return [x for x in needed if not any(callbacks_of(self.trainer, type(x)))]

    def setup(self, stage: str) -> None:
        data = data_of(self.trainer)
        if stage == TrainerFn.FITTING or data.agents.settings():
            self.agents = data.agents
        if self.trainer.world_size > 1:
            leave_group_at_exit()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(spawn_seed(data.seed, "weights"))
            self.build_for(data.spaces)
        if stage == TrainerFn.FITTING:
            self._plan_run()

    def _plan_run(self) -> None:
        trainer, data, needs = self.trainer, data_of(self.trainer), self.needs()
        compatibility.check_trainer(trainer, compiled=self._compile is True)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            # Its limit on `global_step` then ends the run, after real updates.
            data.warmup_steps, trainer.limit_train_batches = 0, 1.0
            needs = replace(needs, most_updates_per_item=1)
        self.clock, self._was_compiled = new_clock(data), None
        self.env_settings, self.env_kwargs = data.env.settings(), data.plain_env_kwargs()
        self.loss_specs = self.losses()
        self.run_plan = plan = make_plan(needs, self.loss_specs, data, Ranks(trainer))
        plan.buffer.attach(plan.buffer_needs)
        self._run_losses = separate.share_run(self, plan)
        data.dataset = ExperienceDataset(
            plan.buffer,
            self.clock,
            self._run_losses.values(),
            batch_size=data.batch_size,
            max_updates=plan.updates_per_item,
            max_items=plan.most_items,
        )

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [spec.optimizer.build(spec.parameters) for spec in self._run_losses.values()]

    def on_fit_start(self) -> None:
        if self._compile == AUTO:
            self.compiled = compiles(self.trainer, self._was_compiled)
        self.start_from_weights()
        self.start_averaging()

    def on_train_start(self) -> None:
        ram.keep_freed_memory()
        if self.trainer.is_global_zero:
            log_charts(self.trainer)
        if self.trainer.enable_autolog_hparams and self.trainer.is_global_zero:
            log_config(self.trainer, config_of(self.trainer))
        owners = {
            x.sampler: separate.owner_of(self, x.sampler)[0] for x in self._run_losses.values()
        }
        self._readies_in_graphs = self.compiled and is_known(self)
        self._updater = Updater(
            self.trainer,
            self._run_losses,
            self._after_update_of_all if self.peers else self.after_update,
            batch_size=data_of(self.trainer).batch_size,
            compiled=self.compiled,
            on_failure=self._go_on_uncompiled if self._compile == AUTO else None,
            memories={name: x.memories for name, x in owners.items() if x.memories is not None},
            prepare=self._prepared,
        )

    def _after_update_of_all(self) -> None:
        for policy in self.policies:
            policy.after_update()

    def _prepared(self, batch: Batch, sampler: str) -> Batch:
        policy, own = separate.owner_of(self, sampler)
        return prepare(policy, batch, own)

    def for_item(self, function: Callable[..., Tree], *fields: Tree) -> Tree:
        if self._updater is None or not self._readies_in_graphs:
            return function(*fields)
        # Items of other sizes are too rare to repay a graph.
        updates = min(self.run_plan.updates_per_round, self.run_plan.updates_per_item)
        return self._updater.for_item(function, fields, updates)

    def _go_on_uncompiled(self, failure: Exception) -> None:
        if self.compiled:
            notices.warning(
                "Compiling failed, so the run goes on without: %s",
                describe(failure.__cause__ or failure).partition("\n")[0],
            )
        self.compiled = False

    def on_train_end(self) -> None:
        super().on_train_end()
        self._updater = None

    def training_step(self, item: Item, batch_idx: int) -> dict[str, float] | None:
        if not item.updates:
            return None
        assert self._updater is not None
        due = [name for name, spec in self._run_losses.items() if spec.is_due(self.clock)]
        with timing(self.trainer, "updating"), self._updater.best_library():
            with torch.no_grad():
                for sampler, batch in item.batches.items():
                    item.batches[sampler] = self._prepared(batch, sampler)
            means = self._updater.learn(item, self.clock, due)
            self.update_average(item.updates)
        if self.peers:
            parts = separate.finish_item(self, means, item.updates).items()
            return separate.logged_together({k: self._means_in_game_units(x) for k, x in parts})
        self.after_item(means, item.updates)
        return self._means_in_game_units(means) | held_out_losses(self, due, item.updates)

    def validation_step(self, seeds: range, batch_idx: int) -> Any:
        log_score(self, "validation", score := score_episodes(self, seeds, as_evaluation=True))
        return score

    def test_step(self, seeds: range, batch_idx: int) -> Any:
        log_score(self, "test", score := score_episodes(self, seeds))
        return score

    def _means_in_game_units(self, means: dict[str, float]) -> dict[str, float]:
        if self.reward_scale is None:
            return means
        stems, unit = tuple(f"train/{name}_" for name in self.value_metrics), self.reward_unit
        means = {k: x * unit if f"{k}_".startswith(stems) else x for k, x in means.items()}
        if "train/q" in means:  # The others are differences between values.
            means["train/q"] += float(np.mean(self.value_baseline))
        return means
