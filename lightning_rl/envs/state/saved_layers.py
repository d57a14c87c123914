"""The states of an environment's wrappers, and of its simulator if that can save itself."""

import copy
import pickle
from collections.abc import Iterable
from typing import Any, TypeVar

import gymnasium as gym

from lightning_rl.core.state_codec import is_same
from lightning_rl.envs.records import ENV_ERRORS, failure_of
from lightning_rl.envs.state.adapters import adapter_for
from lightning_rl.envs.state.attributes import Attributes

T = TypeVar("T")


class _Adapted:
    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self.adapter: Any = adapter_for(layer)

    def save(self) -> Any:
        return self.adapter.save(self._layer)

    def load(self, state: Any) -> None:
        self.adapter.load(self._layer, state)


class SavedLayers:
    """A wrapper that cannot save itself is saved by its attributes."""

    def __init__(self, layers: Iterable[Any]) -> None:
        self._layers = [
            x
            for x in layers
            if not getattr(type(x), "holds_no_state", False) and (adapter_for(x) or _is_wrapper(x))
        ]
        self._keepers: list[_Adapted | Attributes] = [
            _Adapted(x) if adapter_for(x) else Attributes(x) for x in self._layers
        ]
        # About the steps that it takes to make up for the time of the latest `save`.
        self.cost = 0

    def __len__(self) -> int:
        return len(self._layers)

    def save(self) -> list[Any]:
        """Return states that later steps cannot change."""
        try:
            states: list[Any] = [keeper.save() for keeper in self._keepers]
        except ENV_ERRORS as error:
            raise failure_of(error, "state_dict") from error
        states, self.cost = snapshot(states)
        return states

    def load(self, states: list[Any], *, only_wrappers: bool = False) -> None:
        for layer, keeper, state in zip(self._layers, self._keepers, states, strict=True):
            if _is_wrapper(layer) or not only_wrappers:
                keeper.load(copy.deepcopy(state))

    def hold(self, states: list[Any]) -> bool:
        """Whether the layers are in `states`. Attributes are set directly, and need no check."""
        return all(
            isinstance(keeper, Attributes) or is_same(keeper.save(), state)
            for keeper, state in zip(self._keepers, states, strict=True)
        )

    def unsaved(self) -> list[str]:
        return [
            named_attribute(layer, name, value)
            for layer, keeper in zip(self._layers, self._keepers, strict=True)
            if isinstance(keeper, Attributes)
            for name, value in keeper.unsavable().items()
        ]


def snapshot(state: T) -> tuple[T, int]:
    """Return a copy of `state`, and about the steps that it takes to make up for its time."""
    try:
        data = pickle.dumps(state, 5)  # On a long list, ten times as quick as `deepcopy`.
    except (pickle.PicklingError, AttributeError, TypeError):
        return state, 0  # It cannot be saved either, and saving names the cause.
    return pickle.loads(data), len(data) // 64


def named_attribute(layer: Any, name: str, value: Any) -> str:
    return f"{type(layer).__name__}.{name} (a {type(value).__name__})"


def _is_wrapper(layer: Any) -> bool:
    return isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper)
