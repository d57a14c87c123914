"""A buffer for each of several policies, which holds the steps of its own agents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rl.buffers.archived import ArchivedBuffer, Contents, contents_of, restore_into
from lightning_rl.buffers.base import DEFAULT_SAMPLER, Buffer, BufferNeeds
from lightning_rl.buffers.saving import archive
from lightning_rl.core.records import Batch, Steps
from lightning_rl.core.seeds import spawn_seed


def sampler_of_policy(policy: int, sampler: str) -> str:
    return f"{policy}:{sampler}"


def policy_and_sampler(sampler: str) -> tuple[int, str]:
    policy, _, own = sampler.partition(":")
    return int(policy), own


class PerPolicy(ArchivedBuffer):
    """A sampler's name starts with its policy's number. Its length is that of its fullest part.

    Args:
        first: The first policy's buffer. The others get new ones with the same settings.
        numbers: The policy of each agent, whose streams come in this order for each environment.
    """

    skips_idle_rows = reads_streams = True

    def __init__(self, first: Buffer, numbers: Sequence[int]) -> None:
        self._numbers = np.array(numbers)
        self.parts = [first, *(type(first)(**first.settings()) for _ in range(max(numbers)))]

    def __len__(self) -> int:
        return max(map(len, self.parts))

    def attach(self, needs: BufferNeeds) -> None:
        sharing = needs.buffers_per_machine * len(self.parts)
        for part in self.parts:
            part.attach(replace(needs, buffers_per_machine=sharing))

    def begin(self, seed: int, updates: int) -> None:
        for policy, part in enumerate(self.parts):
            part.begin(spawn_seed(seed, policy), updates)

    def begin_round(self) -> None:
        for part in self.parts:
            part.begin_round()

    def extend(self, steps: Steps, num_envs: int) -> None:
        policies = self._numbers[steps.stream % len(self._numbers)]
        for policy in np.unique(policies).tolist():
            self.parts[policy].extend_by_stream(steps.take(policies == policy), num_envs)

    def end_episodes(self, envs: Sequence[int] | None = None) -> None:
        for part in self.parts:
            part.end_episodes(envs)

    def can_sample(self, batch_size: int) -> bool:
        return all(part.can_sample(batch_size) for part in self.parts)

    def drawable(self, sampler: str = DEFAULT_SAMPLER) -> int:
        policy, own = policy_and_sampler(sampler)
        return self.parts[policy].drawable(own)

    def sample_many(self, count: int, batch_size: int, sampler: str = DEFAULT_SAMPLER) -> Batch:
        policy, own = policy_and_sampler(sampler)
        return self.parts[policy].sample_many(count, batch_size, own)

    def update_priorities(self, index: Any, errors: Any, sampler: str = DEFAULT_SAMPLER) -> None:
        policy, own = policy_and_sampler(sampler)
        self.parts[policy].update_priorities(index, errors, own)

    def stored_rewards(self) -> np.ndarray | None:
        parts = [x for part in self.parts if (x := part.stored_rewards()) is not None]
        return np.concatenate(parts) if parts else None

    def metrics(self) -> dict[str, float]:
        return self.parts[0].metrics() | {"size": sum(map(len, self.parts))}

    def settings(self) -> dict[str, Any]:
        return self.parts[0].settings()

    def check_resumes(self, saved_settings: Mapping[str, Any]) -> None:
        self.parts[0].check_resumes(saved_settings)

    def contents(self) -> Contents:
        headers, arrays, histories = zip(*map(contents_of, self.parts), strict=True)
        return {"parts": list(headers)}, _numbered(arrays), _numbered(histories)

    def restore(self, header: Mapping[str, Any], fill: archive.Fill) -> None:
        for k, (part, own) in enumerate(zip(self.parts, header["parts"], strict=True)):
            restore_into(part, own, lambda name, to: fill(f"policy{k}/{name}", to))  # noqa: B023


def _numbered(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {f"policy{k}/{name}": x for k, part in enumerate(parts) for name, x in part.items()}
