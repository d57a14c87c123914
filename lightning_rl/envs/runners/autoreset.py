"""Checks that a batched simulator and its wrappers keep to the rules of their autoreset mode."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.reading.batched import Batched, Info, final_obs_key, holds_objects, layers
from lightning_rl.envs.reading.readers import BadOutput
from lightning_rl.envs.reading.tensors import to_numpy
from lightning_rl.envs.state.seeding import is_verified

_DECLARE_MODE = "Set its metadata['autoreset_mode'] to the gymnasium.vector.AutoresetMode it has"
# So many episodes in a row do not end on a starting observation by chance.
_ENOUGH_EPISODES = 8
# Watching wrappers would slow a long run, so it is done in this many first steps and time limits.
_WATCHED = 1000


class Starts:
    """The observations [N, ...] with which a reset has begun the rows' episodes."""

    def __init__(self, obs: nested.Tree, size: int) -> None:
        self._seen = set(_hashes(obs, np.ones(size, bool)))

    def shown_by(self, obs: nested.Tree, rows: np.ndarray) -> Iterator[bool]:
        return (x in self._seen for x in _hashes(obs, rows))


def _hashes(obs: nested.Tree, rows: np.ndarray) -> Iterator[int]:
    leaves = nested.leaves(obs)
    return (hash(tuple(leaf[row].tobytes() for leaf in leaves)) for row in np.flatnonzero(rows))


class NextStepCheck:
    """A simulator that names no mode is taken to have the default, until it shows another."""

    def __init__(self, starts: Starts) -> None:
        self._starts, self._early_resets = starts, 0
        self._is_in_doubt = True

    def __call__(
        self, obs: nested.Tree, reward: Any, ended: np.ndarray, info: Info, idle: np.ndarray
    ) -> None:
        """Take what a step returned, and the rows [N] that should have spent it on a reset."""
        if self._is_in_doubt:
            # A reset in the same step shows a start as an episode ends, and none a step later.
            self._is_in_doubt = all(self._starts.shown_by(obs, ended)) and not any(
                self._starts.shown_by(obs, idle)
            )
            self._early_resets += self._is_in_doubt * int(idle.sum())
        has_stepped = ended[idle].any() or np.asarray(reward)[idle].any()
        if has_stepped or final_obs_key(info) or self._early_resets >= _ENOUGH_EPISODES:
            raise BadOutput(
                f"it does not reset a row in the step after its episode. {_DECLARE_MODE}"
            )


class PartialReset(dict[str, Any]):
    """The options of a reset of some `rows` [N]. They note whether the mask is looked up."""

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__(reset_mask=rows.copy())
        self._others, self._was_read = ~rows, False

    def __getitem__(self, key: str) -> Any:
        self._was_read |= key == "reset_mask"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self._was_read |= key == "reset_mask"
        return super().pop(key, *default)

    def require_obeyed(self, before: nested.Tree, after: nested.Tree, starts: Starts) -> None:
        """Where the mask was read, the other rows may differ by a sensor's noise."""
        others = (nested.leaves(nested.take_rows(x, self._others)) for x in (before, after))
        if all(map(np.array_equal, *others)):
            return
        if not self._was_read or all(starts.shown_by(after, self._others)):
            raise BadOutput(
                "its reset changed rows that options['reset_mask'] leaves out, in the middle of "
                "their episodes. With autoreset disabled, reset only the rows that it flags, and "
                "let every wrapper pass the options on"
            )


class _Output(NamedTuple):
    """Copies of what a layer's step returned, and the objects that held its last observations."""

    obs: Any
    final_obs: Any
    holders: list[Any]


class FinalObservationCheck:
    """Steps a same-step batch, and finds a wrapper that changes observations but not the last.

    A time limit bootstraps from that one, which would then be in other units than all the rest.
    """

    def __init__(self, env: Batched) -> None:
        self._env, self._steps, self._limits = env, 0, 0
        self._pairs = [x for x in pairwise(layers(env)) if not _is_known(x[0])]
        self._layers = list({id(x): x for pair in self._pairs for x in pair}.values())
        self._changes_obs: set[int] = set()
        self._changes_final_obs: set[int] = set()
        self._culprit: Any = None

    def require_passed(self) -> None:
        if self._culprit is not None:
            raise BadOutput(
                f"the wrapper {type(self._culprit).__name__} changes observations, but passes "
                "info['final_obs'] on as it is, so a time limit would bootstrap from the wrong "
                "one. Let it put changed copies there, or use the NEXT_STEP autoreset mode"
            )

    def step(self, actions: Any) -> Any:
        if not self._pairs or self._limits >= _WATCHED:
            return self._env.step(actions)
        self._steps += 1
        outputs: dict[int, _Output] = {}
        # A wrapper of ours between the layers would hide their attributes from each other.
        own_steps = [vars(layer).get("step") for layer in self._layers]
        for layer in self._layers:
            vars(layer)["step"] = partial(self._watched, layer, layer.step, outputs)
        try:
            result = self._env.step(actions)
        finally:
            for layer, step in zip(self._layers, own_steps, strict=True):
                del vars(layer)["step"]
                if step is not None:
                    vars(layer)["step"] = step
        self._limits += any(output.holders for output in outputs.values())
        for wrapper, inner in self._pairs:
            if id(wrapper) in outputs and id(inner) in outputs:
                self._compare(wrapper, outputs[id(inner)], outputs[id(wrapper)])
        return result

    def _watched(self, layer: Any, step: Any, outputs: dict[int, _Output], actions: Any) -> Any:
        result = step(actions)
        if isinstance(result, tuple) and len(result) == 5:
            has_limit = np.any(to_numpy(result[3]))
            if has_limit or self._steps <= _WATCHED:
                holders = _final_observations(result[4]) if has_limit else []
                obs, final_obs = copy.deepcopy(to_numpy((result[0], holders)))
                outputs[id(layer)] = _Output(obs, final_obs, holders)
        return result

    def _compare(self, wrapper: Any, given: _Output, made: _Output) -> None:
        if id(wrapper) not in self._changes_obs and not is_same(given.obs, made.obs):
            self._changes_obs.add(id(wrapper))
        if not (given.holders and made.holders):
            return
        is_passed_on = list(map(id, given.holders)) == list(map(id, made.holders))
        if not (is_passed_on and is_same(given.final_obs, made.final_obs)):
            self._changes_final_obs.add(id(wrapper))
        if id(wrapper) in self._changes_obs - self._changes_final_obs:
            self._culprit = wrapper


def _is_known(wrapper: Any) -> bool:
    return is_verified(wrapper) or type(wrapper).__module__.startswith("lightning_rl.")


def _final_observations(info: Any) -> list[Any]:
    """Return the arrays that hold them, in the `info` of a batch or in a list with each row's."""
    found = []
    for each in info if isinstance(info, list) else [info]:
        if isinstance(each, dict) and (key := final_obs_key(each)):
            found += nested.leaves(tuple(each[key]) if holds_objects(each[key]) else each[key])
    return found
