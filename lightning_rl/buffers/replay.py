"""Prioritized experience replay (Schaul et al., 2016)."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lightning_rl.buffers.archived import ArchivedBuffer, Contents
from lightning_rl.buffers.base import DEFAULT_SAMPLER, BufferNeeds
from lightning_rl.buffers.reading.hindsight import ACHIEVED, DESIRED, STRATEGIES, Hindsight
from lightning_rl.buffers.reading.reader import Reader
from lightning_rl.buffers.reading.sequences import SEQUENCE_START
from lightning_rl.buffers.sampling.held_out import held_out_sampler, is_held_out
from lightning_rl.buffers.sampling.sampler_set import SamplerSet
from lightning_rl.buffers.sampling.samplers import SAMPLERS
from lightning_rl.buffers.saving import archive
from lightning_rl.buffers.storage import frames, ring
from lightning_rl.buffers.storage.storage import Storage
from lightning_rl.core.errors import UsageError
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.seeds import spawn_seed
from lightning_rl.runs.migrations import upgrade_replay
from lightning_rl.settings import checks
from lightning_rl.settings.recording import refuse_changes, settings_of
from lightning_rl.system import ram

_KEY = "data.buffer."
# The other settings are baked into the stored priorities and windows.
_ADJUSTABLE = (
    "beta",
    "beta_steps",
    "stratified",
    "normalize_weights",
    "clip_errors",
    "gamma",
    "compress",
    "hindsight",
    "hindsight_share",
)
_SLOT_BYTES, _SAMPLER_BYTES = 24, 32
_MEASURED_TRANSITIONS = 2048


class PrioritizedReplayBuffer(ArchivedBuffer):
    """A ring of transitions, drawn in proportion to their errors.

    Args:
        capacity: Transitions kept; the oldest are overwritten.
        alpha: How strongly errors count. 0 is uniform replay.
        beta: How much of the sampling bias the weights undo at first. It rises linearly to 1.
            Below 1, rare and surprising outcomes count for more than their chance.
        beta_steps: Minibatches sampled until beta is 1.
        prioritization: "proportional" to the error, or by its "rank".
        epsilon: Added to each error, so that every transition can be drawn.
        initial_priority: What new transitions get until a larger priority has been seen.
        clip_errors: Clip errors to [-1, 1] before they become priorities.
        stratified: Draw one transition from each of B equal shares of the total priority.
        normalize_weights: Divide weights by the largest in the "buffer" or in the "batch".
        gamma: The discount, 0.99 if unset. In training the model supplies it.
        n_step: Steps in a transition, 1 if unset. In training the model supplies it.
        seed: Seeds the draws. In training it is mixed with the run's seed and the rank.
        compress: Keep byte images compressed, without loss.
        hindsight: For a task with goals, learn as if the goal had been what the episode reached:
            at a "future" step, at its "final" step, or at any step of the "episode".
        hindsight_share: The share of each minibatch that gets such a goal.

    Examples:
        >>> buffer = rl.PrioritizedReplayBuffer(capacity=1000)
        >>> obs, no = np.zeros((8, 3)), np.zeros(8, bool)
        >>> buffer.add(obs, np.zeros(8, int), np.ones(8), obs + 1, terminated=no, truncated=no)
        >>> batch = buffer.sample(4)
        >>> buffer.update_priorities(batch.index, errors=np.ones(4))
    """

    holds_out = cuts_windows = gives_sequences = gives_inner_steps = True
    skips_idle_rows = reads_streams = True

    def __init__(
        self,
        capacity: int,
        alpha: float = 0.6,
        beta: float = 1.0,
        beta_steps: int = 10_000,
        *,
        prioritization: str = "proportional",
        epsilon: float = 1e-8,
        initial_priority: float = 1.0,
        clip_errors: bool = False,
        stratified: bool = True,
        normalize_weights: str = "batch",
        gamma: float | None = None,
        n_step: int | None = None,
        seed: int | None = None,
        compress: bool = True,
        hindsight: str | None = None,
        hindsight_share: float = 0.8,
    ) -> None:
        self.capacity = checks.count(f"{_KEY}capacity", capacity)
        self.alpha = checks.number(f"{_KEY}alpha", alpha, low=0, high=2)
        self.beta = checks.number(f"{_KEY}beta", beta, low=0, high=1)
        self.beta_steps = checks.count(f"{_KEY}beta_steps", beta_steps)
        self.prioritization = checks.choice(f"{_KEY}prioritization", prioritization, SAMPLERS)
        self.epsilon = checks.number(f"{_KEY}epsilon", epsilon, low=1e-100)
        self.initial_priority = checks.number(
            f"{_KEY}initial_priority", initial_priority, low=0, above=True
        )
        self.clip_errors = checks.flag(f"{_KEY}clip_errors", clip_errors)
        self.stratified = checks.flag(f"{_KEY}stratified", stratified)
        self.normalize_weights = checks.choice(
            f"{_KEY}normalize_weights", normalize_weights, ("buffer", "batch")
        )
        self.gamma = None if gamma is None else checks.number(f"{_KEY}gamma", gamma, low=0, high=1)
        self.n_step = None if n_step is None else checks.count(f"{_KEY}n_step", n_step)
        self.seed = None if seed is None else checks.count(f"{_KEY}seed", seed, low=0)
        self.compress = checks.flag(f"{_KEY}compress", compress)
        self.hindsight = hindsight
        self.hindsight_share = checks.number(
            f"{_KEY}hindsight_share", hindsight_share, low=0, high=1
        )
        self._relabeller: Hindsight | None = None
        if hindsight is not None:
            strategy = checks.choice(f"{_KEY}hindsight", hindsight, STRATEGIES)
            self._relabeller = Hindsight(strategy, self.hindsight_share)

        self._n_step = self.n_step or 1
        self._storage: Storage | None = None
        self._samplers = SamplerSet(
            {DEFAULT_SAMPLER: (prioritization, None)},
            int(np.random.default_rng().integers(2**63)) if self.seed is None else self.seed,
            capacity=self.capacity,
            alpha=self.alpha,
            epsilon=self.epsilon,
            initial_priority=self.initial_priority,
        )
        self._reader = Reader(0.99 if self.gamma is None else self.gamma, self._relabeller)
        self._attached, self._per_machine = False, 1
        self._optional: frozenset[str] = frozenset()
        self._first_by_hand: int | None = None

    def add_sampler(
        self, name: str, *, prioritization: str | None = None, where: str | None = None
    ) -> None:
        """Give the same transitions another set of priorities. Call it before the first `add`.

        With `where`, the sampler draws only transitions whose extra field of that name is true.
        """
        if self._storage is not None:
            raise UsageError(f"Add the sampler '{name}' before the first transition.")
        kind = checks.choice("prioritization", prioritization or self.prioritization, SAMPLERS)
        self._samplers.specs[name] = (kind, where)

    def add(
        self,
        obs: Tree,
        action: Any,
        reward: Any,
        next_obs: Tree,
        terminated: Any,
        truncated: Any,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
        extras: dict[str, Any] | None = None,
    ) -> None:
        """Add one step of each of N environments; every array is [N, ...].

        A transition can be drawn once its n steps are in, or its episode has ended.
        """
        optional = (action_mask, next_action_mask, extras or {})
        steps = Steps(obs, action, reward, next_obs, terminated, truncated, *optional)
        before = 0 if self._storage is None else self._storage.added
        self.extend(steps, np.asarray(terminated).size)
        self._first_by_hand = before if self._first_by_hand is None else self._first_by_hand

    def adopt(self, encode_actions: Callable[[Any], np.ndarray]) -> list[Callable[[], Any]]:
        if self._storage is None:
            return []
        self.end_episodes()
        numbers = np.arange(self._storage.added - len(self), self._storage.added)
        if self._first_by_hand is not None:  # Any before it are a run's, and so encoded already.
            slots = numbers[numbers >= self._first_by_hand] % self.capacity
            self._storage.change_actions(slots, encode_actions)
            self._first_by_hand = None
        pieces = np.array_split(numbers, -(-len(numbers) // _MEASURED_TRANSITIONS))
        return [lambda x=x: self.get(x, self._first_sampler).obs for x in pieces]  # type: ignore[misc]

    def extend(self, steps: Steps, num_envs: int) -> None:
        for name, (_, where) in self._samplers.specs.items():
            for needed in (where, self._reader.follows.get(name)):
                if needed is not None and needed not in steps.extras:
                    raise UsageError(f"The sampler '{name}' needs the extra field '{needed}'.")
        if steps.valid is not None and not np.any(steps.valid):
            return
        if self._relabeller is not None:
            self._relabeller.observe(steps)
        storage = self._storage
        if storage is None:
            layouts = Storage.layouts_for(steps)
            self._check_memory(
                sum(frames.least_bytes(x, compress=self.compress) for x in layouts.values())
            )
            stacks = frames.stacked_leaves(layouts["obs"], compress=self.compress)
            storage = Storage(self.capacity, self._n_step, layouts, stacks, self.compress)
        written, whole, ticks = storage.write(steps, num_envs)
        if self._storage is None:
            self._storage = storage
            self._samplers.open()
        self._samplers.admit(written, whole, ticks, storage.extras)
        # What frames take, and how many episodes end, shows only in the data.
        added = storage.added
        has_doubled = added.bit_length() > (added - len(written)).bit_length()
        if has_doubled and _MEASURED_TRANSITIONS <= added < self.capacity:
            self._check_memory(round(storage.bytes_per_transition))

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        if self._storage is not None:
            whole, ticks = self._storage.end_segments(envs)
            self._samplers.admit(whole[:0], whole, ticks, self._storage.extras)

    def sample(self, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        """Draw `batch_size` transitions, with replacement."""
        return self.sample_many(1, batch_size, sampler)

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        source = self._samplers[sampler]
        if not 1 <= operator.index(batch_size) <= source.tree.count:
            raise UsageError(
                f"Cannot sample {batch_size} transitions: the buffer has {source.tree.count} to "
                "draw from. Add more, or ask for at least 1 and at most that many."
            )
        betas = [self._beta_at(source.batches + row) for row in range(count)]
        slots = source.draw(count, batch_size, stratified=self.stratified)
        self._samplers.count_draws(sampler, count)
        weight = self._weights(sampler, slots, betas)
        return self._reader(self._stored, slots, weight, sampler, source.rng)

    def get(self, index: Any, sampler: str = DEFAULT_SAMPLER) -> Batch:
        """Return the transitions `index` [B], with weight 0 for any that cannot be drawn."""
        source, index = self._samplers[sampler], _as_index(index)
        self._require_added(index)
        if (oldest := index.min()) < self._stored.added - self.capacity:
            raise UsageError(f"Transition {oldest} has been overwritten.")
        slots, reader = index % self.capacity, self._reader
        weight = self._weights(sampler, slots, [self._beta_at(source.batches)])
        return self._stored.read(slots, reader.gamma, weight, reader.follows.get(sampler))

    def __getitem__(self, position: int) -> Batch:
        """Return one transition, without a batch axis: 0 is the oldest and -1 the newest."""
        position = range(len(self))[operator.index(position)]
        number = self._stored.added - len(self) + position
        return self.get([number], self._first_sampler).map(lambda array: array[0])

    def __len__(self) -> int:
        return 0 if self._storage is None else len(self._storage)

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        """Take the `errors` [B] of a batch. An index overwritten since it was drawn is skipped."""
        source, index = self._samplers[sampler], _as_index(index)
        errors = np.asarray(_on_host(errors), np.float64)
        if errors.shape != index.shape:
            raise UsageError(
                f"errors has shape {list(errors.shape)}, expected {list(index.shape)}, as index."
            )
        priorities = source.tree.priorities
        slots, sizes, is_sound = ring.live_errors(index, errors, priorities, self._stored.added)
        if not is_sound:
            self._require_added(index)
            raise UsageError(f"errors must be finite, but one is {np.abs(errors).max()}.")
        self._samplers.update(sampler, slots, np.minimum(sizes, 1.0) if self.clip_errors else sizes)

    def total_priority(self, sampler: str = DEFAULT_SAMPLER) -> float:
        return self._samplers[sampler].tree.total if len(self) else 0.0

    def current_beta(self, sampler: str = DEFAULT_SAMPLER) -> float:
        batches = self._samplers[sampler].batches if len(self) else self._samplers.first_batch
        return self._beta_at(batches)

    def can_sample(self, batch_size: int) -> bool:
        needed = [x for x in self._samplers.specs if not (x in self._optional or is_held_out(x))]
        return all(self.drawable(x) >= max(batch_size, 1) for x in needed)

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        return self._samplers[sampler].tree.count if len(self) else 0

    def variants(self, obs: Tree) -> list[Tree]:
        return [] if self._relabeller is None else [obs | {DESIRED: obs[ACHIEVED]}]

    def stored_rewards(self) -> np.ndarray | None:
        return None if self._storage is None else self._storage.outcomes()[0].sum(axis=1)

    def stored_outcomes(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None if self._storage is None else self._storage.outcomes()

    def metrics(self) -> dict[str, float]:
        return {"size": len(self), "beta": self.current_beta(self._first_sampler)}

    def attach(self, needs: BufferNeeds) -> None:
        for name in ("gamma", "n_step"):
            if getattr(self, name) not in (None, getattr(needs, name)):
                raise UsageError(
                    f"{_KEY}{name}={getattr(self, name)} differs from model.{name}="
                    f"{getattr(needs, name)}. In training the model supplies it: set it only there."
                )
        if self._relabeller is not None and needs.goals is not None:
            self._relabeller.goals = needs.goals()
        least = needs.batch_size * needs.stride + (needs.n_step + needs.stride - 2) * needs.num_envs
        for key, value, size in (
            ("warmup_steps", needs.warmup_steps, needs.warmup_steps),
            ("batch_size", needs.batch_size, least),
        ):
            if size > self.capacity:
                raise UsageError(
                    f"data.{key}={value} needs room for {size} transitions, but {_KEY}capacity="
                    f"{self.capacity}. Lower data.{key}, or raise {_KEY}capacity."
                )
        if self._attached:  # What an earlier run left is not this run's experience.
            self._clear()
        start = None if needs.sequences is None else SEQUENCE_START
        specs = {x: (self.prioritization, start or where) for x, where in needs.samplers.items()}
        self._samplers.plan(specs, needs.held_out)
        follows, where = _with_twins(needs.follows), _with_twins(needs.samplers)
        self._reader = Reader(
            needs.gamma, self._relabeller, needs.sequences, needs.inner_steps, follows, where
        )
        if self._storage is not None:
            if needs.n_step != self._n_step:
                self.end_episodes()
                self._storage.set_n_step(needs.n_step)
            self._storage.add_flags(follows.values())
        self._n_step, self._optional = needs.n_step, needs.optional
        self._attached, self._per_machine = True, needs.buffers_per_machine
        self._check_memory(needs.observation_bytes - self.compress * needs.compressible_bytes)

    def begin(self, seed: int, updates: int) -> None:
        self._samplers.begin(spawn_seed(seed, self.seed or 0), updates)

    def settings(self) -> dict[str, Any]:
        return settings_of(self)

    def check_resumes(self, saved_settings: Mapping[str, Any]) -> None:
        refuse_changes(_KEY, saved_settings, self.settings(), _ADJUSTABLE)

    def contents(self) -> Contents:
        histories = {} if self._storage is None else self._storage.histories()
        return self._header(), self._arrays(), histories

    def _header(self) -> dict[str, Any]:
        return {
            "settings": self.settings() | {"n_step": self._n_step},
            "seed": self._samplers.seed,
            "specs": self._samplers.specs.copy(),
            "first_batch": self._samplers.first_batch,
            "first_by_hand": self._first_by_hand,
            "success_ends": self._relabeller is not None and self._relabeller.success_ends,
            "storage": None if self._storage is None else self._storage.state(),
            "samplers": {name: x.state() for name, x in self._samplers.opened.items()},
        }

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {} if self._storage is None else self._storage.arrays()
        for name, sampler in self._samplers.opened.items():
            arrays |= {f"{name}/{key}": x for key, x in sampler.arrays(len(self)).items()}
        return arrays

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        current = self.settings() | {"n_step": self._n_step}
        refuse_changes(_KEY, header["settings"], current, (*_ADJUSTABLE, "seed"))
        header, fill = upgrade_replay(header, fill)
        samplers = self._samplers
        samplers.seed, samplers.specs = header["seed"], dict(header["specs"])
        samplers.first_batch = header["first_batch"]
        self._first_by_hand = header["first_by_hand"]
        if self._relabeller is not None:
            self._relabeller.success_ends = header["success_ends"]
        self._clear()
        if header["storage"] is None:
            return
        self._storage = Storage.from_state(
            self.capacity, self._n_step, header["storage"], self.compress
        )
        samplers.open()
        for name, sampler in self._samplers.opened.items():
            sampler.load_state(header["samplers"][name])
        try:
            for name, array in self._arrays().items():
                fill(name, array)
        except BaseException:
            self._clear()
            raise
        self._stored.finish_loading()
        for sampler in self._samplers.opened.values():
            sampler.tree.rebuild(len(self))
        self._stored.add_flags(self._reader.follows.values())  # Earlier releases kept none.

    def _clear(self) -> None:
        self._storage, self._samplers.opened = None, {}

    def _weights(self, sampler: str, slots: np.ndarray, betas: list[float]) -> np.ndarray:
        """Weigh `slots` [count * B], with one beta for each minibatch."""
        of_batch = self.normalize_weights == "batch"
        return self._samplers[sampler].tree.weights(
            slots, np.array(betas, float), of_batch=of_batch
        )

    def _beta_at(self, batches: int) -> float:
        return min(1.0, self.beta + batches * (1 - self.beta) / self.beta_steps)

    @property
    def _first_sampler(self) -> str:
        return next(iter(self._samplers.specs))

    @property
    def _stored(self) -> Storage:
        if self._storage is None:
            raise UsageError("The buffer is empty. Add transitions first.")
        return self._storage

    def _require_added(self, index: np.ndarray) -> None:
        if index.min() < 0 or index.max() >= self._stored.added:
            raise UsageError(f"index must lie from 0 to {self._stored.added - 1}, but is {index}.")

    def _check_memory(self, transition_bytes: int) -> None:
        slot_bytes = transition_bytes + _SLOT_BYTES + _SAMPLER_BYTES * len(self._samplers.specs)
        slot_bytes *= self._per_machine
        needed, limit = self.capacity * slot_bytes, ram.limit_bytes()
        if needed > limit:
            raise UsageError(
                f"{_KEY}capacity={self.capacity} needs {needed / 1e9:,.1f} GB, but this machine "
                f"has {limit / 1e9:,.1f} GB of memory. Lower it well below {limit // slot_bytes}."
            )


def _with_twins(by_sampler: Mapping[str, Any]) -> dict[str, Any]:
    return {x: value for name, value in by_sampler.items() for x in (name, held_out_sampler(name))}


def _as_index(given: Any) -> np.ndarray:
    index = np.asarray(_on_host(given))
    if index.ndim != 1 or not index.size or index.dtype.kind not in "iu":
        raise UsageError(f"index must be a flat, non-empty list of integers, not {index!r}.")
    return index.astype(np.int64, copy=False)


def _on_host(values: Any) -> Any:
    if isinstance(values, np.ndarray) or not isinstance(values, torch.Tensor):
        return values  # The second test alone takes ten times as long.
    return values.detach().cpu().double() if values.is_floating_point() else values.cpu()
