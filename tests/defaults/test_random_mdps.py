"""On small random MDPs in odd units, each general config nears what value iteration finds."""

import numpy as np
import pytest

from benchmarks.mdps import random_mdp, table
from benchmarks.pitfalls import STEPS
from benchmarks.regret import CONFIGS, regret_of


def test_regret_runs_from_the_best_policy_to_a_random_one():
    # Waiting for 10 is worth 5 at this discount, and a random policy gets (1 + 0.5 * 5) / 2.
    mdp = table([(1, None), (0, 1)], [(0, None), (0, None, 100, 0.1)])
    regrets = [mdp.regret(np.eye(2)[choices], gamma=0.5) for choices in ([1, 1], [0, 0])]
    assert regrets == pytest.approx([0, (5 - 1) / (5 - 1.75)])


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "config"), list(enumerate(CONFIGS, start=1000)))
def test_its_regret_is_a_small_share_of_random_plays(seed, config):
    """The budgets are a quarter to a half of the benchmark's."""
    # TD3 has the whole: its MDP's noise is six times the gaps, so sooner rounding would decide.
    most = 0.2 if config == "td3" else 0.1
    assert regret_of(config, random_mdp(seed), seed, STEPS | {"td3": 6000}) < most
