import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from torch.testing import assert_close

from lightning_rl.networks.encoders import Encoder
from lightning_rl.networks.mlp import MLP
from lightning_rl.networks.q_network import QNetwork
from lightning_rl.networks.scaling.normalizer import RunningMoments
from lightning_rl.networks.target import Target, predict
from lightning_rl.networks.vision.images import ImageShape, as_images, image_shape
from tests.support.algorithms import NoisyEncoder
from tests.support.tiny_envs import pixels

VECTOR = spaces.Box(-1, 1, (3,))


@pytest.mark.parametrize("hidden_sizes", [[], [5], [7, 33, 4]])
def test_the_loop_on_arrays_follows_the_weights_through_changes_and_copies(hidden_sizes):
    mlp, x = MLP(3, hidden_sizes, 2), torch.randn(4, 3)
    for _ in range(2):
        for _ in range(2):
            assert_close(torch.from_numpy(mlp.forward_arrays(x.numpy())), mlp(x).detach())
            mlp.load_state_dict(MLP(3, hidden_sizes, 2).state_dict())
        mlp = copy.deepcopy(mlp)


def test_the_loops_tanh_is_torchs():
    mlp, x = MLP(1, [1], 1, torch.tanh), torch.linspace(-30, 30, 60_001)[:, None]
    mlp.load_state_dict({k: torch.full_like(w, "weight" in k) for k, w in mlp.state_dict().items()})
    assert_close(torch.from_numpy(mlp.forward_arrays(x.numpy())), x.tanh(), atol=1.2e-7, rtol=0)


def test_the_last_layer_keeps_its_digits_under_autocast():
    mlp = MLP(1, [1], 1)
    mlp.layers[1].load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.tensor([300.9])})
    with torch.autocast("cpu", torch.bfloat16):
        assert mlp(torch.ones(1, 1)).item() == approx(300.9)


def test_dueling_centres_each_states_own_advantages():
    network = QNetwork(Encoder(VECTOR), [], 2, dueling=True)
    network.head.layers[0].load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    obs = torch.tensor([[10.0, 1.0, 3.0], [0.0, 8.0, 0.0]])  # The value, then two advantages.
    assert network(obs).tolist() == [[9, 11], [4, -4]]
    assert network.preferences(obs.numpy()).argmax(1).tolist() == [1, 0]


def test_a_soft_update_moves_the_target_by_tau():
    source = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(source.weight, 2)
    target = Target(source).train()
    torch.nn.init.constant_(source.weight, 10)
    target.follow(source, 0.25)
    assert (target.network.weight.item(), target.network.training) == (4, False)


def test_predicting_leaves_batch_statistics_and_dropout_out():
    network, x = NoisyEncoder(VECTOR, dropout=0.5), torch.randn(8, 3)
    before = copy.deepcopy(network)
    assert_close(predict(network, x), before.eval()(x))
    assert_close(network.state_dict(), before.state_dict())
    assert all(layer.training for layer in network.modules())


@pytest.mark.parametrize(
    ("shape", "order", "expected"),
    [
        ((4, 84, 84), "auto", ImageShape(4, 84, 84, False)),
        ((210, 160, 3), "auto", ImageShape(3, 210, 160, True)),
        ((10, 10, 12), "auto", ImageShape(12, 10, 10, True)),
        ((12, 10, 10), "auto", ImageShape(12, 10, 10, False)),
        ((4, 60, 80, 3), "auto", ImageShape(12, 60, 80, True)),
        ((84, 84), "auto", ImageShape(1, 84, 84, False)),
        ((10, 10, 10), "first", ImageShape(10, 10, 10, False)),
        ((10, 10, 10), "none", None),
        ((2, 3, 4), "auto", None),
    ],
)
def test_the_channel_order(shape, order, expected):
    assert image_shape("observation", pixels(*shape), order) == expected


def test_one_image_gives_the_same_features_in_either_order():
    image = torch.randint(256, (2, 40, 48, 3), dtype=torch.uint8)
    last, first = Encoder(pixels(40, 48, 3)), Encoder(pixels(3, 40, 48))
    first.load_state_dict(last.state_dict())
    assert_close(last(image), first(image.permute(0, 3, 1, 2)))


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("channels", [1, 2, 4, 9])
def test_bytes_become_exactly_their_scaled_floats_with_the_channels_innermost(rows, channels):
    frames = torch.randint(256, (rows, 2, channels, 7, 9), dtype=torch.uint8)[:, 1]
    images = as_images(frames, ImageShape(channels, 7, 9, False), 1 / 255)
    assert torch.equal(images, frames.float() * (1 / 255))
    assert images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_a_traced_encoder_reads_the_image_that_it_is_given():
    traced_on, image = torch.randint(256, (2, 1, 4, 40, 48), dtype=torch.uint8)
    encoder = Encoder(pixels(4, 40, 48))
    assert_close(torch.jit.trace(encoder, traced_on)(image), encoder(image))


def test_discrete_values_are_one_hot_from_their_start_and_keys_are_sorted():
    space = spaces.Dict(
        [("z", spaces.Discrete(2, start=-1)), ("a", spaces.MultiDiscrete([2, 3], start=[5, 0]))]
    )
    features = Encoder(space)({"z": torch.tensor([-1]), "a": torch.tensor([[6, 2]])})
    assert features.tolist() == [[0, 1, 0, 0, 1, 1, 0]]


def test_running_moments_equal_those_of_all_the_data():
    data, moments = np.random.default_rng(0).normal(1e6, 3, (100, 2)), RunningMoments((2,))
    for part in np.split(data, [1, 40]):
        moments.update(part, lambda total: total)
    assert (moments.mean.numpy(), moments.variance.numpy()) == (
        approx(data.mean(0)),
        approx(data.var(0)),
    )
