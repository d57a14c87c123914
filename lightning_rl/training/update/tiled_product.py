"""Calls `tiled_product.cpp` from a compiled graph, for products that are too small for oneDNN.

oneDNN takes about 20 µs to set a product up, which is longer than many of them last.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir, lowering

SOURCE = Path(__file__).with_suffix(".cpp")
_NAME = "aoti_torch_tiled_product"  # Inductor takes any other for one of torch's own.
_DECLARATION = f'extern "C" AOTITorchError {_NAME}({", ".join(["AtenTensorHandle"] * 3)});'
# A tile's rows and a vector's floats; and the most numbers of a factor that stay in the cache.
_ROWS, _LANES, _LARGEST_FACTOR = 6, 16, 2**17


def fits(left: Tensor, right: Tensor) -> bool:
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    is_small = inner * max(rows, columns) <= _LARGEST_FACTOR
    return is_small and rows >= _ROWS and columns % _LANES == 0


@torch.library.custom_op("lightning_rl::tiled_product", mutates_args=())
def tiled_product(left: Tensor, right: Tensor) -> Tensor:
    return left @ right


tiled_product.register_fake(lambda left, right: left.new_empty(*left.shape[:-1], right.shape[-1]))


class _Call(ir.ExternKernelOut):
    def codegen(self, wrapper: Any) -> None:
        if not vars(wrapper).get(_NAME):
            vars(wrapper)[_NAME] = True
            wrapper.define_kernel(_NAME, SOURCE.read_text(), gpu=False, cpp_definition=_DECLARATION)
        super().codegen(wrapper)


@lowering.register_lowering(torch.ops.lightning_rl.tiled_product.default)
def _lower(left: Any, right: Any) -> Any:
    sizes = [*left.get_size()[:-1], right.get_size()[-1]]
    layout = ir.FixedLayout(left.get_device(), left.get_dtype(), sizes)
    inputs = [_Call.realize_input(left), _Call.require_contiguous(_Call.realize_input(right))]
    return ir.TensorBox.create(_Call(layout, inputs, cpp_kernel_name=_NAME))
