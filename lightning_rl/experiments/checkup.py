"""What random play shows of an environment, with the fix for whatever would harm a run."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit

from lightning_rl.core import nested
from lightning_rl.core.actions import action_parts, middle_and_reach, real_bounds
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Spaces, leaf_spaces
from lightning_rl.envs.agents.seats import STATUS, TERMINATED, TRUNCATED
from lightning_rl.envs.playing import has_time_limit
from lightning_rl.envs.reading.batched import all_layers
from lightning_rl.envs.records import Episode, Tick
from lightning_rl.envs.resume_check import Trial
from lightning_rl.envs.runner import open_for_playing

_STEPS, _SECONDS, _EPISODES = range(300, 3000), 0.7, 3
_STEPS_AFTER_A_STOP = 300
# Beyond these sizes, networks that start with weights near 1 learn badly.
_LARGEST, _SMALLEST = 100.0, 1e-3
_SLOW_SECONDS = 1e-3
_GIVE_STATE = "Give it state_dict and load_state_dict, with all that its steps depend on."


class Line(NamedTuple):
    topic: str
    finding: str
    fix: str = ""


def check_up(trial: Trial, model: Mapping[str, Any]) -> Iterator[Line]:
    """Yield each line as soon as it is known. `model` holds the algorithm's settings."""
    spaces = trial.spaces
    yield from _spaces(spaces)
    trial.play(episodes=_EPISODES, steps=_STEPS, seconds=_SECONDS)
    obs, masks, rewards = nested.join([_outcomes(trial, x) for x in trial.ticks], np.concatenate)
    leaves = zip(_named_parts(spaces), nested.leaves(obs), strict=True)
    boxes = [(name, space, x) for (name, space), x in leaves if isinstance(space, Box)]
    yield from (_observation_scale(name, x, model) for name, _, x in boxes)
    yield _reward_scale(rewards, model)
    yield Line("Masks", "none" if masks is None else f"{masks.mean():.0%} of the actions are legal")
    yield from _bounds(trial, boxes)
    with closing(open_for_playing(trial.config, 1)) as runner:
        limits = [x._max_episode_steps for x in all_layers(runner.env) if isinstance(x, TimeLimit)]
        # ALE cuts a game off itself, after half an hour of play.
        is_limited = has_time_limit(runner.env) or hasattr(runner.env.unwrapped, "ale")
        second = _second_copy(trial)
    yield _time_limit(trial, min(limits, default=None), is_limited)
    yield _speed(trial, len(rewards))
    yield from _seed_and_resume(trial)
    yield second


def _named_parts(spaces: Spaces) -> Iterator[tuple[str, Any]]:
    """With several agents, the learner's outermost keys are ours, and name no part of theirs."""
    tree = leaf_spaces(spaces.observation)
    if spaces.agents is None:
        return nested.named_leaves(tree, "observation")
    return (x for key in nested.sorted_keys(tree) for x in nested.named_leaves(tree[key], key))


def _brief(space: Any) -> str:
    """Gymnasium would print each entry's bounds."""
    if isinstance(space, Dict):
        return "{" + ", ".join(f"{key}: {_brief(part)}" for key, part in space.items()) + "}"
    if type(space) is Box:  # A set of entities is a subclass, and describes itself.
        return f"Box({space.low.min():g}, {space.high.max():g}, {space.shape}, {space.dtype})"
    return str(space)


def _spaces(spaces: Spaces) -> Iterator[Line]:
    if (roster := spaces.agents) is None:
        yield Line("Spaces", f"observations {_brief(spaces.observation)}")
        yield Line("Spaces", f"actions {_brief(spaces.action)}")
        return
    yield Line("Agents", f"{len(roster.names)}, {'in turns' if roster.takes_turns else 'at once'}")
    alike: dict[str, list[str]] = {}
    for name, seen, done in zip(roster.names, roster.observations, roster.actions, strict=True):
        alike.setdefault(f"observations {_brief(seen)}, actions {_brief(done)}", []).append(name)
    yield from (Line("Spaces", f"{', '.join(names)}: {text}") for text, names in alike.items())


def _outcomes(trial: Trial, tick: Tick) -> Any:
    """Return the observations, masks and rewards that a tick has given."""
    if trial.seats is None:
        return nested.take_rows(tick[:3], slice(None) if tick.valid is None else tick.valid)
    view, moves = trial.seats.turn(tick.next_obs)
    shown = moves | np.isin(tick.next_obs[STATUS].ravel(), (TERMINATED, TRUNCATED))
    mask = view.action_mask if trial.seats.roster.has_masks else None
    return nested.take_rows((view.obs, mask, np.ravel(tick.reward)), shown)


def _observation_scale(name: str, values: np.ndarray, model: Mapping[str, Any]) -> Line:
    finding, size = f"{name} from {values.min():.4g} to {values.max():.4g}", np.abs(values).max()
    is_image = values.dtype == np.uint8 and values.ndim > 2
    if is_image or model.get("normalize_observations") or not _is_badly_scaled(size):
        return Line("Scale", finding)
    return Line("Scale", finding, "Set model.normalize_observations to true.")


def _reward_scale(rewards: np.ndarray, model: Mapping[str, Any]) -> Line:
    finding, size = f"reward from {rewards.min():.4g} to {rewards.max():.4g}", np.abs(rewards).max()
    if not size:
        fix = "If rewards are this rare, try the config `pin`, which explores deeply."
        return Line("Scale", "reward always 0", fix)
    if model.get("normalize_rewards") or not _is_badly_scaled(size):
        return Line("Scale", finding)
    return Line("Scale", finding, "Set model.normalize_rewards to true.")


def _is_badly_scaled(size: float) -> bool:
    return bool(size > _LARGEST or 0 < size < _SMALLEST)


def _bounds(trial: Trial, boxes: list[tuple[str, Box, np.ndarray]]) -> Iterator[Line]:
    outside = [name for name, box, x in boxes if ((x < box.low) | (x > box.high)).any()]
    if outside:
        fix = "Widen its space, unless the values themselves are wrong."
        yield Line("Bounds", f"{', '.join(outside)} leaves its space", fix)
    else:
        yield Line("Bounds", "observations stay within their space")
    for space in (x.space for x in action_parts(trial.spaces.action) if isinstance(x.space, Box)):
        middle, reach = middle_and_reach(space, trial.spaces.action_range)
        finding = f"actions from {(middle - reach).min():.4g} to {(middle + reach).max():.4g}"
        if np.all(real_bounds(space)) or trial.spaces.action_range is not None:
            yield Line("Bounds", finding)
        else:
            fix = "Give their range as data.env.action_range: [low, high]."
            yield Line("Bounds", f"{finding}, as their space lacks a bound", fix)


def _time_limit(trial: Trial, limit: int | None, is_limited: bool) -> Line:
    ends: list[tuple[Episode, bool]] = [
        (episode, bool(tick.terminated[row]))
        for tick in trial.ticks
        for row, episode in tick.episodes.items()
    ]
    lengths = sorted({episode.length for episode, _ in ends})
    is_cut = is_limited or not all(has_terminated for _, has_terminated in ends)
    finding = f"{limit:,} steps" if limit else "its own" if is_cut else "none seen"
    if not ends:
        fix = (
            "" if is_cut else "If episodes never end, add the wrapper gymnasium.wrappers.TimeLimit."
        )
        return Line("Time limit", f"{finding}; no episode ended in {len(trial.ticks):,} steps", fix)
    span = " to ".join(map(str, dict.fromkeys([lengths[0], lengths[-1]])))
    finding += f"; {len(ends)} episodes of length {span}"
    if not is_cut and len(lengths) == 1 < lengths[0] and len(ends) >= _EPISODES:
        fix = "If they end for lack of time, report that as truncated, not as terminated."
        return Line("Time limit", finding, fix)
    return Line("Time limit", finding)


def _speed(trial: Trial, steps: int) -> Line:
    is_slow = trial.seconds / steps > _SLOW_SECONDS and not trial.spaces.batch_size
    fix = "To use more cores, raise data.env.num_envs and data.env.workers." * is_slow
    return Line("Speed", f"{steps / trial.seconds:,.0f} steps per second, on one core", fix)


def _seed_and_resume(trial: Trial) -> Iterator[Line]:
    try:
        differs, states = trial.repeat(trial.stops(_EPISODES, each=3)[1::2] or [0])
    except UsageError as error:
        differs = trial.repeat([])[0]
        yield _seed(differs)
        yield Line("Resume", "its state is refused", str(error))
        return
    yield _seed(differs)
    if differs:
        yield Line("Resume", "cannot be checked, as it does not follow its seed", _GIVE_STATE)
        return
    for stop, state in states.items():
        reason, differs = trial.resume(stop, state, _STEPS_AFTER_A_STOP)
        if reason or differs:
            cause = reason or f"step {differs} differs, and a resume would not notice"
            yield Line("Resume", f"not exact after step {stop}: {cause}", _GIVE_STATE)
            return
    unsaved = {x for state in states.values() for env in state for x in env.get("unsaved") or ()}
    finding = f"exact after each of the steps {', '.join(map(str, states))}"
    if unsaved:
        fix = f"If that outlasts an episode, a later resume is not. {_GIVE_STATE}"
        yield Line("Resume", f"{finding}, but {', '.join(sorted(unsaved))} is not saved", fix)
    else:
        yield Line("Resume", finding)


def _seed(differs: int | None) -> Line:
    if differs is None:
        return Line("Seed", "the same seed gives the same steps")
    fix = "Draw only from self.np_random, and keep nothing outside of the instance."
    return Line("Seed", f"not followed: with the same seed, step {differs} differs", fix)


def _second_copy(trial: Trial) -> Line:
    try:
        open_for_playing(trial.config, 1).close()
    except UsageError as error:
        return Line("Evaluation", f"no second copy: {error}", "Set evaluation.every_steps to 0.")
    return Line("Evaluation", "a second copy can be made")
