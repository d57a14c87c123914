"""What the algorithms that can have a memory share."""

from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.reading.sequences import EPISODE_START, STATE, Sequences
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree, map_leaves
from lightning_rl.core.records import Batch
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.recurrent import CELLS, Recurrent
from lightning_rl.settings import checks


class Remembering(Algorithm):
    """Puts a GRU or an LSTM after the algorithm's one encoder, if `memory` is set.

    Args:
        memory: "gru" or "lstm", for a task whose observation does not show all that matters.
        memory_size: Its units.
        sequence_length: How many consecutive steps its gradients flow through.
    """

    def __init__(
        self,
        *,
        memory: str | None = None,
        memory_size: int = 64,
        sequence_length: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.memory = None if memory is None else checks.choice("model.memory", memory, CELLS)
        self.memory_size = checks.count("model.memory_size", memory_size)
        self.sequence_length = checks.count("model.sequence_length", sequence_length, low=2)
        self.sequences = None if memory is None else Sequences(self.sequence_length)

    def make_encoder(self, *, for_acting: bool = False) -> Encoder:
        encoder = super().make_encoder(for_acting=for_acting)
        if self.memory is None:
            return encoder
        if self.critic_keys:
            raise UsageError("Set model.memory or model.critic_keys, but not both.")
        recurrent = Recurrent(encoder, self.memory, self.memory_size, self.sequence_length)
        self.state_size = recurrent.state_size
        vars(self)["recurrent"] = recurrent  # Its weights are saved under its owner's name alone.
        return recurrent

    def remember(self, obs: Tree, state: Tensor) -> tuple[Tensor, Tensor]:
        return cast(Recurrent, self.recurrent).step(obs, state)

    def as_seen(self, batch: Batch) -> Batch:
        """Return a rollout's minibatch, with what the memory sees in place of the observations."""
        if self.memory is None:
            return batch
        fields = (batch.obs, batch.extras[STATE], batch.extras[EPISODE_START])
        runs = map_leaves(lambda x: x.unflatten(0, (-1, self.sequence_length)), fields)
        return replace(batch, obs=cast(Recurrent, self.recurrent).unroll(*runs).flatten(0, 1))
