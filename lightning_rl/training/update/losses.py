"""What an algorithm says about its losses."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from lightning_rl.buffers.base import DEFAULT_SAMPLER
from lightning_rl.core.records import Batch
from lightning_rl.schedules import Clock
from lightning_rl.settings import checks
from lightning_rl.training.update.optimizers import OptimizerSpec


class Loss(NamedTuple):
    """One minibatch's result.

    Attributes:
        value: [] what is minimised.
        errors: [B] the transitions' new priorities, or None to leave them alone.
        metrics: tensors whose means are logged under `train/`.

    Examples:
        >>> errors = torch.tensor([0.5, -2.0])
        >>> rl.Loss(errors.square().mean(), errors=errors)
    """

    value: Tensor
    errors: Tensor | None = None
    metrics: Mapping[str, Tensor] | None = None


@dataclass
class LossSpec:
    """A loss, and what it trains.

    Attributes:
        function: Computes the loss of a minibatch. It may be compiled, so it should read only the
            batch, the networks and settings that never change.
        parameters: What the loss trains. No other parameter gets its gradient.
        sampler: The set of priorities that draws its minibatches. Losses that name the same
            sampler see the same minibatches.
        where: A boolean extra field of `Algorithm.act`; only transitions that have it are drawn.
        first_updates: If set, the loss takes part in only this many of each round's first updates.
        start_steps: It takes part only from this many environment steps on.
        copies: If set, this many samplers each draw a minibatch of their own. Every field of the
            batch, and the errors, are then [B, copies, ...]. Copy k's `where` is "{where}.{k}", and
            while it has too few transitions, its rows have weight 0.
        follows: A boolean extra field that marks the steps which this loss's policy would have
            taken. An n-step window ends before any other step. Copy k's is "{follows}.{k}".
        every: It takes part in one of this many updates, starting with the run's first.
        after_step: Called after each of its optimizer's steps, without gradients. It may be
            compiled.

    Examples:
        >>> network = torch.nn.Linear(4, 1)
        >>> def reward_loss(batch):
        ...     errors = batch.reward - network(batch.obs).squeeze(1)
        ...     return rl.Loss((batch.weight * errors.square()).mean(), errors.detach())
        >>> spec = rl.LossSpec(reward_loss, network.parameters(), rl.OptimizerSpec())
    """

    function: Callable[[Batch], Loss]
    parameters: Iterable[Tensor]
    optimizer: OptimizerSpec = field(default_factory=OptimizerSpec)
    sampler: str = DEFAULT_SAMPLER
    where: str | None = None
    first_updates: int | None = None
    start_steps: int = 0
    copies: int | None = None
    follows: str | None = None
    every: int = 1
    after_step: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        checks.count("LossSpec.every", self.every)
        self.parameters = [parameter for parameter in self.parameters if parameter.requires_grad]

    @property
    def is_in_every_update(self) -> bool:
        """From `start_steps` on, that is."""
        return self.first_updates is None and self.every == 1

    @property
    def is_always_due(self) -> bool:
        return self.is_in_every_update and not self.start_steps

    def is_due(self, clock: Clock) -> bool:
        is_early = self.first_updates is None or clock.round_updates < self.first_updates
        return is_early and clock.steps >= self.start_steps

    @property
    def samplers(self) -> dict[str, str | None]:
        """The buffer's samplers that it draws from, each with its `where`."""
        return self.by_sampler(self.where)

    @property
    def optional_samplers(self) -> frozenset[str]:
        """Those that no update waits for; see `copies`."""
        return frozenset(self.samplers if self.copies and self.where else ())

    def by_sampler(self, extra: str | None) -> dict[str, str | None]:
        """Return the name that the field `extra` has for each of its samplers."""
        if self.copies is None:
            return {self.sampler: extra}
        return {f"{self.sampler}.{k}": extra and f"{extra}.{k}" for k in range(self.copies)}
