"""Prioritized experience replay (Schaul et al., 2016)."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lightning_rl.buffers.archived import ArchivedBuffer, Contents
from lightning_rl.buffers.base import DEFAULT_SAMPLER, BufferNeeds
from lightning_rl.buffers.reading.hindsight import ACHIEVED, DESIRED, STRATEGIES, Hindsight
from lightning_rl.buffers.reading.sequences import Sequences
from lightning_rl.buffers.reading.window import INNER, inner_steps
from lightning_rl.buffers.sampling.held_out import held_out_sampler, is_held_out
from lightning_rl.buffers.sampling.samplers import SAMPLERS, ProportionalSampler
from lightning_rl.buffers.saving import archive
from lightning_rl.buffers.storage import frames, ring
from lightning_rl.buffers.storage.storage import Storage
from lightning_rl.core.errors import UsageError, notices, suggest
from lightning_rl.core.nested import Tree
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.seeds import spawn_seed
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
_PATIENCE = 1000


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

    holds_out = cuts_windows = skips_idle_rows = gives_sequences = gives_inner_steps = True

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

        self._gamma = 0.99 if self.gamma is None else self.gamma
        self._n_step = self.n_step or 1
        self._seed = (
            int(np.random.default_rng().integers(2**63)) if self.seed is None else self.seed
        )
        self._specs: dict[str, tuple[str, str | None]] = {DEFAULT_SAMPLER: (prioritization, None)}
        self._attached, self._per_machine = False, 1
        self._first_batch, self._has_warned = 0, False
        self._first_by_hand: int | None = None
        self._ticks: dict[str, np.ndarray] = {}
        self._optional: set[str] = set()
        self._follows: dict[str, str] = {}
        self._draws_since_update: Counter[str] = Counter()
        self._sequences: Sequences | None = None
        self._reads_inner_steps = False
        self._storage: Storage | None = None
        self._samplers: dict[str, ProportionalSampler] = {}

    def add_sampler(
        self, name: str, *, prioritization: str | None = None, where: str | None = None
    ) -> None:
        """Give the same transitions another set of priorities. Call it before the first `add`.

        With `where`, the sampler draws only transitions whose extra field of that name is true.
        """
        if self._storage is not None:
            raise UsageError(f"Add the sampler '{name}' before the first transition.")
        kind = checks.choice("prioritization", prioritization or self.prioritization, SAMPLERS)
        self._specs[name] = (kind, where)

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

    def adopt(self, encode_actions: Callable[[np.ndarray], np.ndarray]) -> list[Callable[[], Any]]:
        if self._storage is None:
            return []
        self.end_episodes()
        numbers = np.arange(self._storage.added - len(self), self._storage.added)
        if self._first_by_hand is not None:  # Any before it are a run's, and so encoded already.
            slots = numbers[numbers >= self._first_by_hand] % self.capacity
            self._storage.change_actions(slots, encode_actions)
            self._first_by_hand = None
        pieces = np.array_split(numbers, -(-len(numbers) // _MEASURED_TRANSITIONS))
        return [lambda x=x: self.get(x, next(iter(self._specs))).obs for x in pieces]  # type: ignore[misc]

    def extend(self, steps: Steps, num_envs: int) -> None:
        for name, (_, where) in self._specs.items():
            for needed in (where, self._follows.get(name)):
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
            self._open(storage)
        self._admit(written, whole, ticks)
        # What frames take, and how many episodes end, shows only in the data.
        added = storage.added
        has_doubled = added.bit_length() > (added - len(written)).bit_length()
        if has_doubled and _MEASURED_TRANSITIONS <= added < self.capacity:
            self._check_memory(round(storage.bytes_per_transition))

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        if self._storage is not None:
            whole, ticks = self._storage.end_segments(envs)
            self._admit(whole[:0], whole, ticks)

    def sample(self, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        """Draw `batch_size` transitions, with replacement."""
        return self.sample_many(1, batch_size, sampler)

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        source = self._sampler(sampler)
        if not 1 <= operator.index(batch_size) <= source.tree.count:
            raise UsageError(
                f"Cannot sample {batch_size} transitions: the buffer has {source.tree.count} to "
                "draw from. Add more, or ask for at least 1 and at most that many."
            )
        betas = [self._beta_at(source.batches + row) for row in range(count)]
        slots = source.draw(count, batch_size, stratified=self.stratified)
        self._count_draws(sampler, count)
        if self._sequences is not None:
            weight = self._weights(sampler, slots, betas)
            inner = self._reads_inner_steps
            return self._sequences.read(self._stored, slots, self._gamma, weight, inner=inner)
        batch = self._read(sampler, slots, betas)
        if self._reads_inner_steps:
            batch.extras[INNER] = self._inner_steps(slots)
        if self._relabeller is not None:
            follows = self._follows.get(sampler)
            self._relabeller.relabel(batch, self._stored, self._gamma, follows, source.rng)
        return batch

    def get(self, index: Any, sampler: str = DEFAULT_SAMPLER) -> Batch:
        """Return the transitions `index` [B], with weight 0 for any that cannot be drawn."""
        source, index = self._sampler(sampler), _as_index(index)
        self._require_added(index)
        if (oldest := index.min()) < self._stored.added - self.capacity:
            raise UsageError(f"Transition {oldest} has been overwritten.")
        return self._read(sampler, index % self.capacity, [self._beta_at(source.batches)])

    def __getitem__(self, position: int) -> Batch:
        """Return one transition, without a batch axis: 0 is the oldest and -1 the newest."""
        position = range(len(self))[operator.index(position)]
        number = self._stored.added - len(self) + position
        return self.get([number], next(iter(self._specs))).map(lambda array: array[0])

    def __len__(self) -> int:
        return 0 if self._storage is None else len(self._storage)

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        """Take the `errors` [B] of a batch. An index overwritten since it was drawn is skipped."""
        source, index = self._sampler(sampler), _as_index(index)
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
        self._draws_since_update.clear()  # One sampler of several may be meant to stay uniform.
        source.update(slots, np.minimum(sizes, 1.0) if self.clip_errors else sizes)

    def total_priority(self, sampler: str = DEFAULT_SAMPLER) -> float:
        return self._sampler(sampler).tree.total if len(self) else 0.0

    def current_beta(self, sampler: str = DEFAULT_SAMPLER) -> float:
        return self._beta_at(self._sampler(sampler).batches if len(self) else self._first_batch)

    def can_sample(self, batch_size: int) -> bool:
        return all(
            self.drawable(x) >= max(batch_size, 1) for x in self._specs.keys() - self._optional
        )

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        return self._sampler(sampler).tree.count if len(self) else 0

    def variants(self, obs: Tree) -> list[Tree]:
        return [] if self._relabeller is None else [obs | {DESIRED: obs[ACHIEVED]}]

    def stored_rewards(self) -> np.ndarray | None:
        return None if self._storage is None else self._storage.rewards()

    def stored_outcomes(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self._storage is None:
            return None
        added = self._storage.added
        return self._storage.outcomes(np.arange(added - len(self), added) % self.capacity)

    def metrics(self) -> dict[str, float]:
        return {"size": len(self), "beta": self.current_beta(next(iter(self._specs)))}

    def attach(self, needs: BufferNeeds) -> None:
        for name in ("gamma", "n_step"):
            if getattr(self, name) not in (None, getattr(needs, name)):
                raise UsageError(
                    f"{_KEY}{name}={getattr(self, name)} differs from model.{name}="
                    f"{getattr(needs, name)}. In training the model supplies it: set it only there."
                )
        self._sequences, self._reads_inner_steps = needs.sequences, needs.inner_steps
        if self._relabeller is not None and needs.goals is not None:
            if needs.sequences is not None:
                raise UsageError(f"Set {_KEY}hindsight or model.memory, but not both.")
            self._relabeller.goals = needs.goals()
        stride = 1 if needs.sequences is None else needs.sequences.stride
        least = needs.batch_size * stride + (needs.n_step + stride - 2) * needs.num_envs
        for key, value, size in (
            ("warmup_steps", needs.warmup_steps, needs.warmup_steps),
            ("batch_size", needs.batch_size, least),
        ):
            if size > self.capacity:
                raise UsageError(
                    f"data.{key}={value} needs room for {size} transitions, but {_KEY}capacity="
                    f"{self.capacity}. Lower data.{key}, or raise {_KEY}capacity."
                )
        specs = {name: (self.prioritization, where) for name, where in needs.samplers.items()}
        self._ticks, self._optional = {}, set(needs.optional)
        self._follows = {
            x: flag for name, flag in needs.follows.items() for x in (name, held_out_sampler(name))
        }
        if needs.held_out is not None:
            twins = {held_out_sampler(name): ("proportional", x) for name, (_, x) in specs.items()}
            self._ticks = dict.fromkeys(specs, needs.held_out.trains) | dict.fromkeys(
                twins, needs.held_out.validates
            )
            self._optional, specs = self._optional | set(twins), specs | twins
        if self._attached:  # What an earlier run left is not this run's experience.
            self._storage, self._samplers = None, {}
        if len(self) and specs != self._specs:
            raise UsageError(
                "The buffer was filled with other samplers than the model uses. Make it with the "
                f"samplers {list(specs)}."
            )
        if len(self) and needs.n_step != self._n_step:
            self.end_episodes()
            self._stored.set_n_step(needs.n_step)
        self._gamma, self._n_step, self._specs = needs.gamma, needs.n_step, specs
        if self._storage is not None:
            self._storage.add_flags(self._follows.values())
        self._attached, self._per_machine = True, needs.buffers_per_machine
        self._check_memory(needs.observation_bytes - self.compress * needs.compressible_bytes)

    def begin(self, seed: int, updates: int) -> None:
        self._seed, self._first_batch = spawn_seed(seed, self.seed or 0), updates
        for name, sampler in self._samplers.items():
            sampler.rng = np.random.default_rng(spawn_seed(self._seed, name))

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
            "seed": self._seed,
            "specs": self._specs.copy(),
            "first_batch": self._first_batch,
            "first_by_hand": self._first_by_hand,
            "success_ends": self._relabeller is not None and self._relabeller.success_ends,
            "storage": None if self._storage is None else self._storage.state(),
            "samplers": {name: sampler.state() for name, sampler in self._samplers.items()},
        }

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {} if self._storage is None else self._storage.arrays()
        for name, sampler in self._samplers.items():
            arrays |= {f"{name}/{key}": x for key, x in sampler.arrays(len(self)).items()}
        return arrays

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        current = self.settings() | {"n_step": self._n_step}
        refuse_changes(_KEY, header["settings"], current, (*_ADJUSTABLE, "seed"))
        self._seed, self._specs = header["seed"], dict(header["specs"])
        self._first_batch = header.get("first_batch", self._first_batch)
        self._first_by_hand = header.get("first_by_hand")
        if self._relabeller is not None:
            self._relabeller.success_ends = header.get("success_ends", False)
        self._storage, self._samplers = None, {}
        if header["storage"] is None:
            return
        self._open(
            Storage.from_state(self.capacity, self._n_step, header["storage"], self.compress)
        )
        for name, sampler in self._samplers.items():
            sampler.load_state(header["samplers"][name])
        try:
            for name, array in self._arrays().items():
                fill(name, array)
        except BaseException:
            self._storage, self._samplers = None, {}
            raise
        self._stored.finish_loading()
        for sampler in self._samplers.values():
            sampler.tree.rebuild(len(self))
        self._stored.add_flags(self._follows.values())  # Earlier releases kept none.

    def _open(self, storage: Storage) -> None:
        self._storage = storage
        self._samplers = {
            name: SAMPLERS[kind](
                self.capacity,
                alpha=self.alpha,
                epsilon=self.epsilon,
                initial_priority=self.initial_priority,
                seed=spawn_seed(self._seed, name),
            )
            for name, (kind, _) in self._specs.items()
        }
        for sampler in self._samplers.values():
            sampler.batches = self._first_batch

    def _admit(self, overwritten: np.ndarray, whole: np.ndarray, ticks: np.ndarray) -> None:
        for name, (_, where) in self._specs.items():
            admits = self._ticks.get(name)
            eligible = whole if admits is None else whole[admits[ticks % len(admits)]]
            if where:
                eligible = eligible[self._stored.extras(eligible)[where].astype(bool)]
            self._samplers[name].replace(overwritten, eligible)

    def _count_draws(self, sampler: str, count: int) -> None:
        if not self.alpha or self._has_warned or is_held_out(sampler):
            return
        self._draws_since_update[sampler] += count
        if self._draws_since_update[sampler] - count >= _PATIENCE:
            self._has_warned = True
            notices.warning(
                "Replay has given %d minibatches with no priority update, so it draws uniformly or "
                "by stale priorities. Return `errors` from the loss, call update_priorities, or "
                "set %salpha to 0.",
                *(_PATIENCE, _KEY),
            )

    def _read(self, sampler: str, slots: np.ndarray, betas: list[float]) -> Batch:
        weight = self._weights(sampler, slots, betas)
        return self._stored.read(slots, self._gamma, weight, self._follows.get(sampler))

    def _inner_steps(self, slots: np.ndarray) -> dict[str, Tree]:
        storage = self._stored
        window, valid = storage.following(slots, self._n_step)
        later = (*storage.states(window[:, 1:]), storage.actions(window[:, 1:]))
        return inner_steps(later, *storage.outcomes(window), valid, self._gamma)

    def _weights(self, sampler: str, slots: np.ndarray, betas: list[float]) -> np.ndarray:
        """Weigh `slots` [count * B], with one beta for each minibatch."""
        of_batch = self.normalize_weights == "batch"
        return self._samplers[sampler].tree.weights(
            slots, np.array(betas, float), of_batch=of_batch
        )

    def _beta_at(self, batches: int) -> float:
        return min(1.0, self.beta + batches * (1 - self.beta) / self.beta_steps)

    @property
    def _stored(self) -> Storage:
        if self._storage is None:
            raise UsageError("The buffer is empty. Add transitions first.")
        return self._storage

    def _sampler(self, name: str) -> ProportionalSampler:
        if name not in self._specs:
            raise UsageError(f"There is no sampler '{name}'. {suggest(name, self._specs)}")
        if name not in self._samplers:
            raise UsageError("The buffer is empty. Add transitions first.")
        return self._samplers[name]

    def _require_added(self, index: np.ndarray) -> None:
        if index.min() < 0 or index.max() >= self._stored.added:
            raise UsageError(f"index must lie from 0 to {self._stored.added - 1}, but is {index}.")

    def _check_memory(self, transition_bytes: int) -> None:
        slot_bytes = transition_bytes + _SLOT_BYTES + _SAMPLER_BYTES * len(self._specs)
        slot_bytes *= self._per_machine
        needed, limit = self.capacity * slot_bytes, ram.limit_bytes()
        if needed > limit:
            raise UsageError(
                f"{_KEY}capacity={self.capacity} needs {needed / 1e9:,.1f} GB, but this machine "
                f"has {limit / 1e9:,.1f} GB of memory. Lower it well below {limit // slot_bytes}."
            )


def _as_index(given: Any) -> np.ndarray:
    index = np.asarray(_on_host(given))
    if index.ndim != 1 or not index.size or index.dtype.kind not in "iu":
        raise UsageError(f"index must be a flat, non-empty list of integers, not {index!r}.")
    return index.astype(np.int64, copy=False)


def _on_host(values: Any) -> Any:
    if isinstance(values, np.ndarray) or not isinstance(values, torch.Tensor):
        return values  # The second test alone takes ten times as long.
    return values.detach().cpu().double() if values.is_floating_point() else values.cpu()
