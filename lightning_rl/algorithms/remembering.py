"""What the algorithms that can have a memory share."""

from typing import Any, cast

from torch import Tensor, nn

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.buffers.reading.sequences import OBSERVED, Sequences
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.recurrent import CELLS, Memories, Recurrent
from lightning_rl.settings import checks

# A minibatch of sequences holds many more steps than one of transitions, and takes longer.
_SEQUENCE_PACE = {"steps_per_round": 32, "updates_per_round": 8, "batch_size": 16}


class Remembering(Algorithm):
    """Puts a GRU or an LSTM after each of the algorithm's encoders, if `memory` is set.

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
        if self.memory is None:
            return super().make_encoder(for_acting=for_acting)
        encoder = super().make_encoder(for_acting=True)
        privileged = super().make_encoder() if self.critic_keys and not for_acting else None
        sizes = (self.memory_size, self.sequence_length)
        return Recurrent(encoder, self.memory, *sizes, privileged, self.critic_keys)

    def build_for(self, spaces: Spaces) -> None:
        super().build_for(spaces)
        if self.memory is not None and self.sequences is not None:
            own = nn.ModuleList(x for x in self.children() if x not in self.peers)
            self.memories = Memories(own, self.sequences.length, self.sequences.burn_in)
            self.state_size = self.memories.state_size
            if not self.state_size:
                raise UsageError(f"model.memory={self.memory} needs a network on make_encoder().")

    def remember(self, obs: Tree, state: Tensor) -> tuple[Tree, Tensor]:
        return cast(Memories, self.memories).step(obs, state)

    def updates_in(self, batch: Batch) -> int:
        # Replayed sequences are prepared one minibatch at a time, once they are unrolled.
        return 1 if OBSERVED in batch.extras else super().updates_in(batch)


class RememberingInReplay(Remembering):
    """With `memory`, replay gives sequences, and `data.batch_size` counts those.

    Args:
        burn_in: With `memory`, the steps before a replayed sequence that bring its stored state up
            to date.
    """

    def __init__(self, *, burn_in: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.burn_in = checks.count("model.burn_in", burn_in, low=0)
        if self.memory is not None:
            self.sequences = Sequences(self.sequence_length, self.burn_in)
            vars(self)["default_pace"] = self.default_pace | _SEQUENCE_PACE
