"""The part of an algorithm that writes checkpoints, and takes them in again."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning.trainer.states import TrainerFn

from lightning_rl.core.front import Front
from lightning_rl.envs.agents.config import AgentsConfig
from lightning_rl.envs.agents.seats import STATE
from lightning_rl.envs.config import NO_ENV, EnvConfig
from lightning_rl.runs import migrations
from lightning_rl.runs.checkpoint_file import INFO_KEY, check_resumable, read_checkpoint, run_info
from lightning_rl.settings.checks import AUTO
from lightning_rl.settings.class_paths import path_of
from lightning_rl.settings.defaults import given_names, our_defaults, take_stored
from lightning_rl.settings.recording import refuse_changes
from lightning_rl.settings.trust import require_trusted
from lightning_rl.training.context import data_of
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.learner import Learner
from lightning_rl.training.lightning import internals
from lightning_rl.training.saving import weights
from lightning_rl.training.saving.made_for import Saved
from lightning_rl.training.saving.warm_start import WarmStart


class Restorable(Learner):
    warm_start: str | None
    compiled: bool
    env_settings: dict[str, Any] | None = None
    env_kwargs: dict[str, Any] | None = None
    _was_compiled: bool | None = None
    # The defaults that its run began with, which a later release may have changed.
    _run_defaults: dict[str, Any] | None = None
    _start: WarmStart | None = None

    def settle_defaults(self) -> None:
        """Fill in what the user left open, before the Trainer sets anything up."""
        checkpoint, data = internals.checkpoint_to_load(self.trainer), data_of(self.trainer)
        if self.trainer.state.fn == TrainerFn.FITTING:
            self.settle_run(data, checkpoint)
        elif checkpoint is not None:
            self._take_stored_settings(checkpoint)
            data.policy_spaces = Saved(checkpoint).spaces
        else:
            data.policy_spaces = self.spaces
        data.shows_state = STATE in self.critic_keys

    def open_other(self, path: str) -> Learner:
        other: Learner = Saved(read_checkpoint(path), path).rebuilt(Learner)
        return other

    def settle_run(self, data: RLDataModule, checkpoint: dict[str, Any] | None) -> None:
        """What was not given is as in the run that is resumed, or else the algorithm's default."""
        stored, start, data.policy_spaces = None, None, self.spaces
        if checkpoint is not None:
            data.policy_spaces = Saved(checkpoint).spaces
            if self._take_stored_settings(checkpoint):
                stored = checkpoint.get(type(data).__qualname__, {}).get("settings")
        elif self.warm_start is not None:
            with self._made_again():
                start = WarmStart(self, self.warm_start)
            data.policy_spaces = start.saved.spaces
            self.seen_ranges, self.table_schema = start.saved.seen_ranges, start.saved.table
        self._start = start
        data.take_defaults(self.needs(), stored)
        if checkpoint is None:
            self._run_defaults = {"model": our_defaults(type(self)), "data": data.defaults}

    def start_from_weights(self) -> None:
        start, self._start = self._start, None
        if start is not None:
            start.apply(self)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add all that it takes to rebuild the algorithm from the file alone."""
        assert self.spaces is not None
        weights.require_finite(self, self.clock.steps)
        checkpoint["hyper_parameters"] = dict(self.settings)
        checkpoint.pop("hparams_name", None)
        checkpoint.setdefault(INFO_KEY, {}).update(
            format_version=migrations.FORMAT_VERSION,
            algorithm=path_of(type(self)),
            defaults=self._run_defaults or {"model": our_defaults(type(self)), "data": {}},
            spaces=self.spaces.to_plain(),
            env=self.env_settings,
            env_kwargs=self.env_kwargs,
            agents=self.agents.settings(),
            action_masks=self.has_action_masks,
            deterministic=self.deterministic,
            seen_ranges=self.seen_ranges and self.seen_ranges.to_plain(),
            table=self.table_schema and self.table_schema.to_plain(),
            front=self.front and self.front.to_plain(),
            compiled=self.compiled,
            clock=dataclasses.asdict(self.clock),
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Check that the file fits, build the networks if need be, and set the clock."""
        info = (saved := Saved(checkpoint)).info
        trainer = internals.trainer_of(self)
        resumes = trainer is not None and trainer.state.fn == TrainerFn.FITTING
        if self.spaces is None:  # `load_from_checkpoint` has given it the file's settings.
            self._take_stored_settings(checkpoint)
            require_trusted(self.settings)
        if isinstance(data := getattr(trainer, "datamodule", None), RLDataModule):
            data.keep_env_settings(info["env"], had_masks=bool(info["action_masks"]))
            self.env_settings = data.env.settings()
        if resumes:
            self._check_resume(checkpoint)
            if checkpoint["hyper_parameters"].get("compile") == AUTO:
                self._was_compiled = info["compiled"]
        else:
            self._check_policy(saved)
            self.env_settings, self.env_kwargs = info["env"], info["env_kwargs"]
            if self.agents == AgentsConfig():  # Or else the data module has given others.
                self.agents = AgentsConfig.of(info.get("agents"))
                if trainer is not None:  # It will play them. A `Policy` asks when it does.
                    require_trusted(list(self.agents.fixed.values()))
        if self.spaces is not None:
            saved.require_spaces(self.spaces)
        self._run_defaults = migrations.defaults_of(info, type(self))
        self.clock.restore(info["clock"], keep_budget=resumes)
        self.has_action_masks, self.deterministic = info["action_masks"], info["deterministic"]
        self.seen_ranges, self.table_schema = saved.seen_ranges, saved.table
        self.front = Front.from_plain(info.get("front"))
        self.build_for(saved.spaces)
        migrations.upgrade_weights(checkpoint, info["format_version"], self)
        saved.require_tensors(self, checkpoint["state_dict"])

    def _check_policy(self, saved: Saved) -> None:
        settings = saved.settings_for(self)
        if self.spaces is None:  # `load_from_checkpoint` writes its own arguments into the file's.
            settings |= saved.info.get("config", {}).get("model", {}).get("init_args", {})
        if found := saved.differences(self, given_names(self), settings):
            saved.require_settings(self, found.changing)

    def _check_resume(self, checkpoint: dict[str, Any]) -> None:
        info = run_info(checkpoint)
        check_resumable(checkpoint)
        own_class = {"class_path": path_of(type(self))}
        refuse_changes("model.", {"class_path": info["algorithm"]}, own_class)
        refuse_changes("model.", self._settings_in(checkpoint), self.settings, self.adjustable)
        if info["env"]["id"] != NO_ENV:  # A run that had none may be given one.
            refuse_changes("data.env.", info["env"], self.env_settings or {}, EnvConfig.adjustable)

    def _settings_in(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        return migrations.upgraded_settings(type(self), checkpoint["hyper_parameters"])

    def _take_stored_settings(self, checkpoint: dict[str, Any]) -> bool:
        """Return whether the checkpoint is of this class, and so had settings to give."""
        info = run_info(checkpoint)
        if info["algorithm"] != path_of(type(self)):
            return False
        defaults = migrations.defaults_of(info, type(self))["model"]
        with self._made_again():
            take_stored(self, self._settings_in(checkpoint), defaults)
        return True

    @contextmanager
    def _made_again(self) -> Iterator[None]:
        """Within this block the constructor may run again, which forgets what was attached."""
        trainer = internals.trainer_of(self)
        attached = dict(self.named_children()) if self.spaces is None else {}
        yield
        self.trainer = trainer
        for name in [name for name in attached if not hasattr(self, name)]:
            self.add_module(name, attached[name])
