"""How the state of one layer of an environment, a wrapper or the simulator, is saved."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.wrappers.utils import RunningMeanStd

from lightning_rl.envs.records import failure_of
from lightning_rl.savable import is_same, is_savable
from lightning_rl.settings.class_paths import path_of


@dataclass(frozen=True)
class Adapter:
    save: Callable[[Any], Any]
    load: Callable[[Any, Any], None]
    mid_episode: bool = True


def register_adapter(
    cls: type,
    save: Callable[[Any], Any],
    load: Callable[[Any, Any], None],
    *,
    mid_episode: bool = True,
) -> None:
    """Give `state_dict` and `load_state_dict` to an environment class that you cannot edit.

    Args:
        cls: The environment's or wrapper's class. Its subclasses are covered too.
        save: Returns the state of an instance.
        load: Takes an instance and such a state.
        mid_episode: False if the state holds only what carries over from one episode to the next.
            It is then saved before each reset, and the episode is replayed from there.
    """
    ADAPTERS[path_of(cls)] = Adapter(save, load, mid_episode)


def adapter_for(layer: Any) -> Adapter | None:
    """Return the way to save `layer`. A wrapper always has one; a simulator may not."""
    for cls in type(layer).__mro__:
        if adapter := ADAPTERS.get(path_of(cls)):
            return adapter
    if hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict"):
        return _OWN_METHODS
    return _ATTRIBUTES if isinstance(layer, gym.Wrapper | gym.vector.VectorWrapper) else None


def _save_attributes(wrapper: Any) -> dict[str, Any]:
    attributes = {
        name: vars(value) if isinstance(value, RunningMeanStd) else value
        for name, value in vars(wrapper).items()
        if name != "_saved_kwargs"
    }
    return {name: value for name, value in attributes.items() if is_savable(value)}


def _load_attributes(wrapper: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        current = vars(wrapper).get(name)
        if isinstance(current, RunningMeanStd):
            vars(current).update(value)
        else:
            vars(wrapper)[name] = value


class SavedLayers:
    """Those of an environment's `layers` that have a way to be saved."""

    def __init__(self, layers: Iterable[Any]) -> None:
        self._layers = [(adapter, layer) for layer in layers if (adapter := adapter_for(layer))]

    def __len__(self) -> int:
        return len(self._layers)

    def save(self) -> list[Any]:
        """Return states that later steps cannot change."""
        try:
            return [copy.deepcopy(adapter.save(layer)) for adapter, layer in self._layers]
        except Exception as error:
            raise failure_of(error, "state_dict") from error

    def load(self, states: list[Any]) -> None:
        for (adapter, layer), state in zip(self._layers, states, strict=True):
            adapter.load(layer, copy.deepcopy(state))

    def hold(self, states: list[Any]) -> bool:
        """Whether the layers are in `states`. Attributes are set directly, and need no check."""
        return all(
            adapter is _ATTRIBUTES or is_same(adapter.save(layer), state)
            for (adapter, layer), state in zip(self._layers, states, strict=True)
        )


_OWN_METHODS = Adapter(lambda env: env.state_dict(), lambda env, state: env.load_state_dict(state))
_ATTRIBUTES = Adapter(_save_attributes, _load_attributes)

# Keyed by path, so that an optional package's class can be listed without importing it.
ADAPTERS: dict[str, Adapter] = {
    # A sticky action can repeat the last one of the episode before.
    "minatar.gym.BaseEnv": Adapter(
        lambda env: env.game.last_action,
        lambda env, action: setattr(env.game, "last_action", action),
        mid_episode=False,
    ),
    "gymnasium.envs.classic_control.cartpole.CartPoleVectorEnv": Adapter(
        lambda env: {name: vars(env)[name] for name in ("state", "steps", "prev_done")},
        lambda env, state: vars(env).update(state),
    ),
}
