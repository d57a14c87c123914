"""Finding an environment's `Names`: in its config, in its attributes, or among those we know."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from lightning_rl.core.actions import discrete_counts
from lightning_rl.core.errors import UsageError
from lightning_rl.core.spaces import Names
from lightning_rl.envs.agents.table import Table
from lightning_rl.envs.reading.batched import all_layers, row_space
from lightning_rl.settings import checks

_ATTRIBUTES = {
    "actions": "action_names",
    "branches": "branch_names",
    "objectives": "objective_names",
    "observations": "observation_names",
}
_CAR = {"actions": ["left", "coast", "right"], "observations": ["position", "velocity"]}
_POLE = {"actions": ["left", "right"], "observations": ["x", "speed", "angle", "spin"]}
# By the name of the environment's class.
_KNOWN: dict[str, dict[str, Any]] = {
    "CartPoleEnv": _POLE,
    "CartPoleVectorEnv": _POLE,
    "MountainCarEnv": _CAR,
    "MOMountainCar": _CAR | {"objectives": ["time", "reverse", "forward"]},
    "DeepSeaTreasure": {
        "actions": ["up", "down", "left", "right"],
        "objectives": ["treasure", "time"],
        "observations": ["row", "column"],
    },
    "LunarLander": {"actions": ["idle", "left", "main", "right"]},
}


def find_names(env: Any, given: Mapping[str, Any] | None, objectives: int) -> Names:
    """The `given` ones come first, and must fit. An environment's own are used only if they do."""
    shape = row_space(env, "observation").shape or ()
    entries = sum(shape) if len(shape) == 1 else 0
    return _chosen(partial(_offers, env), given, row_space(env, "action"), objectives, entries)


def names_at_table(table: Table, given: Mapping[str, Any] | None) -> Names:
    """Return those of one agent's actions."""

    def offers(kind: str) -> list[Any]:
        return [getattr(table.simulator, _ATTRIBUTES[kind], None)] if kind == "actions" else []

    return _chosen(offers, given, table.seats.action_space, objectives=1, entries=0)


def _chosen(
    offers: Callable[[str], Iterable[Any]],
    given: Mapping[str, Any] | None,
    action_space: Any,
    objectives: int,
    entries: int,
) -> Names:
    checks.known_keys("data.env.names.", given or {}, _ATTRIBUTES)
    counts = discrete_counts(action_space)
    sizes = {"actions": counts, "branches": len(counts), "objectives": objectives}
    sizes["observations"] = entries
    found = {}
    for kind, size in sizes.items():
        if (names := (given or {}).get(kind)) is None:
            found[kind] = next(filter(None, (_fitted(x, size) for x in offers(kind))), ())
        elif fitted := _fitted(names, size):
            found[kind] = fitted
        else:
            wanted = f"lists of {size} names, one list per branch" if kind == "actions" else ""
            raise UsageError(
                f"data.env.names.{kind}={names!r} does not fit the environment. Give "
                f"{wanted or f'a list of {size} names'}."
            )
    return Names(**found)


def _offers(env: Any, kind: str) -> Iterator[Any]:
    """Yield the layers' names from the outside in, until one has changed the space they are for."""
    side = "observation" if kind == "observations" else "action"
    for layer in all_layers(env):
        if kind != "objectives" and row_space(layer, side) != row_space(env, side):
            return
        yield getattr(layer, _ATTRIBUTES[kind], None)
        yield _KNOWN.get(type(layer).__name__, {}).get(kind)
        if kind == "actions" and hasattr(layer, "ale"):
            yield [name.lower() for name in getattr(layer, "get_action_meanings", list)()]


def _fitted(names: Any, size: Any) -> Any:
    """Return `names` as tuples of text, or () unless there are `size`: a list for branches."""
    if not isinstance(names, list | tuple | np.ndarray):
        return ()
    if isinstance(size, int):
        is_flat = not any(isinstance(name, list | tuple | dict) for name in names)
        return tuple(map(str, names)) if is_flat and len(names) == size else ()
    branches = [names] if len(size) == 1 and _fitted(names, size[0]) else names
    fitted = tuple(map(_fitted, branches, size))
    return fitted if len(branches) == len(size) and all(fitted) else ()
