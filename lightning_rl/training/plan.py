"""How an algorithm's needs are met by the data module's settings, or why they cannot be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from lightning_rl.buffers.base import Buffer, BufferNeeds
from lightning_rl.buffers.mixture import HoldingOut, Mixture
from lightning_rl.buffers.per_policy import PerPolicy
from lightning_rl.buffers.sampling.held_out import HeldOut, checked_ranges
from lightning_rl.buffers.storage.frames import least_bytes
from lightning_rl.buffers.storage.layout import Layout
from lightning_rl.core import nested
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import example_observation
from lightning_rl.envs.building.goals import GoalRules
from lightning_rl.settings.class_paths import path_of
from lightning_rl.training.data_defaults import LONGEST_EPISODIC_ROUND
from lightning_rl.training.datamodule import RLDataModule
from lightning_rl.training.needs import Needs
from lightning_rl.training.ranks import Ranks
from lightning_rl.training.update.losses import LossSpec

_MAX_ITEM_BYTES = 64 << 20
_DEFAULT_LOGGED_SHARE = 0.5
_SHORT_EPISODE = 20


@dataclass(frozen=True)
class Plan:
    """What follows from a run's settings. It stays the same until the run stops.

    Attributes:
        buffer: the data module's, with any logged or held-out steps that are kept beside it.
        most_items: enough for the run to be one epoch. If a resume needs more, another is harmless.
        total_updates: about how many the run makes. For a budget in episodes, it is a low guess.
    """

    buffer: Buffer
    buffer_needs: BufferNeeds
    updates_per_round: int
    updates_per_item: int
    most_items: int
    total_updates: int


def make_plan(
    needs: Needs, losses: Mapping[str, LossSpec], data: RLDataModule, ranks: Ranks
) -> Plan:
    """Return the plan, or refuse what cannot be combined. It changes none of its arguments."""
    samplers = _samplers_of(losses)
    _check_source(needs, data)
    _check_agents(needs, data)
    buffer = data.buffer
    assert buffer is not None
    _check_buffer(needs, buffer)
    specs = losses.values()
    follows = {name: x for s in specs for name, x in s.by_sampler(s.follows).items() if x}
    runs = None if needs.on_policy else needs.sequences
    layout = Layout.of("obs", nested.join([example_observation(data.spaces.observation)]))
    ranges = checked_ranges(data.held_out)
    held_out = HeldOut(ranges, data.spaces.history_steps, needs.n_step, runs) if ranges else None
    # A return that cannot be corrected or cut where it should is only right over one step.
    is_single = needs.inner_steps and not buffer.gives_inner_steps
    is_single |= bool(follows) and not buffer.cuts_windows
    buffer_needs = BufferNeeds(
        gamma=needs.gamma,
        n_step=1 if is_single else needs.n_step,
        samplers=samplers,
        num_envs=data.streams,
        batch_size=data.batch_size,
        warmup_steps=math.ceil(data.warmup_steps / ranks.size),
        observation_bytes=least_bytes(layout),
        buffers_per_machine=ranks.per_machine,
        held_out=held_out,
        optional=frozenset(name for x in specs for name in x.optional_samplers),
        follows=follows if buffer.cuts_windows else {},
        compressible_bytes=least_bytes(layout) - least_bytes(layout, compress=True),
        sequences=needs.sequences,
        inner_steps=needs.inner_steps and not is_single,
        goals=partial(GoalRules, data.env, data.spaces),
    )
    if held_out is not None and not buffer.holds_out:
        buffer = HoldingOut(buffer)
    if data.total_updates or data.dataset_share:
        buffer = Mixture(buffer, data.dataset_share or _DEFAULT_LOGGED_SHARE)
    if (roster := data.spaces.agents) is not None and roster.policies:
        buffer = PerPolicy(buffer, roster.policy_numbers)

    observations = 1 + (needs.n_step if needs.inner_steps else 1)
    if runs is not None:
        observations = runs.burn_in + runs.length + needs.n_step
    update_bytes = observations * layout.nbytes * data.batch_size * len(samplers)
    fitting = max(1, _MAX_ITEM_BYTES // max(1, update_bytes))
    per_item = min(data.max_updates_per_item, fitting, needs.most_updates_per_item or fitting)
    per_round = data.updates_per_round or 0
    if needs.epochs:
        per_round = needs.epochs * math.ceil(data.steps_per_round / data.batch_size)
    items_per_round = math.ceil(per_round / per_item) + sum(bool(x.first_updates) for x in specs)
    online = int(_likely_rounds(data, on_policy=needs.on_policy) / ranks.size * per_round)
    return Plan(
        buffer,
        buffer_needs,
        updates_per_round=per_round,
        updates_per_item=per_item,
        most_items=_most_rounds(data, ranks) * items_per_round + (data.total_updates or 0),
        total_updates=online + (data.total_updates or 0),
    )


def _likely_rounds(data: RLDataModule, *, on_policy: bool) -> float:
    """A rollout that episodes cut short has fewer updates too, so it counts by its steps."""
    episodes = data.total_episodes or 0
    by_steps = (data.total_steps or episodes * _SHORT_EPISODE) / data.steps_per_round
    if on_policy or data.total_steps or not data.episodes_per_round:
        return by_steps
    return episodes / data.episodes_per_round


def _most_rounds(data: RLDataModule, ranks: Ranks) -> int:
    steps = data.total_steps or (data.total_episodes or 1) * LONGEST_EPISODIC_ROUND
    shortest_round = 1 if data.episodes_per_round else data.steps_per_round
    rounds = (steps // ranks.size + data.env.num_envs) // shortest_round + 2
    return rounds * (2 if data.spaces.batch_size else 1)  # Every other row may be idle.


def _samplers_of(losses: Mapping[str, LossSpec]) -> dict[str, str | None]:
    """Return each sampler that `losses` use, with its `where`."""
    samplers: dict[str, str | None] = {}
    if not any(spec.is_always_due for spec in losses.values()):
        raise UsageError(
            "An algorithm needs a loss without `first_updates` and `start_steps`, and with `every` "
            "at 1."
        )
    for name, spec in losses.items():
        if not spec.parameters:
            raise UsageError(f"The loss '{name}' has no parameter to train.")
        if any(samplers.setdefault(x, where) != where for x, where in spec.samplers.items()):
            raise UsageError(f"Losses that share the sampler '{spec.sampler}' differ in `where`.")
    return samplers


def _check_source(needs: Needs, data: RLDataModule) -> None:
    if data.collects and not needs.online:
        raise UsageError(
            f"{needs.name} learns from logged steps alone. Give data.dataset and "
            "data.total_updates, and no data.total_steps. IQL can go on online."
        )
    if data.logged is not None and needs.on_policy:
        raise UsageError(
            f"{needs.name} learns only from its own latest steps, not from data.dataset."
        )
    if data.collects and not data.env.lockstep and data.spaces.batch_size is not None:
        raise UsageError(
            f"{data.env.name} is a batched simulator, whose rows can only step together. Set "
            "data.env.lockstep to true and data.env.cluster to null, or give a single environment."
        )
    if data.held_out and needs.on_policy:
        raise UsageError(
            f"{needs.name} learns from all of its latest steps, so data.held_out={data.held_out} "
            "is not possible. Set it to false."
        )


def _check_agents(needs: Needs, data: RLDataModule) -> None:
    if data.spaces.agents is None:
        return
    if data.env.signals:
        raise UsageError(
            "model.limits and data.env.signals are for environments of one agent. Remove them, and "
            f"take {data.env.signals[0]!r} off the rewards."
        )
    if needs.joint and (data.logged is not None or data.agents.pool_share):
        key = "data.agents.pool_share" if data.logged is None else "data.dataset"
        raise UsageError(f"{needs.name} learns from one whole team's own steps. Remove {key}.")
    if data.collects and not data.env.lockstep:
        raise UsageError(
            "Environments of several agents can only step together. Set data.env.lockstep to true "
            "and data.env.cluster to null; data.env.workers still steps them side by side."
        )
    needing_one = {
        "data.dataset": data.logged,
        "data.held_out": data.held_out,
        needs.name: needs.joint,
    }
    for what, is_used in needing_one.items():
        if is_used and data.spaces.agents.policies:
            raise UsageError(
                f"{what} needs one policy for all agents, and data.agents.policies="
                f"{data.agents.policies!r} gives several. Set it to shared."
            )


def _check_buffer(needs: Needs, buffer: Buffer) -> None:
    kind = type(buffer).__name__
    if buffer.on_policy != needs.on_policy:
        source = "its latest rollout alone" if needs.on_policy else "replay"
        raise UsageError(
            f"data.buffer is a {kind}, but {needs.name} learns from {source}. Set "
            f"data.buffer.class_path to {path_of(type(needs.new_buffer()))}."
        )
    if needs.sequences is not None and not buffer.gives_sequences:
        raise UsageError(f"A {kind} gives no sequences, as model.memory needs.")
