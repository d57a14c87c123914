"""A picture of an observation as the networks get it."""

from typing import Any

import numpy as np
import torch

from lightning_rl.core import nested
from lightning_rl.core.spaces import leaf_spaces
from lightning_rl.media import figures
from lightning_rl.networks.vision.images import as_images, image_shape, largest_image
from lightning_rl.training.actor import Actor
from lightning_rl.training.learner import Learner

_MOST_CHANNELS = 8


def picture_of_inputs(module: Learner, obs: nested.Tree) -> np.ndarray | None:
    """Draw the images and matrices of `obs` [1, ...], if it has an image.

    The largest image shows where the module looks, if one of its layers `picks_window`.
    """
    assert module.spaces is not None
    space, order = module.spaces.observation, module.channel_order
    if (largest := largest_image(space, order)) is None:
        return None
    named = list(nested.named_leaves(leaf_spaces(space), "obs"))
    tiles: dict[str, np.ndarray] = {}
    framed = ""
    for position, ((name, leaf), array) in enumerate(zip(named, nested.leaves(obs), strict=True)):
        if shape := image_shape(name, leaf, order):
            channels = as_images(torch.from_numpy(array), shape, 1.0)[0].numpy()
            for channel in range(len(channels))[-_MOST_CHANNELS:]:
                title = name if len(channels) == 1 else f"{name}[{channel}]"
                tiles[title] = channels[channel]
                framed = title if position == largest[0] else framed
        elif array.ndim == 3:  # Such as the last actions.
            tiles[name] = array[0]
    window = _window(module, obs)
    return figures.tiles(tiles, {} if window is None else {framed: window})


def _window(module: Learner, obs: nested.Tree) -> Any:
    """Return the scale, x and y that such a layer returns while the module acts."""
    locator = next((layer for layer in module.modules() if hasattr(layer, "picks_window")), None)
    if locator is None:
        return None
    windows: list[Any] = []
    with locator.register_forward_hook(lambda _, __, output: windows.append(output[0].tolist())):
        module.greedy_actions(Actor(module).see(obs, True), None)
    return next(iter(windows), None)
