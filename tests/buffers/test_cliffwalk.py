"""Blind Cliffwalk (Schaul et al., 2016, section 3.1): one reward hidden among 2^n failures."""

import itertools
import statistics

import numpy as np
import pytest

import lightning_rl as rl

STATES = 10
GAMMA = 1 - 1 / STATES


def all_transitions():
    for actions in itertools.product((0, 1), repeat=STATES):
        for state, action in enumerate(actions):
            right = action == state % 2
            at_end = state == STATES - 1
            yield state, action, float(right and at_end), (state + 1) % STATES, at_end or not right
            if not right:
                break


def updates_to_learn(seed, **settings):
    rng = np.random.default_rng(seed)
    columns = [np.array(column) for column in zip(*all_transitions(), strict=True)]
    order = rng.permutation(len(columns[0]))
    buffer = rl.PrioritizedReplayBuffer(len(order), gamma=GAMMA, seed=seed, **settings)
    buffer.add(*(column[order] for column in columns), truncated=np.zeros(len(order), bool))
    true = np.zeros((STATES, 2))
    true[range(STATES), np.arange(STATES) % 2] = GAMMA ** np.arange(STATES)[::-1]
    q = rng.normal(0, 0.1, true.shape)
    for update in itertools.count(1):
        batch = buffer.sample(1)
        error = batch.reward + batch.discount * q[batch.next_obs].max() - q[batch.obs, batch.action]
        q[batch.obs, batch.action] += error / 4
        buffer.update_priorities(batch.index, error)
        if np.square(q - true).mean() < 1e-3:
            return update
    return None


def median_updates(**settings):
    return statistics.median(updates_to_learn(seed, **settings) for seed in range(5))


@pytest.mark.slow
def test_priorities_need_a_third_of_uniform_replays_updates():
    uniform = median_updates(alpha=0)
    proportional = median_updates(alpha=0.6)
    rank = median_updates(alpha=0.7, prioritization="rank")
    print(f"uniform {uniform}, proportional {proportional}, rank {rank}")
    assert max(proportional, rank) <= uniform / 3
