"""Environments made from one that exists already."""

import copy
import pickle
from contextlib import suppress
from typing import Any

from gymnasium.utils import EzPickle

from lightning_rl.core.errors import UsageError, describe


def is_env(value: Any) -> bool:
    return hasattr(value, "step") and hasattr(value, "reset") and not isinstance(value, type)


class Copies:
    """A factory of copies of `env` as it is now. `env` itself is never stepped or closed."""

    def __init__(self, env: Any) -> None:
        core = getattr(env, "unwrapped", env)
        # What a config calls it: a placeholder, since no file can make it again.
        self.__module__, self.__qualname__ = type(core).__module__, f"<{type(core).__name__}>"
        try:
            self._env = copy.deepcopy(env)
        except Exception as error:
            raise UsageError(
                f"This {type(core).__name__} cannot be copied, and training and evaluation each "
                f"need their own: {describe(error)}. Give a function that makes one."
            ) from error
        # A copy of such a one is only a new call of its constructor, which undoes later changes.
        self._attributes = _copyable(vars(core)) if isinstance(core, EzPickle) else {}

    def __call__(self, **kwargs: Any) -> Any:
        if kwargs.keys() - {"render_mode"}:
            raise UsageError(
                f"The environment is made already, and cannot be given {', '.join(kwargs)}. Give "
                "its id or its class, or a function that makes one."
            )
        env = copy.deepcopy(self._env)
        vars(getattr(env, "unwrapped", env)).update(copy.deepcopy(self._attributes) | kwargs)
        return env


def _copyable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Leave out the handles of native simulators. The rest is copied at once, to stay linked."""
    return copy.deepcopy({name: x for name, x in attributes.items() if pickled(x) is not None})


def pickled(value: Any) -> bytes | None:
    with suppress(Exception):
        return pickle.dumps(value)
    return None
