"""How the state of one layer of an environment, a wrapper or the simulator, is saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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

    Examples:
        >>> class Tank(gym.Env):
        ...     level = 0.0
        >>> rl.register_adapter(Tank, vars, lambda env, state: vars(env).update(state))
    """
    ADAPTERS[path_of(cls)] = Adapter(save, load, mid_episode)


def adapter_for(layer: Any) -> Adapter | None:
    """Return the way in which `layer` saves itself, if it has one."""
    for cls in type(layer).__mro__:
        if adapter := ADAPTERS.get(path_of(cls)):
            return adapter
    if hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict"):
        return _OWN_METHODS
    return None


_OWN_METHODS = Adapter(lambda env: env.state_dict(), lambda env, state: env.load_state_dict(state))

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
