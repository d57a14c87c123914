import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gymnasium import spaces
from pytest import approx
from torch.testing import assert_close

import lightning_rl as rl
from lightning_rl.networks.vision.transformer import sample_window
from tests.support.tiny_envs import pixels

SPACE = spaces.Dict(
    action=spaces.MultiBinary([4, 8]), history=pixels(4, 32, 32), frame=pixels(64, 64)
)


def test_the_published_network_has_its_sizes_and_its_transformer_starts_as_the_identity():
    model = rl.BranchingDQN(encoder=rl.ThreeTowers, hidden_sizes=[])
    model.build_for(rl.Spaces(SPACE, spaces.MultiDiscrete([4, 4])))
    (towers,) = model.online.encoder.stages
    assert (towers.join.in_features, towers.join.out_features) == (11_296, 512)
    assert sum(x.numel() for x in model.online.parameters()) == approx(6.8e6, rel=0.01)
    features = torch.randn(2, 64, 32, 32)
    for mode in (True, False):
        assert torch.equal(towers.transformer.train(mode)(features), features)


def test_an_algorithms_own_initialisation_spares_the_transformer():
    model = rl.PPO(encoder={"class_path": rl.ThreeTowers, "init_args": {"width": 0.1}})
    model.build_for(rl.Spaces(SPACE, spaces.Discrete(2)))
    features = torch.randn(2, 6, 32, 32)
    assert torch.equal(model.encoder.stages[0].transformer(features), features)


def test_a_window_is_read_as_torchs_grid_sample_reads_it():
    x, window = torch.randn(3, 2, 7, 9), torch.tensor([[0.5, 0.3, -0.2], [1.4, 0, 0.5], [-1, 0, 0]])
    theta = torch.stack([torch.tensor([[s, 0, dx], [0, s, dy]]) for s, dx, dy in window.tolist()])
    grid = F.affine_grid(theta, x.shape, align_corners=True)
    assert_close(sample_window(x, window), F.grid_sample(x, grid, align_corners=True))


def test_a_window_starts_where_it_is_told_to():
    columns = torch.arange(9.0).expand(1, 1, 9, 9)
    right_half = rl.SpatialTransformer((1, 9, 9), window=[0.5, 0.5, 0]).eval()
    assert right_half(columns)[0, 0, 0].tolist() == [4 + x / 2 for x in range(9)]


@pytest.mark.parametrize("window", [0.5, [0.5, 0], [0, 0, 0], [1, 24, 24], [1, "left", 0]])
def test_a_window_that_is_none_is_refused(window):
    with pytest.raises(rl.UsageError, match="window"):
        rl.ThreeTowers(SPACE, 0.1, window=window)


def test_the_transformer_learns_to_find_a_moved_patch():
    torch.manual_seed(0)
    axis = torch.linspace(-1, 1, 16)

    def patches(places):
        across, down = (torch.exp(-((axis - x[:, None]) / 0.35).square()) for x in places.T)
        return (down[:, :, None] * across[:, None, :])[:, None]

    transformer = rl.SpatialTransformer((1, 16, 16), channels=8, hidden=32)
    optimizer, centred = (
        torch.optim.Adam(transformer.parameters(), 3e-3),
        patches(torch.zeros(32, 2)),
    )
    for _ in range(200):
        optimizer.zero_grad()
        F.mse_loss(transformer(patches(torch.rand(32, 2) - 0.5)), centred).backward()
        optimizer.step()
    places = torch.rand(100, 2) - 0.5
    found = transformer.eval().locator(patches(places))[:, 1:]
    assert np.abs((found - places).numpy(force=True)).mean() < 0.05  # Staying put: 0.25.


@pytest.mark.parametrize("settings", [{}, {"window": [0.5, 0.1, -0.3], "light_stem": True}])
def test_without_its_transformer_the_window_stays_where_it_starts(settings):
    image = spaces.Box(0, 255, (4, 25, 23), np.uint8)
    space = spaces.Dict(action=spaces.Box(0, 1, (4, 8)), history=image, frame=image)
    plain, full = (
        rl.ThreeTowers(space, 0.125, transformer=x, **settings).eval() for x in (False, True)
    )
    missing, _ = full.load_state_dict(plain.state_dict(), strict=False)
    assert {name.split(".")[0] for name in missing} == {"transformer"}
    obs = {key: torch.tensor(x[None]) for key, x in space.sample().items()}
    torch.testing.assert_close(plain(obs), full(obs))
