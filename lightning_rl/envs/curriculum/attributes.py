"""Reaching an attribute by its name: in a wrapper, a simulator, or the copies inside a batch."""

import copy
import inspect
from typing import Any

import cloudpickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from lightning_rl.core.errors import RunError, UsageError, describe, suggest
from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.agents.table import Table, is_game
from lightning_rl.envs.curriculum.messages import GET, SET, Answer, Order
from lightning_rl.envs.foreign.base import ForeignBatch
from lightning_rl.envs.reading.batched import all_layers, layers
from lightning_rl.envs.records import ENV_ERRORS
from lightning_rl.envs.state.attributes import Attributes
from lightning_rl.envs.state.saved_layers import snapshot

_ABSENT = object()


class _InLayer:
    def __init__(self, layer: Any, name: str) -> None:
        self._layer, self._name = layer, name

    def get(self) -> list[Any]:
        return [getattr(self._layer, self._name)]

    def set(self, value: Any) -> None:
        setattr(self._layer, self._name, copy.deepcopy(value))

    def call(self, order: Order) -> tuple[list[Any], bool]:
        """Return the results, and whether the call may have changed anything."""
        args, kwargs = copy.deepcopy((order.args, order.kwargs))
        before = None if args or kwargs else self._state()
        result = getattr(self._layer, self._name)(*args, **kwargs)
        return [result], result is None or before is None or not is_same(before, self._state())

    def _state(self) -> Any:
        return snapshot([Attributes(layer).save() for layer in _layers_of(self._layer)])[0]


class _InCopies:
    """`batch` has the `call` and `set_attr` of Gymnasium's batches of copies."""

    def __init__(self, batch: Any, name: str) -> None:
        self._batch, self._name = batch, name

    def get(self) -> list[Any]:
        return list(self._batch.call("get_wrapper_attr", self._name))

    def set(self, value: Any) -> None:
        self._batch.set_attr(self._name, [copy.deepcopy(value) for _ in self.get()])

    def call(self, order: Order) -> tuple[list[Any], bool]:
        args, kwargs = copy.deepcopy((order.args, order.kwargs))
        return list(self._batch.call(self._name, *args, **kwargs)), True


def _layers_of(env: Any) -> list[Any]:
    """Return the wrappers and then the simulator, also of a PettingZoo environment."""
    if not (isinstance(env, Table) or is_game(env)):
        return list(layers(env))
    stack = [env.game if isinstance(env, Table) else env]
    while inner := [x for name in ("env", "aec_env") if is_game(x := vars(stack[-1]).get(name))]:
        stack.append(inner[0])
    return stack


def find_attribute(env: Any, name: str, asker: object) -> _InLayer | _InCopies:
    """Return it in the outermost layer that has it. To set it further out would have no effect."""
    *wrappers, simulator = stack = _layers_of(env)
    for wrapper in wrappers:
        if inspect.getattr_static(wrapper, name, _ABSENT) is not _ABSENT:
            return _InLayer(wrapper, name)
    if isinstance(simulator, SyncVectorEnv | AsyncVectorEnv | ForeignBatch) and all(
        simulator.call("has_wrapper_attr", name)
    ):
        return _InCopies(simulator, name)
    if inspect.getattr_static(simulator, name, _ABSENT) is not _ABSENT or hasattr(simulator, name):
        return _InLayer(simulator, name)
    known = {x for layer in (*stack, *all_layers(env)) for x in dir(layer) if not x.startswith("_")}
    raise UsageError(
        f"{asker} is not possible, as the environment has no attribute {name!r}, nor have its "
        f"wrappers. Give it one in __init__ if it is new. {suggest(name, known)}"
    )


def carry_out(env: Any, order: Order) -> Answer:
    results, is_change = [], False
    try:
        attribute = find_attribute(env, order.name, order)
        if order.verb == GET:
            results = attribute.get()
        elif order.verb == SET:
            attribute.set(*order.args)
            is_change = True
        else:
            results, is_change = attribute.call(order)
        return Answer(list(map(cloudpickle.dumps, results)), is_change)
    except UsageError as error:
        return Answer(error=error)
    except ENV_ERRORS as error:
        return Answer((), is_change, RunError(f"{order} raised {describe(error)}"))
