"""Separate policies: learners with the same settings, each with its own networks and buffer.

The model that the Trainer is given is the first of them, and holds the others as its `peers`. They
share its clock, and the running statistics of all agents' observations and rewards.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rl.buffers.per_policy import PerPolicy, policy_and_sampler, sampler_of_policy
from lightning_rl.core.records import Batch
from lightning_rl.core.spaces import Spaces
from lightning_rl.settings.defaults import remade, take_stored
from lightning_rl.training.learner import Learner
from lightning_rl.training.plan import Plan
from lightning_rl.training.update.losses import Loss, LossSpec
from lightning_rl.training.update.updater import loss_tags


def add_peers(first: Learner, spaces: Spaces) -> None:
    """Build a learner for each further policy that `spaces` name."""
    if spaces.agents is None:
        return
    alone = replace(spaces, agents=replace(spaces.agents, policies=()))
    for number in range(1, len(spaces.agents.policy_names)):
        take_stored(peer := remade(first, {}), first.settings)  # Some may be a checkpoint's.
        peer.build_for(alone)
        peer.clock, peer.reward_scale = first.clock, first.reward_scale
        first.add_module(f"policy_{number}", peer)
        first.peers.append(peer)


def share_run(first: Learner, plan: Plan) -> dict[str, LossSpec]:
    """Give each policy its part of the run. Return all their losses, under names of their own."""
    if not isinstance(plan.buffer, PerPolicy):
        return first.loss_specs
    theirs = {id(x) for peer in first.peers for x in peer.parameters()}
    for spec in first.loss_specs.values():  # One that asked for all its parameters has them too.
        spec.parameters = [x for x in spec.parameters if id(x) not in theirs]
    for peer in first.peers:
        peer.trainer, peer.clock, peer.loss_specs = first.trainer, first.clock, peer.losses()
    losses = {}
    for number, (name, policy) in enumerate(_by_name(first).items()):
        policy.run_plan = replace(plan, buffer=plan.buffer.parts[number])
        for key, spec in policy.loss_specs.items():
            function = _labelled(spec.function, name)
            sampler = sampler_of_policy(number, spec.sampler)
            losses[f"{key}/{name}"] = replace(spec, function=function, sampler=sampler)
    return losses


def owner_of(first: Learner, sampler: str) -> tuple[Learner, str]:
    """Return the policy that one of the run's samplers draws for, and its own name for that."""
    number, own = policy_and_sampler(sampler) if first.peers else (0, sampler)
    return first.policies[number], own


def finish_item(
    first: Learner, means: dict[str, float], updates: int
) -> dict[str, dict[str, float]]:
    """Show each policy the means that it would have had alone. Return them by its name."""
    parts = {}
    for name, policy in _by_name(first).items():
        own = {k.removesuffix(f"/{name}"): x for k, x in means.items() if _is_of(k, name)}
        specs = policy.loss_specs
        losses = {key: own.pop(f"train/loss_{key}") for key in specs if f"train/loss_{key}" in own}
        if len(specs) == 1 and (tag := f"train/td_error_{next(iter(specs))}") in own:
            own["train/td_error"] = own.pop(tag)
        parts[name] = own | loss_tags("train", losses, specs)
        policy.after_item(parts[name], updates)
    return parts


def logged_together(parts: dict[str, dict[str, float]]) -> dict[str, float]:
    """Return each tag's mean over the policies, and each policy's own under `TAG/NAME`."""
    tags = dict.fromkeys(tag for own in parts.values() for tag in own)
    means = {tag: float(np.mean([x[tag] for x in parts.values() if tag in x])) for tag in tags}
    return means | {f"{tag}/{name}": x for name, own in parts.items() for tag, x in own.items()}


def _by_name(first: Learner) -> dict[str, Learner]:
    spaces: Any = first.spaces
    return dict(zip(spaces.agents.policy_names, first.policies, strict=True))


def _is_of(tag: str, name: str) -> bool:
    return tag.removeprefix("train/").endswith(f"/{name}")


def _labelled(function: Callable[[Batch], Loss], name: str) -> Callable[[Batch], Loss]:
    def loss(batch: Batch) -> Loss:
        value, errors, metrics = function(batch)
        return Loss(value, errors, {f"{key}/{name}": x for key, x in (metrics or {}).items()})

    return loss
