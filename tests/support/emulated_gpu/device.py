"""A `cuda:0` for a CPU build of torch, with real numbers and a GPU's rules.

Tensors of two devices do not mix, `.numpy()` is refused, and every wait of the host is counted. It
says nothing of speed, Triton or NCCL. `device.cpp` must be loaded before torch is imported.
"""

import copy
import traceback
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch._dynamo  # Its import asks about CUDA, and must get the true answer.
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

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

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def dispatch(operation, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    on_host = [x for x in tensors if not isinstance(x, OnGpu)]
    target = getattr(kwargs.get("device"), "type", None)
    if len(on_host) == len(tensors) and target != "cuda":
        return operation(*args, **kwargs)
    if len(on_host) < len(tensors):
        check_devices(operation, args, on_host)
    is_async = kwargs.get("non_blocking") or (len(args) > 2 and args[2] is True)
    is_upload = operation in COPIES and on_host and not is_async
    if target == "cpu" or operation in READ_VALUES or is_upload or has_mask(operation, args):
        note_wait()

    inner, options = tree_map_only(OnGpu, lambda x: x.memory, (args, kwargs))
    if operation is aten.rand.default:
        operation, options = aten.rand.generator, options | {"generator": generator}
    with torch.autocast("cpu", enabled=False):
        result = operation(*inner, **options | ({"device": "cpu"} if target else {}))
    if target == "cpu":
        return result
    changed = {id(getattr(x, "memory", x)): x for x in tensors if operation._schema.is_mutable}
    result = tree_map_only(
        torch.Tensor, lambda x: changed[id(x)] if id(x) in changed else OnGpu(x), result
    )
    if operation.is_view or torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, args, kwargs, result)
    return result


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
    ours = [x for x in traceback.extract_stack() if "/lightning_rl/" in x.filename]
    waits.append(" < ".join(f"{x.name}:{x.lineno}" for x in ours[:-4:-1]))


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
