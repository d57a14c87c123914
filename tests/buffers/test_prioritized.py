import io
import zipfile

import numpy as np
import pytest
import torch
from pytest import approx

import lightning_rl as rl


def add(buffer, ids, *, terminated=False, **kwargs):
    """Add one unrelated transition for each id, which is its observation."""
    ids = np.asarray(ids, np.float32)
    flags = np.zeros(len(ids), bool)
    obs = ids[:, None]
    buffer.add(obs, ids.astype(int), ids, obs + 0.5, flags | terminated, flags, **kwargs)


def holding(errors, capacity=None, **settings):
    buffer = rl.PrioritizedReplayBuffer(capacity or len(errors), seed=0, **settings)
    add(buffer, range(len(errors)))
    buffer.update_priorities(np.arange(len(errors)), errors)
    return buffer


def frequencies(buffer, draws=200_000, **kwargs):
    batch = buffer.sample_many(draws // len(buffer), len(buffer), **kwargs)
    return np.bincount(batch.action, minlength=len(buffer)) / len(batch.action)


@pytest.mark.parametrize("stratified", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.6, 1])
def test_frequencies_follow_the_errors_to_the_power_alpha(alpha, stratified):
    errors = np.array([0.1, -2, 5, 1, -0.5, 10, 3])
    expected = np.abs(errors) ** alpha
    buffer = holding(errors, alpha=alpha, stratified=stratified)
    assert frequencies(buffer) == approx(expected / expected.sum(), abs=0.004)
    assert buffer.total_priority() == approx(expected.sum())


def test_rank_based_frequencies_follow_the_rank_alone():
    buffer = holding([0.1, -2, 500, 1, 3], alpha=0.7, prioritization="rank")
    expected = np.array([5, 3, 1, 4, 2]) ** -0.7
    assert frequencies(buffer) == approx(expected / expected.sum(), abs=0.004)


def test_a_new_transition_ranks_first():
    buffer = holding([1, 2, 3], capacity=4, alpha=1, prioritization="rank")
    add(buffer, [3])
    assert frequencies(buffer) == approx(np.array([1 / 4, 1 / 3, 1 / 2, 1]) * 12 / 25, abs=0.004)


@pytest.mark.parametrize("capacity", [1, 500, 4096])
@pytest.mark.parametrize("share", [0.3, 1])
def test_only_filled_slots_are_drawn_and_in_proportion(capacity, share):
    errors = np.random.default_rng(0).uniform(0.1, 5, max(1, int(capacity * share)))
    found = frequencies(holding(errors, capacity), 300 * len(errors))
    expected = errors**0.6 / (errors**0.6).sum()
    assert len(found) == len(errors)
    assert (np.abs(found - expected) < 5 * np.sqrt(expected / (300 * len(errors)))).all()


def test_a_new_transition_gets_the_largest_priority_seen():
    buffer = rl.PrioritizedReplayBuffer(4, alpha=1, initial_priority=2)
    add(buffer, [0, 1])
    assert buffer.total_priority() == 4
    buffer.update_priorities([0], [9.0])
    buffer.update_priorities([0], [1.0])
    add(buffer, [2])
    assert buffer.total_priority() == approx(1 + 2 + 9)


def test_weights_are_relative_to_the_smallest_priority_stored_now():
    buffer = holding([0, 4, 16], alpha=1, beta=0.5)
    buffer.update_priorities([0], [1.0])  # The zero error must leave no trace.
    assert buffer.get([0, 1, 2]).weight == approx([1, 1 / 2, 1 / 4])
    by_batch = holding([1, 4, 16], alpha=1, beta=0.5, normalize_weights="batch")
    assert by_batch.get([1, 2]).weight == approx([1, 1 / 2])


def test_beta_rises_by_one_step_a_minibatch():
    buffer = holding([1, 1, 1, 1000], alpha=1, beta=0.4, beta_steps=3, normalize_weights="buffer")
    weights = [
        *buffer.sample_many(2, 4).weight.reshape(2, 4),
        *(buffer.sample(4).weight for _ in "abc"),
    ]
    assert [w.min() for w in weights] == approx([1e3**-beta for beta in (0.4, 0.6, 0.8, 1, 1)])


def test_errors_can_be_clipped():
    assert holding([0.5, -7], alpha=1, clip_errors=True).total_priority() == approx(1.5)


def test_zero_and_huge_errors_leave_finite_weights_and_no_empty_draw():
    buffer = holding(np.zeros(5), capacity=8)
    assert buffer.sample(5).weight.tolist() == [1] * 5
    for huge in (1e30, 1.7e308):
        buffer.update_priorities([2, 3], [huge, huge])
        batch = buffer.sample_many(100, 5)
        assert np.isfinite(batch.weight).all()
        assert set(batch.action) == {2, 3}


def test_each_minibatch_of_a_round_spans_the_whole_buffer():
    minibatches = holding(np.ones(1024)).sample_many(8, 32).index.reshape(8, 32)
    assert (minibatches // 32 == np.arange(32)).all()


def test_unrelated_transitions_keep_their_own_successors():
    buffer = rl.PrioritizedReplayBuffer(10, n_step=3, gamma=0.9)
    for i in range(6):
        add(buffer, [i])
    batch = buffer.get(np.arange(5))
    assert batch.next_obs.ravel().tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert (batch.reward.tolist(), batch.discount) == ([0, 1, 2, 3, 4], approx([0.9] * 5))


def test_an_observation_without_parts_is_stored():
    buffer = rl.PrioritizedReplayBuffer(4)
    ended = np.ones(2, bool)
    buffer.add({}, np.arange(2), np.array([3.0, 4.0]), {}, ended, ~ended)
    assert [buffer[row].reward for row in range(len(buffer))] == [3, 4]


def test_a_chain_stores_each_observation_once():
    buffer, no = rl.PrioritizedReplayBuffer(100), np.zeros(1, bool)
    for i in range(250):
        buffer.add(
            np.full((1, 50), i, np.uint8), [0], [0.0], np.full((1, 50), i + 1, np.uint8), no, no
        )
    arrays = buffer.state_dict()["arrays"]
    assert arrays["states"].numel() + arrays["tails"].numel() <= (100 + 2) * 50


def test_the_ring_overwrites_the_oldest_and_skips_their_late_errors():
    buffer = holding([1, 1, 1], alpha=1)
    add(buffer, [3, 4])
    assert (len(buffer), [buffer[i].action for i in (0, 1, -1)]) == (3, [2, 3, 4])
    buffer.update_priorities(torch.tensor([0, 2]), torch.tensor([100.0, 5.0], requires_grad=True))
    assert buffer.total_priority() == approx(5 + 1 + 1)
    with pytest.raises(IndexError):
        buffer[3]
    with pytest.raises(rl.UsageError, match="0 has been overwritten"):
        buffer.get([0])


def test_samplers_have_their_own_priorities_and_their_own_transitions():
    buffer = rl.PrioritizedReplayBuffer(4, alpha=1, seed=0)
    buffer.add_sampler("odd", prioritization="rank", where="is_odd")
    add(buffer, range(4), extras={"is_odd": np.array([False, True, False, True])})
    buffer.update_priorities([0, 1, 3], [50.0, 1.0, 9.0], "odd")
    drawn = buffer.sample_many(30_000, 2, "odd").action
    assert np.bincount(drawn) / len(drawn) == approx([0, 1 / 3, 0, 2 / 3], abs=0.01)
    assert frequencies(buffer) == approx([0.25] * 4)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda _: rl.PrioritizedReplayBuffer(0), "capacity=0"),
        (lambda _: rl.PrioritizedReplayBuffer(None), "capacity=None"),
        (lambda _: rl.PrioritizedReplayBuffer(1.5), "capacity=1.5"),
        (lambda _: rl.PrioritizedReplayBuffer(4).sample(1), "empty"),
        (
            lambda _: add(rl.PrioritizedReplayBuffer(10**13), [0]),
            r"needs [\d,.]+ GB.* has [\d,.]+ GB",
        ),
        (lambda b: b.sample(4), "Cannot sample 4"),
        (lambda b: b.sample(1, "defualt"), "Did you mean 'default'"),
        (lambda b: b.get([]), "non-empty"),
        (lambda b: b.get([3]), "from 0 to 2"),
        (lambda b: b.update_priorities([0, 1], [1.0]), r"shape \[1\], expected \[2\]"),
        (lambda b: b.update_priorities([0, 1], [[1.0], [1.0]]), r"shape \[2, 1\]"),
        (lambda b: b.update_priorities([0, 1], [1.0, np.nan]), "finite"),
        (lambda b: b.update_priorities([0, 1], [-np.inf, 1.0]), "finite"),
        (lambda b: b.add([[0.0]], [0], [np.nan], [[0.0]], [0], [0]), "reward must be finite"),
        (lambda b: b.add([[0.0, 0.0]], [0], [0], [[0.0]], [0], [0]), r"obs is .*\[1, 2\]"),
        (lambda b: b.add([[0.0]], [0.5], [0], [[0.0]], [0], [0]), "action is float64"),
        (lambda b: b.add([0.0], 0, 0.0, [0.0], False, False), "first axis is over environments"),
        (lambda b: add(b, [0], extras={"new": [1]}), "same parts"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(action, message):
    buffer = holding([1, 2, 3], capacity=5, alpha=1)
    with pytest.raises(rl.UsageError, match=message):
        action(buffer)
    assert (len(buffer), buffer.total_priority()) == (3, approx(6))


def exercise(buffer, start, stop):
    drawn = []
    for i in range(start, stop):
        obs, ends = np.array([[i], [-i]]), np.array([i % 7 == 0, False])
        buffer.add(obs, [0, 1], [1.0, i], obs + np.array([[1], [-1]]), ends, np.zeros(2, bool))
        if buffer.can_sample(4):
            batch = buffer.sample(4)
            buffer.update_priorities(batch.index, batch.reward)
            drawn.append(batch.map(np.ndarray.tolist))
    return drawn


@pytest.mark.parametrize("prioritization", ["proportional", "rank"])
@pytest.mark.parametrize("route", ["state_dict", "file"])
@pytest.mark.parametrize("steps", [0, 9, 60])
def test_a_restored_buffer_goes_on_alike(prioritization, route, steps):
    original, restored = (
        rl.PrioritizedReplayBuffer(91, n_step=3, beta_steps=80, prioritization=prioritization)
        for _ in "ab"
    )
    exercise(original, 0, steps)
    file = io.BytesIO()
    if route == "file":
        original.save(file)
        restored.load(file)
    else:
        torch.save(original.state_dict(), file)
        restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert exercise(restored, steps, 100) == exercise(original, steps, 100)


def test_a_file_holds_only_the_filled_part_and_shows_damage():
    buffer, file = holding(np.ones(1000), capacity=10**6), io.BytesIO()
    buffer.save(file)
    assert len(file.getvalue()) < 100_000
    file.getbuffer()[5000] ^= 1
    with pytest.raises(zipfile.BadZipFile):
        rl.PrioritizedReplayBuffer(10**6).load(file)


@pytest.mark.parametrize(("alpha", "updates", "said"), [(0.6, False, 1), (0.6, True, 0), (0, 0, 0)])
def test_long_sampling_with_no_priority_update_is_said_once(alpha, updates, said, caplog):
    buffer, zeros = rl.PrioritizedReplayBuffer(8, alpha), np.zeros(8)
    buffer.add(zeros, zeros, zeros, zeros, zeros + 1, zeros)
    for _ in range(30):
        batch = buffer.sample_many(100, 2)
        if updates:
            buffer.update_priorities(batch.index, batch.reward)
    assert caplog.text.count("no priority update") == said
