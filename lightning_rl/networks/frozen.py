"""Layers that stay in evaluation mode during updates, so that their statistics do not change."""

from collections.abc import Iterator

from torch import nn

from lightning_rl.networks.target import Target

_MARK = "_stays_in_eval"


def keep_eval_mode(module: nn.Module) -> None:
    """Mark the layers that their author left in `eval()`, before the loop switches modes."""
    for layer in _outside_targets(module):
        if not layer.training:
            vars(layer)[_MARK] = True


def trained_layers(module: nn.Module) -> list[nn.Module]:
    """Return the layers that are in training mode during an update."""
    frozen: set[nn.Module] = set()
    for layer in _outside_targets(module):
        weights = list(layer.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            frozen.update(_outside_targets(layer))
        elif vars(layer).get(_MARK):
            frozen.add(layer)
    layers = [x for x in module.train().modules() if x.training and x not in frozen]
    module.eval()
    return layers


def _outside_targets(module: nn.Module) -> Iterator[nn.Module]:
    """A target is frozen too, but chooses its layers' modes itself."""
    if not isinstance(module, Target):
        yield module
        for child in module.children():
            yield from _outside_targets(child)
