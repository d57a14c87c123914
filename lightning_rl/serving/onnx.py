"""A policy as one ONNX graph, from the environment's observations to its actions."""

import copy
import importlib
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.algorithms.base import Algorithm
from lightning_rl.core import nested
from lightning_rl.core.actions import action_parts, discrete_counts
from lightning_rl.core.entities import Entities
from lightning_rl.core.errors import UsageError, describe, spelled
from lightning_rl.core.front import Front
from lightning_rl.core.spaces import example_observation, leaf_spaces, without_keys
from lightning_rl.functional.members import tensor_decoder
from lightning_rl.serving.familiarity import Familiarity
from lightning_rl.system.files import require_new, write_output
from lightning_rl.system.text import aligned

OBSERVATION, MASK, ACTION = "observation", "action_mask", "action"
STATE, NEXT_STATE, UNFAMILIAR = "state", "next_state", "unfamiliar"
TARGET = "target"
_EXAMPLE_ROWS = 3


class _Graph(nn.Module):
    """Takes the observation's leaves and any mask, target and state. Acts as `action_decoder`."""

    def __init__(
        self,
        module: Algorithm,
        example: nested.Tree,
        mask_key: str | None,
        front: Front | None,
        deterministic: bool,
    ) -> None:
        super().__init__()
        assert module.spaces is not None
        self.module, self._example, self._front = module, example, front
        self.familiarity = Familiarity(module)
        self._mask_key, self._deterministic = mask_key, deterministic
        self._parts, self._range = action_parts(module.spaces.action), module.spaces.action_range

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        obs, mask, target, state = nested.with_leaves(self._example, inputs)
        if mask is None and self._mask_key in (obs if isinstance(obs, dict) else ()):
            mask = torch.cat([x.flatten(1) != 0 for x in nested.leaves(obs[self._mask_key])], dim=1)
        unfamiliar = self.familiarity.flags(nested.leaves(obs))
        if state is not None:
            # A memory keeps an earlier NaN, and acts on it long after.
            unfamiliar = unfamiliar | ~state.isfinite().all(dim=1, keepdim=True)
            state, aim = state[:, : self.module.state_size], state[:, -1]
        if self.module.sequences is not None:
            obs, state = self.module.remember(obs, state)
        if self._front is None:
            action = (self.module.greedy if self._deterministic else self.module.draw)(obs, mask)
        else:  # The state's last number is 0 at an episode's start, and then the aim plus 1.
            unfamiliar = unfamiliar | ~target.isfinite().all(dim=1, keepdim=True)
            aim = torch.where(aim > 0, aim.long() - 1, self._front.aims_at(target))
            action, aim = self.module.aimed(obs, mask, aim)
            state = torch.cat([state, aim[:, None].float() + 1], dim=1)
        action = action.reshape(-1, max(part.columns.stop for part in self._parts))
        members = [tensor_decoder(x.space, self._range)(action[:, x.columns]) for x in self._parts]
        return (*members, *nested.leaves(state), unfamiliar)


def export_onnx(
    module: Algorithm,
    path: Path,
    *,
    masked: bool,
    mask_key: str | None,
    front: Front | None,
    deterministic: bool,
    overwrite: bool,
) -> str:
    """Write the graph, and return a table of its inputs and its outputs.

    If it is `masked` it has an input for masks, and else it obeys the observation's `mask_key`.
    """
    assert module.spaces is not None
    flags = sum(discrete_counts(module.spaces.action))
    _check_exportable(module, path, masked and not flags)
    require_new(path, overwrite=overwrite)
    seen, parts = (
        without_keys(module.spaces.observation, module.critic_keys),
        action_parts(module.spaces.action),
    )
    outputs = [".".join(map(str, (ACTION, *part.path))) for part in parts]
    obs, aims = example_observation(seen), front is not None
    remembers = aims or module.sequences is not None
    mask = np.ones(flags, bool) if masked else None
    target = None if front is None else np.float32(front.returns[0])
    state = np.zeros(module.state_size + aims, np.float32) if remembers else None
    example = nested.join([(obs, mask, target, state)] * _EXAMPLE_ROWS)
    arrays = nested.leaves(example)
    further = [MASK] * masked + [TARGET] * aims + [STATE] * remembers
    names = [*_input_names(obs), *further]
    outputs += [NEXT_STATE] * remembers + [UNFAMILIAR]
    # A Dict may itself have a key such as "action".
    if len({*names, *outputs}) < len(names) + len(outputs):
        names = [*(f"{OBSERVATION}.{x}" for x in _input_names(obs)), *further]
    batch = torch.export.Dim("batch")
    axes: list[dict[int, Any]] = [{0: batch} for _ in arrays]
    shapes: list[Any] = [x.shape[1:] for x in arrays]
    for position, leaf in enumerate(nested.leaves(leaf_spaces(seen))):
        if isinstance(leaf, Entities) and leaf.limit > 1 and module.settings["encoder"] is None:
            axes[position][1] = torch.export.Dim(f"entities_{position}")
            shapes[position] = ("entities", leaf.shape[1])
    # Tracing leaves stand-ins in a network that keeps references to its weights.
    graph = _Graph(copy.deepcopy(module), example, mask_key, front, deterministic)
    try:
        with _quietly():
            program = torch.onnx.export(
                graph.eval(),
                tuple(map(torch.from_numpy, arrays)),
                dynamic_shapes=(tuple(axes),),
                verbose=False,
            )
    except Exception as error:
        cause = describe(error.__cause__ or error).partition("\n")[0]
        raise UsageError(f"This {type(module).__name__} cannot be exported: {cause}") from error
    assert program is not None
    _tidy(program.model.graph, [*names, *outputs])
    entries = graph.familiarity.described(names)
    program.model.metadata_props.update(_metadata(module, entries))
    write_output(path, lambda file: file.write(program.model_proto.SerializeToString()))
    rows = [("input", *row) for row in zip(names, [x.dtype for x in arrays], shapes, strict=True)]
    results = [part.space for part in parts] + nested.leaves(state) + [np.zeros(len(entries), bool)]
    rows += [("output", name, x.dtype, x.shape) for name, x in zip(outputs, results, strict=True)]
    return aligned([(*row, f"[{', '.join(['batch', *map(str, shape)])}]") for *row, shape in rows])


def _metadata(module: Algorithm, entries: list[dict[str, Any]]) -> dict[str, str]:
    """Return as JSON the observation's `entries`, any front, and any columns of the actions."""
    described = {"observations": entries}
    if module.front is not None:
        described["front"] = module.front.returns.tolist()
    if module.table_schema is not None:
        described["actions"] = [
            {"output": ".".join(filter(None, (ACTION, x.leaf))), **x.described()}
            for x in module.table_schema.actions
        ]
    return {key: json.dumps(x) for key, x in described.items()}


def _tidy(graph: Any, names: list[str]) -> None:
    """Name the inputs and the output, whatever the exporter has called the values between them."""
    for node in graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exports.
        for value in (*node.inputs, *node.outputs):
            while value is not None and value.name in names:
                value.name += "_"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name


def _check_exportable(module: Algorithm, path: Path, masks_a_box: bool) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise UsageError(f"{path} is not an ONNX file's name. End it in .onnx.")
    if module.is_baseline:
        raise UsageError(f"A {type(module).__name__} has no greedy policy to export.")
    if masks_a_box:
        raise UsageError(f"Box actions have no mask. Leave {spelled('action_mask')} out.")
    try:
        importlib.import_module("onnxscript")
    except ImportError as error:
        raise UsageError(
            f"Exporting needs the 'export' extra ({error}). Install it: pip install onnx onnxscript"
        ) from error


def _input_names(tree: nested.Tree, path: tuple[Any, ...] = ()) -> list[str]:
    """Return each leaf's keys joined by dots, in the order of `nested.leaves`."""
    if not isinstance(tree, dict | tuple):
        return [".".join(map(str, path)) or OBSERVATION]
    keys = nested.sorted_keys(tree) if isinstance(tree, dict) else range(len(tree))
    return [name for key in keys for name in _input_names(tree[key], (*path, key))]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of packages that it could use and of its own deprecations."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
