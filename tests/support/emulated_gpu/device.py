"""A `cuda:0` for a CPU build of torch, with real numbers and a GPU's rules.

Tensors of two devices do not mix, `.numpy()` is refused, and every wait of the host is counted. It
says nothing of speed, Triton or NCCL. `device.cpp` must be loaded before torch is imported.
"""

import copy
import functools
import inspect
import itertools
import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
import torch._dynamo  # Its import asks about CUDA, and must get the true answer.
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten, GPU = torch.ops.aten, torch.device("cuda:0")
COPIES = (aten._to_copy.default, aten.copy_.default)
TAKE_HOST_INDICES = (aten.index.Tensor, aten.index_put_.default)
READ_VALUES = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
FUSED = (aten._fused_adam_.default, aten._fused_adamw_.default)
# Where in the package the host has waited, in order.
waits = []
# The device has one of its own, which `torch.rand` draws from.
generator = torch.Generator()


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory):
        layout = {"strides": memory.stride(), "storage_offset": memory.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, memory.shape, dtype=memory.dtype, device=GPU, **layout
        )
        tensor.memory = memory
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.numpy(force=True).tolist()

    def __repr__(self):
        return f"OnGpu({self.memory})"

    def __reduce_ex__(self, protocol):
        return self.memory.detach().clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = OnGpu(self.memory.clone()).requires_grad_(self.requires_grad)
        vars(twin).update(copy.copy(vars(self)) | {"memory": twin.memory})
        return twin


class Everything(TorchDispatchMode):
    """Also sees the operations that make a tensor from nothing."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Nothing is compiled here, and each operation would pay for the check.

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def dispatch(operation, args, kwargs):
    tensors = []
    inner = unwrapped(args, tensors)
    options = {name: unwrapped(x, tensors) for name, x in kwargs.items()}
    on_host = [x for x in tensors if not isinstance(x, OnGpu)]
    target = getattr(kwargs.get("device"), "type", None)
    if len(on_host) == len(tensors) and target != "cuda":
        return operation(*args, **kwargs)
    if len(on_host) < len(tensors) and (on_host or operation in FUSED):
        check_devices(operation, args, on_host)
    is_async = kwargs.get("non_blocking") or (len(args) > 2 and args[2] is True)
    is_upload = on_host and operation in COPIES and not is_async
    if target == "cpu" or operation in READ_VALUES or is_upload or has_mask(operation, args):
        note_wait()

    if operation is aten.rand.default:
        operation, options = aten.rand.generator, options | {"generator": generator}
    is_cast = torch.is_autocast_enabled("cpu")
    with torch.autocast("cpu", enabled=False) if is_cast else nullcontext():
        result = operation(*inner, **options | ({"device": "cpu"} if target else {}))
    if target == "cpu":
        return result
    is_mutable, is_view = traits(operation)
    result = wrapped(result, {id(getattr(x, "memory", x)): x for x in tensors if is_mutable})
    return return_and_correct_aliasing(operation, args, kwargs, result) if is_view else result


@functools.cache
def traits(operation):
    return (
        operation._schema.is_mutable,
        operation.is_view or torch.Tag.inplace_view in operation.tags,
    )


def unwrapped(value, tensors):
    """Also adds each tensor to `tensors`. Torch's pytrees would cost more than the operation."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return value.memory if isinstance(value, OnGpu) else value
    return [unwrapped(x, tensors) for x in value] if type(value) in (list, tuple) else value


def wrapped(value, changed):
    """`changed` has the operation's own arguments, by the id of their memory."""
    if isinstance(value, torch.Tensor):
        return changed[id(value)] if id(value) in changed else OnGpu(value)
    return (
        type(value)(wrapped(x, changed) for x in value) if type(value) in (list, tuple) else value
    )


def check_devices(operation, args, on_host):
    """A GPU's operation may read a single number from the host, and nothing else."""
    writes_to_host = operation._schema.is_mutable and any(args[0] is x for x in on_host)
    is_mixed = writes_to_host or any(x.ndim or operation in FUSED for x in on_host)
    if is_mixed and operation not in (*COPIES, *TAKE_HOST_INDICES):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
    for row in zip(*args[:4], strict=True) if operation in FUSED else ():
        if len({x.stride() for x in row}) > 1:
            raise RuntimeError("A fused step needs one layout for a weight and its state")


def has_mask(operation, args):
    """The host must learn how many rows a mask picks."""
    indices = args[1] if operation is aten.index.Tensor else ()
    return any(x is not None and x.dtype == torch.bool for x in indices)


def note_wait():
    frames = traceback.walk_stack(inspect.currentframe())
    ours = (
        f"{x.f_code.co_name}:{n}" for x, n in frames if "/lightning_rl/" in x.f_code.co_filename
    )
    waits.append(" < ".join(itertools.islice(ours, 3)))


@contextmanager
def emulated():
    make_tensor = torch.tensor
    answers = {
        **dict.fromkeys(["is_available", "is_initialized", "is_bf16_supported"], True),
        **dict.fromkeys(["_lazy_init", "set_device", "empty_cache", "synchronize"]),
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (7, 0),
        "is_current_stream_capturing": False,
    }
    stand_ins = {f"torch.cuda.{name}": answering(x) for name, x in answers.items()} | {
        "torch.cuda.manual_seed_all": generator.manual_seed,
        "torch.cuda.get_rng_state": lambda device=0: generator.get_state(),
        "torch.cuda.get_rng_state_all": lambda: [generator.get_state()],
        "torch.cuda.set_rng_state": lambda state, device=0: generator.set_state(state),
        "torch.cuda.set_rng_state_all": lambda states: generator.set_state(states[0]),
        # These build their result in C++, past the dispatcher.
        "torch.tensor": lambda *x, device=None, **y: make_tensor(*x, **y).to(device),
        "torch.Tensor.new_tensor": lambda like, x: make_tensor(x, dtype=like.dtype).to(like.device),
        # For a GPU these call fused kernels, which a CPU build lacks.
        "torch._VF.gru_cell": gru_cell,
        "torch._VF.lstm_cell": lstm_cell,
        "torch.Tensor.pin_memory": lambda tensor: tensor.clone(),
    }
    # A weight must stay the same object when it moves, as it does on a real device.
    torch.__future__.set_swap_module_params_on_conversion(True)
    with ExitStack() as stack, torch.autograd.set_multithreading_enabled(False), Everything():
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        yield


def gru_cell(x, state, w_ih, w_hh, b_ih, b_hh):
    new, old = linear(x, w_ih, b_ih).chunk(3, 1), linear(state, w_hh, b_hh).chunk(3, 1)
    reset, keep = ((new[k] + old[k]).sigmoid() for k in (0, 1))
    return keep * state + (1 - keep) * (new[2] + reset * old[2]).tanh()


def lstm_cell(x, state, w_ih, w_hh, b_ih, b_hh):
    write, keep, new, show = (linear(x, w_ih, b_ih) + linear(state[0], w_hh, b_hh)).chunk(4, 1)
    cell = keep.sigmoid() * state[1] + write.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def answering(value):
    return lambda *args, **kwargs: value
