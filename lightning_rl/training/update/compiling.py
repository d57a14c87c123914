"""`torch.compile`, set up for graphs that take gradients and step optimizers."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_rl.core import nested
from lightning_rl.core.errors import RunError, UsageError, notices
from lightning_rl.core.nested import Tree
from lightning_rl.system import ram

_DEFAULT_COMPILERS = {"darwin": "clang++", "win32": "cl"}
_CALLS_PER_CHECK = 128
_TESTED_TORCH = ((2, 13), (2, 16))
_ADVICE = (
    "Losses must not branch on tensors or read Python values that change; `prepare` can pass "
    "those as tensors. --model.compile false trains without compiling."
)


class CompileFailure(RunError):
    pass


OnFailure = Callable[[CompileFailure], None] | None


def can_compile() -> bool:
    """Whether there is a compiler, and a torch that compiling has been tested with."""
    return (
        shutil.which(_compiler()) is not None and _TESTED_TORCH[0] <= _torch() <= _TESTED_TORCH[1]
    )


def _compiler() -> str:
    return os.environ.get("CXX", _DEFAULT_COMPILERS.get(sys.platform, "g++"))


def _torch() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))


def require_compiler() -> None:
    """Compiling rests on private parts of torch, so its version matters too."""
    if shutil.which(compiler := _compiler()) is None:
        raise UsageError(
            f"model.compile=true needs a C++ compiler, and '{compiler}' was not found. Install one "
            "(apt install g++) or name it in CXX, or train without: --model.compile false."
        )
    if (version := _torch()) < _TESTED_TORCH[0]:
        raise UsageError(
            f"model.compile=true needs torch {'.'.join(map(str, _TESTED_TORCH[0]))} or later, and "
            f"this is {torch.__version__}. Upgrade it, or set model.compile to false."
        )
    if version > _TESTED_TORCH[1]:
        notices.warning(
            "model.compile has not been tested with torch %s. If it fails, set it to false.",
            torch.__version__,
        )


@dataclass
class _Call:
    """One call of the compiled graph, as Dynamo made it."""

    graph: Callable[..., Sequence[Tensor]]
    inputs: list[Any]
    outputs: Sequence[Tensor]


class Compiled:
    """A function from trees of tensors to a tree of tensors, as one graph for each batch size.

    With `on_failure`, a function that does not compile is reported to that, and run as it is.
    """

    def __init__(
        self, function: Callable[..., Tree], device: torch.device, on_failure: OnFailure = None
    ) -> None:
        self._function, self._on_failure = function, on_failure
        self._device = device
        self._graphs: dict[tuple[int, torch.Size], _Graph] = {}
        self._has_failed = False

    def __call__(self, *arguments: Tree) -> Tree:
        if self._has_failed:
            return self._function(*arguments)
        tensors = nested.leaves(arguments)
        key = (len(tensors), tensors[0].shape)
        if key not in self._graphs:
            self._graphs[key] = _Graph(self._function, self._device)
        try:
            return self._graphs[key](arguments, tensors)
        except CompileFailure as failure:
            if self._on_failure is None:
                raise
            self._has_failed = True
            self._on_failure(failure)
        return self._function(*arguments)


class _Graph:
    """On a small network, Dynamo's checks that a graph still holds cost more than running it.

    So once two calls have shown which of the graph's inputs are the arguments, and that the others
    are weights that stay in place, most calls go straight to the graph. Every so often one goes
    through the checks, and a graph that no longer holds is an error.
    """

    def __init__(self, function: Callable[..., Tree], device: torch.device) -> None:
        self._on_cpu = device.type == "cpu"
        self._checked = torch.compile(  # type: ignore[call-overload]
            function, backend=self._backend, fullgraph=True, dynamic=False, isolate_recompiles=True
        )
        self._calls = 0
        self._latest: _Call | None = None
        self._shortcut: Callable[[list[Tensor]], Tree] | None = None

    def __call__(self, arguments: Sequence[Tree], tensors: list[Tensor]) -> Tree:
        self._calls += 1
        if self._shortcut is not None and self._calls % _CALLS_PER_CHECK:
            return self._shortcut(tensors)
        earlier = self._latest
        with ram.one_collection() if self._calls == 1 else nullcontext():
            result = self._call_checked(arguments)
        if earlier is not None and self._latest is not None:
            if earlier.graph is not self._latest.graph:
                raise RunError(f"model.compile=true, but a compiled function changed. {_ADVICE}")
            self._shortcut = _shortcut(earlier, self._latest, tensors, result)
        return result

    def _call_checked(self, arguments: Sequence[Tree]) -> Tree:
        from torch._dynamo import config, exc  # Slow, and the eager path has no use for it.

        try:
            # `optimize_ddp` would cut the graph to overlap a reduction that DDP does not make.
            with config.patch(trace_autograd_ops=True, optimize_ddp=False):
                return self._checked(*arguments)
        except exc.TorchDynamoException as error:
            cause = "\n".join(str(error).strip().splitlines()[:12])
            raise CompileFailure(
                "model.compile=true, but compiling failed. It needs a working C++ compiler. "
                f"{_ADVICE} The cause:\n{cause}"
            ) from error

    def _backend(self, module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        from lightning_rl.training.update.cpu_graphs import inductor_options

        options = inductor_options() if self._on_cpu else {}
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Inductor's own.
            graph: Any = compile_fx(module, examples, config_patches=options)

        def record(*inputs: Any) -> Sequence[Tensor]:
            self._latest = _Call(graph, list(inputs), graph(*inputs))
            return self._latest.outputs

        return record


def _shortcut(
    earlier: _Call, call: _Call, arguments: list[Tensor], result: Tree
) -> Callable[[list[Tensor]], Tree] | None:
    """Return a way to repeat `call` on new arguments, unless it did more than run its graph."""
    argument_at = {id(argument): i for i, argument in enumerate(arguments)}
    output_at = {id(output): i for i, output in enumerate(call.outputs)}
    inputs = list(call.inputs)
    slots = {i: argument_at[id(x)] for i, x in enumerate(inputs) if id(x) in argument_at}
    stays_in_place = all(x is earlier.inputs[i] for i, x in enumerate(inputs) if i not in slots)
    if not stays_in_place or output_at.keys() != set(map(id, nested.leaves(result))):
        return None
    positions = nested.map_leaves(lambda tensor: output_at[id(tensor)], result)

    def repeat(arguments: list[Tensor]) -> Tree:
        for slot, position in slots.items():
            inputs[slot] = arguments[position]
        return nested.map_leaves(call.graph(*inputs).__getitem__, positions)

    return repeat
