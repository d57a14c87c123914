import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from pytest import approx

import lightning_rl as rl
from lightning_rl.cli.main import main
from tests.support import runs


def built(**settings):
    model = rl.HyperAgent(**settings)
    model.build_for(rl.Spaces(spaces.Box(0, 1, (2,)), spaces.Discrete(2)))
    return model


def test_the_loss_by_hand():
    model = built(hidden_sizes=[], index_size=1, indices=2, noise_std=0.5, prior_scale=0)
    # For each of two states: action 0's mean and spread, then action 1's.
    for network, table in [
        (model.q.online, [[0, 0, 2, 3], [1, 4, 2, -1]]),
        (model.q.target.network, [[0, 0, 0, 0], [6, 2, 20, 0]]),
    ]:
        network.head.layers[0].weight.data = torch.tensor(table).float().T
    fields = ([[1.0, 0.0]], [1], [1.0], [[0.0, 1.0]], [0.5], [0.25], [0])
    batch = rl.Batch(*map(torch.tensor, fields), extras={"noise": torch.tensor([[-1.0]])})
    batch.extras |= model.prepare(batch, "default")
    batch.extras["next_index"] = torch.tensor([[[1.0, 1.0]]])
    batch.extras["index"] = torch.tensor([[[1.0, 1.0], [1.0, -1.0]]])
    target = 1 + 0.5 * (6 + 2)  # Under that index the online network prefers action 0.
    errors = [target - 0.5 - (2 + 3), target + 0.5 - (2 - 3)]
    result = model.q_loss(batch)
    assert result.value.item() == approx(0.25 * np.mean(np.square(errors)))
    assert result.errors.tolist() == [target - 2]


def test_the_prior_has_unit_rows_and_the_uncertainty_is_the_deviation_over_the_index():
    model, obs = built(), torch.rand(1, 2)
    weight = model.q.prior.network.head.layers[-1].weight.unflatten(0, (2, 5))
    assert weight[:, 1:].norm(dim=1).numpy() == approx(1)
    assert weight[:, 0].norm().item() == approx(1)
    coefficients = model.q(obs).numpy(force=True)[0]
    q = coefficients[:, :1] + coefficients[:, 1:] @ model._draw(40_000).T
    mean, uncertainty = (x[0].numpy(force=True) for x in model.mean_and_uncertainty(obs))
    assert (mean, uncertainty) == (approx(q.mean(axis=1), abs=0.1), approx(q.std(axis=1), rel=0.02))


@pytest.mark.parametrize(("gamma", "starts", "share"), [(1, False, 0), (1, True, 1), (0.8, 0, 0.2)])
def test_the_index_is_drawn_again_at_a_start_and_with_chance_one_less_gamma(gamma, starts, share):
    model, obs = built(gamma=gamma), np.zeros((4000, 2), np.float32)
    with torch.no_grad():
        model.act(obs, None, [True] * 4000)
        before = model.index
        model.act(obs, None, [starts] * 4000)
    assert (model.index != before).any(axis=1).mean() == approx(share, abs=0.02)


@pytest.mark.slow
def test_it_solves_deep_sea_of_size_14_and_shows_its_way_and_its_values():
    pytest.importorskip("bsuite")
    line = ["--config", "hyper_deep_sea", "--data.env.id", "deep_sea/2", "--run_dir", "sea"]
    assert main(["fit", *line, "--data.total_episodes=450", "--model.index_size=4"]) == 0
    bad = [row["bsuite_total_bad_episodes"] for row in runs.episodes("sea")]
    assert np.mean(bad) < 0.9
    policy = rl.load_policy("sea/last.ckpt")
    assert policy.score([0]).mean_return == approx(0.99)
    assert policy.value(0) == approx(0.99**13 - 0.01, abs=0.15)

    assert main(["play", "--ckpt_path", "sea/last.ckpt", "--video", "sea.gif"]) == 0
    assert Image.open("sea.gif").n_frames == 15
    assert main(["plot", "sea", "--kind", "uncertainty", "--out", "sea.png"]) == 0
    assert Image.open("sea.png").width == 900
