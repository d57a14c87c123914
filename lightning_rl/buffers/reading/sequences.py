"""Runs of consecutive steps, for algorithms with memory."""

from dataclasses import dataclass

import numpy as np

from lightning_rl.buffers.reading.window import INNER, inner_steps, n_step_sums
from lightning_rl.buffers.storage.storage import Storage
from lightning_rl.core.nested import map_leaves
from lightning_rl.core.records import Batch

# The extra fields that are stored with each step. The state is the one that it was met with.
STATE, EPISODE_START, SEQUENCE_START = "memory.state", "memory.first", "memory.sequence_start"
# Those that a batch gains.
RESTART, VALID, AHEAD = "memory.restart", "memory.valid", "memory.ahead"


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

    def read(
        self,
        storage: Storage,
        slots: np.ndarray,
        gamma: float,
        weight: np.ndarray,
        *,
        inner: bool = False,
    ) -> Batch:
        """Return the sequences that start at `slots` [B] (Kapturowski et al., 2019).

        `obs` is [B, burn_in + length + n_step, ...], and `weight` and `index` are [B]. The other
        fields are [B, length, ...], as n-step transitions, whose next observation is `AHEAD` steps
        on. Where `RESTART` [B, as obs] is set, the memory takes the `STATE` [B, 1, size]. Steps
        before that, and those that are not `VALID`, are padding. `inner` adds the `INNER`
        steps, whose observations are left to the memory.
        """
        length, burn_in, n_step = self.length, self.burn_in, storage.n_step
        earlier, is_earlier = storage.preceding(slots, burn_in + 1)
        later, is_later = storage.following(slots, length + n_step - 1)
        obs, mask = storage.states(np.hstack([earlier[:, ::-1], storage.after(later)]))

        windows = np.arange(length)[:, None] + np.arange(n_step)
        outcomes = storage.outcomes(later[:, windows])
        reward, discount, ahead = n_step_sums(*outcomes, is_later[:, windows], gamma)
        rows, now = np.arange(len(slots))[:, None], burn_in + np.arange(length)
        first = burn_in + 1 - is_earlier.sum(axis=1, keepdims=True)
        batch = Batch(
            obs=obs,
            action=storage.actions(later[:, :length]),
            reward=reward.sum(axis=-1),
            next_obs=None,
            discount=discount,
            weight=weight,
            index=storage.numbers(slots),
            action_mask=map_leaves(lambda x: x[rows, now], mask),
            next_action_mask=map_leaves(lambda x: x[rows, now + ahead], mask),
            extras={
                STATE: storage.extras(earlier[:, -1])[STATE][:, None],
                RESTART: np.arange(burn_in + length + n_step) == first,
                VALID: is_later[:, :length].copy(),
                AHEAD: ahead,
            },
        )
        if inner:
            after = windows[:, 1:]
            masks = map_leaves(lambda x: x[:, burn_in + after], mask)
            steps = (None, masks, storage.actions(later[:, after]))
            batch.extras[INNER] = inner_steps(steps, *outcomes, is_later[:, windows], gamma)
        return batch
