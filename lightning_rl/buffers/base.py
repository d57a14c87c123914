"""What the training loop asks of a buffer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, ClassVar

import numpy as np

from lightning_rl.buffers.reading.hindsight import Goals
from lightning_rl.buffers.reading.sequences import Sequences
from lightning_rl.buffers.sampling.held_out import HeldOut
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch, Steps

DEFAULT_SAMPLER = "default"


@dataclass(frozen=True)
class BufferNeeds:
    """What a run will ask of its buffer, so that a misfit is refused before training.

    Attributes:
        samplers: each sampler's name, with the boolean extra field that admits a transition to
            it, or None for all transitions.
        observation_bytes: the size of one observation, with one frame for each stack.
        buffers_per_machine: how many ranks share this machine's memory.
        warmup_steps: this rank's share of the warm-up.
        held_out: the steps that samplers must leave to their held-out twins, if any.
        optional: the samplers that `can_sample` does not wait for.
        follows: for the samplers that have one, `LossSpec.follows`.
        compressible_bytes: the part of `observation_bytes` that is byte images.
        sequences: for an algorithm with memory, the runs of steps that it learns from.
        goals: returns the task's rules, or refuses if it has no goals.
        inner_steps: whether a batch must hold the steps inside its n-step windows.
    """

    gamma: float
    n_step: int
    samplers: Mapping[str, str | None]
    num_envs: int
    batch_size: int
    warmup_steps: int
    observation_bytes: int
    buffers_per_machine: int
    held_out: HeldOut | None = None
    optional: frozenset[str] = frozenset()
    follows: Mapping[str, str] = field(default_factory=dict)
    compressible_bytes: int = 0
    sequences: Sequences | None = None
    goals: Callable[[], Goals] | None = None
    inner_steps: bool = False

    @property
    def stride(self) -> int:
        """How many steps there are for each one that replay can draw."""
        return 1 if self.sequences is None else self.sequences.stride


class Buffer(ABC):
    """Takes steps from the collector and gives minibatches to the dataset.

    Examples:
        >>> buffer: rl.Buffer = rl.PrioritizedReplayBuffer(10_000)
        >>> data = rl.RLDataModule("CartPole-v1", buffer)
    """

    # Whether it holds only the latest round, as on-policy algorithms need.
    on_policy: ClassVar[bool] = False
    # Whether it honours `BufferNeeds.held_out`. If not, those steps are kept from it.
    holds_out: ClassVar[bool] = False
    # Whether it honours `BufferNeeds.follows`. If not, it is asked for single steps.
    cuts_windows: ClassVar[bool] = False
    # Whether it leaves out the rows that `Steps.valid` marks as idle; see `extend_by_stream`.
    skips_idle_rows: ClassVar[bool] = False
    # Whether it goes by `Steps.stream`, and so takes streams in any mix.
    reads_streams: ClassVar[bool] = False
    # Whether it honours `BufferNeeds.sequences`.
    gives_sequences: ClassVar[bool] = False
    # Whether it honours `BufferNeeds.inner_steps`. If not, Q-learners ask it for single steps.
    gives_inner_steps: ClassVar[bool] = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def attach(self, needs: BufferNeeds) -> None:
        """Prepare for a run, or raise `UsageError`."""

    @abstractmethod
    def begin(self, seed: int, updates: int) -> None:
        """Start the random streams from `seed`, and any schedule as if after `updates` updates."""

    def adopt(self, encode_actions: Callable[[Any], np.ndarray]) -> list[Callable[[], Any]]:
        """Prepare what it was filled with before a new run. Return its observations, in pieces.

        `encode_actions` turns the environment's actions [M, ...] into an algorithm's.
        """
        return []

    def begin_round(self) -> None:  # noqa: B027
        """Called before each round's steps."""

    @abstractmethod
    def extend(self, steps: Steps, num_envs: int) -> None:
        """Take the next steps of `num_envs` streams."""

    def extend_by_stream(self, steps: Steps, num_envs: int) -> None:
        """`extend`, in a form that this buffer can take.

        If it cannot tell the rows apart, it gets one stream's true steps after another's, as those
        of a single environment, and each stream's last one is truncated.
        """
        is_clear = self.reads_streams or steps.stream is None or _take_turns(steps, num_envs)
        if is_clear and (self.skips_idle_rows or steps.valid is None):
            self.extend(steps, num_envs)
            return
        steps = replace(steps, stream=steps.streams(num_envs)).without_idle_rows()
        if len(steps.stream):
            steps = steps.take(np.argsort(steps.stream, kind="stable"))
            is_last = np.diff(steps.stream, append=-1) != 0
            self.extend(replace(steps, truncated=steps.truncated | is_last, stream=None), 1)

    @abstractmethod
    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        """Treat the episodes in progress in `envs` (by default, all) as truncated."""

    @abstractmethod
    def can_sample(self, batch_size: int) -> bool: ...

    @abstractmethod
    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        """Return `count` minibatches, one after another along the first axis."""

    @abstractmethod
    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        """Take the errors [B] of the transitions `index` [B]."""

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        """Return how many transitions `sampler` has to draw from."""
        return len(self)

    def variants(self, obs: Tree) -> list[Tree]:
        """Return the other forms in which minibatches will show `obs`, for the statistics."""
        return []

    def stored_rewards(self) -> np.ndarray | None:
        """Return each transition's reward, oldest first, for a plot."""
        return None

    def stored_outcomes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rewards [M, objectives] and terminations [M], for a run's first statistics."""
        rewards = self.stored_rewards()
        return None if rewards is None else (rewards[:, None], np.zeros(len(rewards), bool))

    @abstractmethod
    def metrics(self) -> dict[str, float]: ...

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments."""

    @abstractmethod
    def check_resumes(self, saved_settings: Mapping[str, Any]) -> None:
        """Raise `UsageError` if this buffer cannot continue one that had `saved_settings`."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def save(self, file: IO[bytes]) -> None:
        """Write the state without holding a second copy of it."""

    @abstractmethod
    def load(self, file: IO[bytes]) -> None:
        """Read what `save` wrote, raising `zipfile.BadZipFile` if it is damaged."""


def _take_turns(steps: Steps, num_envs: int) -> bool:
    turns = np.tile(np.arange(num_envs), len(steps.stream) // num_envs)
    return np.array_equal(steps.stream, turns)
