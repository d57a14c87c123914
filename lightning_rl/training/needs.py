"""What an algorithm asks of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lightning_rl.buffers.base import Buffer
from lightning_rl.buffers.reading.sequences import Sequences


@dataclass(frozen=True, kw_only=True)
class Needs:
    """All that the data module and the plan know of an algorithm, apart from its losses."""

    name: str

    # What it takes where the user gives nothing. With a dataset, any `total_updates` is its budget.
    pace: Mapping[str, int]
    num_envs: int
    total_steps: int
    total_updates: int | None
    new_buffer: Callable[[], Buffer]

    # Where its steps may come from: only its latest round, and whether from environments at all.
    on_policy: bool
    online: bool = True
    # Whether it takes a team's ticks whole; see `JointLedger`.
    joint: bool = False
    # Whether its continuous actions need a range.
    action_range: bool

    # The window that a transition is read from. `inner_steps` are those within its n steps.
    gamma: float
    n_step: int
    sequences: Sequences | None
    inner_steps: bool = False

    # The numbers of `info`, or the logged columns, that it needs with each step.
    signals: tuple[str, ...] = ()

    # If set, a round's updates are this many passes over its steps.
    epochs: int | None = None
    most_updates_per_item: int | None = None
