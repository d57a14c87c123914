"""Copy what an environment returns into the form its spaces promise, or say what is wrong.

Everything is copied, since an environment may reuse its arrays.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, SupportsInt

import gymnasium as gym
import numpy as np

from lightning_rl.core import nested
from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.entities import Entities, lacks_flags
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.envs.reading.tensors import to_numpy
from lightning_rl.system.text import as_json_data

_PLAIN_NUMBERS = (float, int, np.float64, np.float32)
# The mean of the flag over episodes is the rate.
SUCCESS_KEY, SUCCESS_RATE = "is_success", "success_rate"
RESET_FORM = "reset must return (observation, info), as in Gymnasium"
RESET_SIGNATURE = (
    "reset must be written as `def reset(self, *, seed=None, options=None)`, call "
    "`super().reset(seed=seed)` and return (observation, info)"
)
STEP_FORM = "step must return (observation, reward, terminated, truncated, info)"
MASK_COMES_ALWAYS = "info['action_mask'] must come with every reset and step, or with none"
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# A finite sum has finite terms. Up to this length, adding them beats NumPy's check of each.
_LONGEST_SUMMED_IN_PYTHON = 32
# The values in a mask that allows an action.
_WITH_A_MOVE = ({0, 1}, {1})
_OUR_COLUMNS = r"|step|count|unfinished|lengths?|(mean_|std_)?return(s|_std|_\d+)?"
# Its key in `info`, the mapping that holds it, its name there, its column, and if it is summed.
Reported = tuple[str, Mapping[Any, Any], Any, str, bool]


class BadOutput(Exception):
    """The environment, or this `row` of a batch, returned what would make learned values wrong."""

    row: int | None = None


@contextmanager
def in_row(row: SupportsInt) -> Iterator[None]:
    try:
        yield
    except BadOutput as error:
        error.row = int(row)
        raise


def check_form(result: Any, length: int, form: str) -> None:
    """Require of what a step or a reset returned its `length`, and a dict at its end."""
    if not isinstance(result, tuple | list) or len(result) != length:
        raise BadOutput(form)
    if not isinstance(result[-1], Mapping):
        raise BadOutput(f"info is {result[-1]!r:.60}, but must be a dict, if only {{}}: {form}")


def observation_reader(space: gym.Space[Any]) -> Callable[..., nested.Tree]:
    """The reader takes an observation, or a batch of them followed by its size as `(N,)`."""
    return _tree_reader(leaf_spaces(space), "observation")


def _tree_reader(spaces: nested.Tree, name: str) -> Callable[..., nested.Tree]:
    if isinstance(spaces, Entities):
        return _entities_reader(spaces, name)
    if not isinstance(spaces, dict | tuple):
        return _leaf_reader(spaces, name)
    keys = nested.sorted_keys(spaces) if isinstance(spaces, dict) else range(len(spaces))
    readers = {key: _tree_reader(spaces[key], f"{name}[{key!r}]") for key in keys}

    def read_dict(value: Any, rows: tuple[int, ...] = ()) -> nested.Tree:
        if not isinstance(value, Mapping) or value.keys() != readers.keys():
            found = f"keys {list(value)}" if isinstance(value, Mapping) else "no keys"
            raise BadOutput(f"{name} has {found}, but its space has {list(readers)}")
        return {key: read(value[key], rows) for key, read in readers.items()}

    def read_tuple(value: Any, rows: tuple[int, ...] = ()) -> nested.Tree:
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(readers):
            raise BadOutput(f"{name} is not a tuple of {len(readers)} parts, as its space is")
        return tuple(read(value[key], rows) for key, read in readers.items())

    return read_dict if isinstance(spaces, dict) else read_tuple


def _leaf_reader(space: Any, name: str) -> Callable[..., np.ndarray]:
    dtype, shape = space.dtype, space.shape
    counts = np.reshape(discrete_counts(space), shape) if discrete_counts(space) else None
    start, is_float = getattr(space, "start", 0), dtype.kind == "f"

    def read(value: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
        array = np.array(value, order="C")
        if array.shape != rows + shape:
            raise BadOutput(f"{name} has shape {array.shape}, but its space has {rows + shape}")
        if array.dtype != dtype:
            array = _cast(array, dtype, name)
        if is_float:
            is_short = array.size <= _LONGEST_SUMMED_IN_PYTHON
            if not (is_short and math.isfinite(sum(array.ravel().tolist()))):
                _require_finite(array, name)
        elif counts is not None and ((array < start) | (array >= start + counts)).any():
            raise BadOutput(f"{name} is {array}, outside its space {space}")
        return array

    return read


def _entities_reader(space: Entities, name: str) -> Callable[..., np.ndarray]:
    """It pads members of the `Sequence`, and also takes what is padded already."""
    spaces = leaf_spaces(space.sequence.feature_space)
    read_entity, read_padded = _tree_reader(spaces, f"{name}[i]"), _leaf_reader(space, name)
    has_parts, leaves = isinstance(spaces, dict | tuple), nested.leaves(spaces)

    def read_one(value: Any) -> np.ndarray:
        is_stacked = has_parts and space.sequence.stack
        try:
            count = len(nested.leaves(value)[0] if is_stacked else value)
        except (TypeError, IndexError):
            raise BadOutput(f"{name} is {value!r:.60}, not a member of {space.sequence}") from None
        if count > space.limit:
            raise BadOutput(
                f"{name} has {count} entities, more than data.env.max_entities={space.limit}. "
                "Raise that: the same weights fit any limit, so model.warm_start can take them"
            )
        if not count:
            return space.pack([])
        if has_parts and not is_stacked:
            columns = nested.join(list(map(read_entity, value)))
        else:
            columns = read_entity(value, (count,))
        return space.pack(zip(leaves, nested.leaves(columns), strict=True))

    def read(value: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
        is_padded = isinstance(value, np.ndarray) and value.shape == rows + space.shape
        if is_padded and not lacks_flags(value).any():
            return read_padded(value, rows)
        if not rows:
            return read_one(value)
        if len(value) != rows[0]:
            raise BadOutput(f"{name} has {len(value)} sets of entities, for {rows[0]} rows")
        sets = []
        for row, of_row in enumerate(value):
            with in_row(row):
                sets.append(read(of_row))
        return np.array(sets)

    return read


def count_rows(batch: Any, space: gym.Space[Any]) -> int:
    """Return the size of a batch of observations, or 0 if it is none."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        key = next(iter(space.keys())) if isinstance(space, gym.spaces.Dict) else 0
        return count_rows(batch[key], space[key])  # type: ignore[index]
    return len(batch) if isinstance(batch, tuple | list) or np.ndim(batch) else 0


def blame_row(read: Callable[[Any], Any], values: Iterable[tuple[SupportsInt, Any]]) -> None:
    """After a batch has failed a check, raise what its first wrong row would raise alone."""
    for row, value in values:
        with in_row(row):
            read(value)


def _cast(array: np.ndarray, dtype: np.dtype[Any], name: str) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise BadOutput(f"{name} is {array.tolist()!r}, which is not numeric")
    _require_finite(array, name)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(cast, array):
        raise BadOutput(f"{name} has values that its space's dtype, {dtype}, cannot hold")
    return cast


def _require_finite(array: np.ndarray, name: str) -> None:
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < array.size:
        raise BadOutput(f"{name} is not finite: it holds {_spell(array[~finite].flat[0])}")


def _spell(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value)


def read_reward(value: Any, name: str = "reward") -> Any:
    """Return a float, or an array [objectives] for a vector reward."""
    if type(value) in _PLAIN_NUMBERS and abs(value) <= LARGEST_FLOAT32:
        return float(value)
    is_vector = type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "f"
    is_short = is_vector and 1 < len(value) <= _LONGEST_SUMMED_IN_PYTHON
    if is_short and sum(map(abs, value.tolist())) <= LARGEST_FLOAT32:
        return value.astype(np.float64)
    reward = _cast(np.asarray(to_numpy(value)), np.dtype(np.float64), name)
    if reward.ndim > 1 or not reward.size or np.abs(reward).max() > LARGEST_FLOAT32:
        raise BadOutput(f"{name} is {value!r}, not a float32 number or a vector of them")
    return reward if reward.size > 1 else reward.item()


def check_reward_shape(reward: Any, earlier: tuple[int, ...] | None, weights: Any) -> None:
    """Require of one environment's reward the shape of the `earlier` ones, and a weight each."""
    if earlier not in (None, np.shape(reward)):
        raise BadOutput(f"reward is {reward}, but earlier ones had shape {earlier}")
    if weights is not None and len(weights) != np.size(reward):
        raise BadOutput(f"reward is {reward}, but data.env.reward_weights={weights}")


def read_mask(value: Any, counts: list[int]) -> np.ndarray:
    """Return the legal actions [sum(counts)] of all branches, one branch after another."""
    is_plain = type(value) is np.ndarray and value.dtype.kind in "biuf"
    if is_plain and [*value.shape] == counts[:1] == counts and set(value.tolist()) in _WITH_A_MOVE:
        return np.asarray(value.astype(bool))
    value = to_numpy(value)
    is_listed = isinstance(value, tuple | list) or getattr(value, "dtype", None) == np.dtype(object)
    if is_listed and len(value) and all(np.ndim(branch) for branch in value):
        value = np.concatenate(list(value), axis=None)
    given = np.ravel(value)
    mask = given.astype(bool)
    if len(mask) != sum(counts) or not np.array_equal(mask, given):
        raise BadOutput(f"action_mask is {value!r}, but must be {sum(counts)} flags of 0 or 1")
    if not allows_actions(mask, counts):
        raise BadOutput("action_mask allows no action, though the episode has not terminated")
    return mask


def allows_actions(masks: np.ndarray, counts: list[int]) -> bool:
    """Whether each branch of each mask [..., sum(counts)] has a legal action."""
    return bool(np.logical_or.reduceat(masks, np.cumsum([0, *counts[:-1]]), axis=-1).all())


# An environment may use the names of these reports for something else, so what has another form is
# passed over, and no error.


def read_numbers(value: Any) -> dict[str, float]:
    """Return a mapping's numbers, under names that are safe as columns and as tags."""
    if not isinstance(value, Mapping):
        return {}
    numbers = {column_name(str(name)): as_number(x) for name, x in value.items()}
    return {name: x for name, x in numbers.items() if x is not None}


def reported(info: Mapping[str, Any], keys: Iterable[str]) -> Iterator[Reported]:
    """Yield what `info` may add to its episode's details. `keys` are `data.env.info_keys`."""
    for key, prefix in (("reward_components", "reward_"), ("episode_metrics", "")):
        if key in info and isinstance(report := info[key], Mapping):
            for name in report:
                if not (str(name).startswith("_") and str(name)[1:] in report):  # A batch's flags.
                    yield key, report, name, column_name(f"{prefix}{name}"), bool(prefix)
    for key in (SUCCESS_KEY, *keys):
        if key in info:
            yield key, info, key, info_column(key), False


def info_column(key: str) -> str:
    return column_name(SUCCESS_RATE if key == SUCCESS_KEY else key)


def as_number(value: Any) -> float | None:
    """Return the number that `value` is, or that it alone holds as an array or a tensor."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:
        value = value.item()
    return float(value) if isinstance(value, Real) else None


@functools.lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    # A spreadsheet would take a leading =, +, - or @ as a formula.
    column = re.sub(r"\W", "_", name)
    return f"info_{column}" if re.fullmatch(_OUR_COLUMNS, column) else column


def read_events(value: Any) -> list[dict[str, Any]]:
    """Return a copy of a list of mappings, as plain JSON data."""
    if not isinstance(value, list | tuple):
        return []
    events = [
        {str(key): x for key, x in item.items()} for item in value if isinstance(item, Mapping)
    ]
    plain: list[dict[str, Any]] = as_json_data(events)
    return plain
