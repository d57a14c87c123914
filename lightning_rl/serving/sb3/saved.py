"""What Stable-Baselines3 saves: a model's zip, and the pickle of a `VecNormalize`."""

import base64
import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from lightning_rl.core.errors import UsageError, describe
from lightning_rl.serving.sb3.pickles import array_in, path_in, read_pickle, space_in

Weights = dict[str, Tensor]
# By the module of a policy's class. A2C has PPO's, and DDPG has TD3's.
_FAMILIES = {
    "stable_baselines3.common.policies": "PPO",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3",
    "stable_baselines3.dqn.policies": "DQN",
}


@contextmanager
def naming_misfit(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror or error}.") from error
    except Exception as error:
        raise UsageError(f"{name} is damaged or is not {kind}: {describe(error)}") from error


class SavedModel:
    """Its `data` are the model's attributes, of which the pickled ones are read on demand."""

    def __init__(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            self.data: dict[str, Any] = json.loads(archive.read("data"))
            self.weights: Weights = _tensors(archive, "policy.pth")
            has_more = "pytorch_variables.pth" in archive.namelist()
            self.variables: Weights = _tensors(archive, "pytorch_variables.pth") if has_more else {}
        policy = path_in(self["policy_class"])
        if (family := _FAMILIES.get(policy.rpartition(".")[0])) is None:
            raise UsageError(
                f"The model's policy is a {policy}. Only Stable-Baselines3's own can come along: "
                "those of PPO, A2C, SAC, TD3, DDPG and DQN."
            )
        self.family = family
        self.options: dict[str, Any] = self["policy_kwargs"]
        self.observation_space = space_in(self["observation_space"])
        self.action_space = space_in(self["action_space"])

    def __getitem__(self, name: str) -> Any:
        value = self.data.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            return read_pickle(base64.b64decode(value[":serialized:"]))
        return value

    def number(self, name: str) -> float:
        return float(array_in(self[name]))

    def class_option(self, name: str, default: str) -> str:
        return path_in(self.options[name]) if name in self.options else default


def _tensors(archive: zipfile.ZipFile, member: str) -> Any:
    try:
        return torch.load(io.BytesIO(archive.read(member)), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"The model's {member} holds more than tensors. Opening it could run code, so it is "
            "refused."
        ) from error


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray
    deviation: np.ndarray
    count: float


@dataclass(frozen=True)
class Normalization:
    """A `VecNormalize`.

    Attributes:
        observations: by a Dict's key, or under None for a whole observation.
        returns: None where rewards were left alone.
    """

    observations: dict[str | None, Moments]
    clip: float
    returns: Moments | None

    @classmethod
    def from_pickle(cls, data: bytes) -> "Normalization":
        state = read_pickle(data).state

        def moments(noted: Any) -> Moments:
            mean, variance, count = (array_in(noted.state[x]) for x in ("mean", "var", "count"))
            return Moments(mean, np.sqrt(variance + array_in(state["epsilon"])), float(count))

        kept = state["obs_rms"] if state["norm_obs"] else {}
        by_key = kept if isinstance(kept, dict) else {None: kept}
        return cls(
            {key: moments(x) for key, x in by_key.items()},
            float(array_in(state["clip_obs"])),
            moments(state["ret_rms"]) if state["norm_reward"] else None,
        )
