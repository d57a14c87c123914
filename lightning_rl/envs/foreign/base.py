"""What the adapters of other libraries' batches share."""

from abc import ABC, abstractmethod
from typing import Any

from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from lightning_rl.envs.reading.batched import Batched


class ForeignBatch(Batched, ABC):
    """It has `call` and `set_attr`, as Gymnasium's batches of copies do."""

    def __init__(self, adapted: Any, rows: int, spaces: list[Any], mode: AutoresetMode) -> None:
        """`spaces` are one row's, for observations and for actions."""
        self.adapted, self.num_envs = adapted, int(rows)
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(x, self.num_envs) for x in spaces)
        self.metadata = dict(getattr(adapted, "metadata", None) or {}) | {"autoreset_mode": mode}
        self.render_mode = getattr(adapted, "render_mode", None)

    @abstractmethod
    def call(self, name: str, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def set_attr(self, name: str, values: list[Any]) -> None: ...

    def close_extras(self, **kwargs: Any) -> None:
        self.adapted.close()
