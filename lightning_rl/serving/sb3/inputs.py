"""What an imported model observes, and the encoder that reads it as the model did."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from lightning_rl.core.errors import UsageError
from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.sb3_encoder import Sb3Encoder
from lightning_rl.serving.sb3.saved import Normalization, SavedModel
from lightning_rl.settings.class_paths import path_of

_EXTRACTORS = "stable_baselines3.common.torch_layers"
# An image's layers: by their names there, their places here.
_CNN_LAYERS = {"cnn.0": 0, "cnn.2": 2, "cnn.4": 4, "linear.0": 7}


def by_key(space: Any) -> dict[Any, Any]:
    """Return the parts of a Dict, or of any other space itself under None."""
    return dict(space.items()) if isinstance(space, Dict | dict) else {None: space}


def is_image(space: Any) -> bool:
    is_bytes = isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return bool(is_bytes and not space.low.any() and (space.high == 255).all())


class Inputs:
    """The model saw images with their channels first, and after any `VecNormalize`.

    Args:
        channels_last: The keys under which the environment has them last.
    """

    def __init__(
        self, saved: SavedModel, normalization: Normalization | None, channels_last: set[Any]
    ) -> None:
        extractor = saved.class_option("features_extractor_class", _EXTRACTORS)
        if not extractor.startswith(_EXTRACTORS):
            raise UsageError(
                f"The model has the features extractor {extractor}, whose code is not ours to "
                "run. Only the default ones can come along."
            )
        self._saved, self._seen = saved, by_key(saved.observation_space)
        self._moments = normalization.observations if normalization else {}
        self._clip = normalization.clip if normalization else 0.0
        self._channels_last = channels_last
        for key, moments in self._moments.items():
            if key not in self._seen or moments.mean.shape != self._seen[key].shape:
                raise UsageError(
                    f"The VecNormalize does not fit the model's {saved.observation_space}. Frames "
                    "that were stacked after it cannot come along."
                )

    @property
    def space(self) -> gym.Space[Any]:
        """As the environment has it."""
        parts = {key: self._given(key, seen) for key, seen in self._seen.items()}
        space: gym.Space[Any] = parts[None] if None in parts else Dict(list(parts.items()))
        return space

    def settings(self, *extractors: str) -> dict[str, Any]:
        """Return the model's settings for an encoder with the features of all `extractors`."""
        parts = [self._part(key, name) for name in extractors for key in self._seen]
        has_cnn = any("features" in part for part in parts)
        settings: dict[str, Any] = {"normalize_observations": False, "normalize_images": False}
        settings["channels"] = ("last" if self._channels_last else "first") if has_cnn else "none"
        if parts != [{}] or self.space.dtype == np.uint8:  # Our own would scale any bytes.
            settings["encoder"] = {"class_path": path_of(Sb3Encoder), "init_args": {"parts": parts}}
        return settings

    def load(self, encoder: Encoder, *extractors: str) -> None:
        parts: Any = getattr(encoder.stages[-1], "parts", ())
        sources = [(key, name) for name in extractors for key in self._seen]
        for part, (key, extractor) in zip(parts, sources, strict=False):
            if moments := self._moments.get(key):
                part.mean.copy_(torch.from_numpy(moments.mean))
                part.deviation.copy_(torch.as_tensor(moments.deviation))
            prefix = _prefix(key, extractor)
            for name, place in _CNN_LAYERS.items() if self._features(key, extractor) else ():
                for kind, tensor in part.network.layers[place].named_parameters():
                    tensor.copy_(self._saved.weights[f"{prefix}.{name}.{kind}"].view_as(tensor))

    def _given(self, key: Any, seen: Any) -> Any:
        is_standardised = key in self._moments and len(seen.shape) == 3
        if is_standardised and (seen.high == self._clip).all() and (seen.low == -self._clip).all():
            seen = Box(0, 255, seen.shape, np.uint8)  # VecNormalize gives an image those bounds.
        if key not in self._channels_last:
            return seen
        return Box(np.moveaxis(seen.low, 0, -1), np.moveaxis(seen.high, 0, -1), dtype=seen.dtype)

    def _part(self, key: Any, extractor: str) -> dict[str, Any]:
        is_scaled = is_image(self._seen[key]) and self._saved.options.get("normalize_images", True)
        part = {
            "key": key,
            "channels_last": key in self._channels_last or None,
            "clip": self._clip if key in self._moments else None,
            "scale": 1 / 255 if is_scaled else None,
            "features": self._features(key, extractor),
        }
        return {name: x for name, x in part.items() if x is not None}

    def _features(self, key: Any, extractor: str) -> int | None:
        bias = self._saved.weights.get(f"{_prefix(key, extractor)}.linear.0.bias")
        return None if bias is None else len(bias)


def _prefix(key: Any, extractor: str) -> str:
    return extractor if key is None else f"{extractor}.extractors.{key}"
