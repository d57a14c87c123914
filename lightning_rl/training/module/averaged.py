"""The part of an algorithm that serves a running average of its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from lightning_rl.runs.checkpoint_file import INFO_KEY
from lightning_rl.system import torch_private
from lightning_rl.training.module.restorable import Restorable

# Early in a run the weights change fast, so the average reaches back only this share of it.
_LONGEST_SHARE = 0.1
_BATCH_STATISTICS = ("running_mean", "running_var")
_TRAINED_KEY = "trained_weights"


class Averaged(Restorable):
    """Each update leaves noise in the weights, which their average cancels (Polyak, 1990).

    During `fit` the module holds the weights that are trained. In an evaluation, in a checkpoint's
    `state_dict` and after `fit`, it holds their average. The two sets trade places by value, since
    optimizers and compiled graphs keep the tensors.
    """

    average_updates: int | None

    def __init__(self) -> None:
        super().__init__()
        self._live: list[Tensor] = []
        self._spare: dict[str, Tensor] = {}
        self._aliases: dict[str, str] = {}
        self._is_served = True

    def __getstate__(self) -> dict[str, Any]:
        """A copy has only the weights that are held."""
        return super().__getstate__() | {"_live": [], "_spare": {}, "_aliases": {}}

    def start_averaging(self) -> None:
        """Take up the weights to train. In a new run, they are their own average."""
        if self.average_updates is None:
            return
        # A weight that two networks share stands in a `state_dict` under each one's name.
        named = {k: x for k, x in self.state_dict(keep_vars=True).items() if _is_trained(k, x)}
        first_names = {id(x): name for name, x in reversed(named.items())}
        self._aliases = {name: first_names[id(x)] for name, x in named.items()}
        live = {name: named[name].detach() for name in self._aliases.values()}
        stored = self._spare if self.trainer.ckpt_path else {}
        self._spare = {name: x.clone().copy_(stored.get(name, x)) for name, x in live.items()}
        self._live, self._is_served = list(live.values()), True
        self._serve(False)

    def update_average(self, updates: int) -> None:
        """Follow the latest `updates`."""
        if self.average_updates is not None:
            reach = max(min(self.average_updates, _LONGEST_SHARE * self.clock.updates), 1)
            torch_private.lerp(
                list(self._spare.values()), self._live, 1 - (1 - 1 / reach) ** updates
            )

    @contextmanager
    def served(self) -> Iterator[None]:
        before = self._is_served
        self._serve(True)
        try:
            yield
        finally:
            self._serve(before)

    def on_train_end(self) -> None:
        self._serve(True)

    def on_fit_end(self) -> None:
        self._serve(True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        weights, trained = checkpoint["state_dict"], self._spare
        if not self._is_served:
            trained = {name: weights[name] for name in self._spare}
            weights.update({name: self._spare[first] for name, first in self._aliases.items()})
        if trained and "optimizer_states" in checkpoint:
            checkpoint[INFO_KEY][_TRAINED_KEY] = dict(trained)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._spare = dict(checkpoint[INFO_KEY].get(_TRAINED_KEY, {}))
        self._live, self._is_served = [], True

    @torch.no_grad()
    def _serve(self, is_served: bool) -> None:
        if is_served != self._is_served:
            for live, spare in zip(self._live, self._spare.values(), strict=True):
                kept = live.clone()
                live.copy_(spare)
                spare.copy_(kept)
        self._is_served = is_served


def _is_trained(name: str, value: Any) -> bool:
    return isinstance(value, Tensor) and (value.requires_grad or name.endswith(_BATCH_STATISTICS))
