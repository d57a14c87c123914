"""Runs of consecutive steps, for algorithms with memory."""

from dataclasses import dataclass

import numpy as np

# The extra fields that are stored with each step. The state is the one that it was met with.
STATE, EPISODE_START, SEQUENCE_START = "memory.state", "memory.first", "memory.sequence_start"
# In a replayed sequence, [B, columns]: where the memory takes the `STATE` [B, 1, size].
RESTART = "memory.restart"
# In the transitions that a loss gets of one: the observations that the memories were given.
OBSERVED = "memory.observed"


@dataclass(frozen=True)
class Sequences:
    """Gradients flow through `length` steps. In replay, `burn_in` more first refresh the state."""

    length: int
    burn_in: int = 0

    @property
    def stride(self) -> int:
        """Replay's sequences start this far apart, counted from an episode's start.

        They overlap, so that a cause and its effect mostly share one. Where they start must not
        depend on what came later, or the steps that end episodes would be learned from less.
        """
        return max(1, self.length // 2)

    def logged_extras(self, ended: np.ndarray, state_size: int) -> dict[str, np.ndarray]:
        """Return the extra fields of M consecutive steps that no memory met: states of zeros."""
        rows, starts = np.arange(len(ended)), np.append(True, ended[:-1])
        ages = rows - np.maximum.accumulate(rows * starts)
        states = np.broadcast_to(np.float32(0), (len(ended), state_size))
        return {STATE: states, EPISODE_START: starts, SEQUENCE_START: ages % self.stride == 0}
