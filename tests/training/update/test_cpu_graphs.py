import itertools

import pytest
import torch
from torch.testing import assert_close

import lightning_rl as rl
from lightning_rl.training.update import wide_products
from lightning_rl.training.update.compiling import Compiled
from lightning_rl.training.update.cpu_graphs import product
from lightning_rl.training.update.updater import Updater
from tests.support import runs


def matrix(*shape, transposed):
    return torch.randn(*shape[:-2], shape[-1], shape[-2]).mT if transposed else torch.randn(shape)


@pytest.mark.parametrize("members", [(), (2,)])
def test_a_product_is_right_for_every_mix_of_thin_sides_and_layouts(members):
    torch.manual_seed(0)
    for m, k, n, *flips in itertools.product(*[(1, 3, 19)] * 3, *[(False, True)] * 2):
        left = matrix(*members, m, k, transposed=flips[0])
        right = matrix(*members, k, n, transposed=flips[1])
        assert_close(product(left, right), left @ right)


@pytest.mark.slow
@runs.needs_compiler
def test_a_thin_product_can_be_viewed_and_can_have_masked_rows():
    def layers(x, weight, bias):
        chosen = torch.nn.functional.linear(x[x[:, 0] > 0], weight, bias)
        return (x @ weight.mT).view(-1), chosen.sum(0)

    torch.manual_seed(0)
    inputs = (torch.randn(4, 16), torch.randn(12, 16), torch.randn(12))
    assert_close(Compiled(layers, torch.device("cpu"))(*inputs), layers(*inputs))


@runs.needs_compiler
def test_a_graph_calls_blas_only_for_its_wide_products():
    def layers(x, first, second, bias):
        return torch.addmm(bias, torch.tanh(x @ first), second).mT @ x

    torch.manual_seed(0)
    inputs = (torch.randn(21, 3), torch.randn(3, 17), torch.randn(17, 9), torch.randn(9))
    compiled = Compiled(layers, torch.device("cpu"))
    assert_close(compiled(*inputs), layers(*inputs), atol=1e-4, rtol=1e-5)
    with torch.profiler.profile(record_shapes=True) as profile:
        compiled(*inputs)
    # Each call of BLAS first resolves its output, so that tells their shapes.
    shapes = {tuple(x.input_shapes[0]) for x in profile.events() if x.name == "aten::resolve_conj"}
    assert (21, 9) in shapes
    assert not shapes & {(21, 3), (9, 3)}


@runs.traced
@pytest.mark.parametrize("compiled", [False, True])
def test_wide_products_give_the_same_weights_through_the_best_library(compiled, monkeypatch):
    def weights(**settings):
        model = rl.DQN(optimizer="sgd", lr=0.01, hidden_sizes=[256, 256], **settings)
        pace = {"total_steps": 176, "batch_size": 64, "updates_per_round": 1}
        return runs.checkpoint(runs.train(model, "CartPole-v1", **pace))["state_dict"]

    def noted(*arguments):
        precisions.append(torch.backends.mkldnn.matmul.fp32_precision)
        return update(*arguments)

    precisions, update = [], Updater._runner
    monkeypatch.setattr(Updater, "_runner", noted)
    # Any processor can take that path, unless it would round.
    is_taken = wide_products._keeps_every_bit()
    monkeypatch.setattr(wide_products, "prefers_onednn", lambda: is_taken)
    chosen = weights(compile=compiled)
    monkeypatch.setattr(wide_products, "prefers_onednn", lambda: False)
    assert_close(chosen, weights(), atol=1e-6, rtol=1e-4)
    assert precisions == ["bf16" if is_taken else "none"] * 7 + ["none"] * 7


def test_only_wide_products_go_through_onednn(monkeypatch):
    monkeypatch.setattr(wide_products, "prefers_onednn", lambda: True)
    for width, expected in ((64, "none"), (256, "bf16")):
        with wide_products.best_library(torch.nn.Linear(width, width).parameters(), 64)():
            assert torch.backends.mkldnn.matmul.fp32_precision == expected
