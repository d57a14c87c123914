import numpy as np
from hypothesis import given, strategies as st
from pytest import approx

from lightning_rl.buffers.sampling.sum_tree import SumTree


@st.composite
def histories(draw, priorities):
    capacity = draw(st.integers(1, 40))
    write = st.tuples(st.integers(0, capacity - 1), priorities)
    return capacity, draw(st.lists(st.lists(write, min_size=1, max_size=8), min_size=1, max_size=8))


def twins(capacity, batches):
    """Yield the tree and a plain list after each batch of writes."""
    tree, plain = SumTree(capacity), [0.0] * capacity
    for batch in batches:
        slots, priorities = zip(*batch, strict=True)
        tree.set(np.array(slots), np.array(priorities, float))
        for slot, priority in batch:
            plain[slot] = priority
        yield tree, plain


def weights(tree):
    return tree.weights(np.arange(len(tree.priorities)), np.array([0.5]), of_batch=False).tolist()


@given(histories(st.just(0.0) | st.floats(1e-30, 1e30)))
def test_total_weights_and_count_match_a_plain_list(history):
    for tree, plain in twins(*history):
        filled = [priority for priority in plain if priority]
        assert tree.total == approx(sum(plain), rel=1e-12, abs=0)
        assert tree.count == len(filled)
        assert weights(tree) == approx(
            [x and (min(filled) / x) ** 0.5 for x in plain], abs=0, rel=1e-6
        )
        if filled:
            edges = np.array([0.0, 1e-300, 0.5, np.nextafter(1, 0), 1.0])
            assert all(plain[slot] > 0 for slot in tree.find(edges))


@given(histories(st.integers(0, 9)))
def test_each_slot_owns_as_much_of_the_range_as_its_priority(history):
    for tree, plain in twins(*history):
        if total := int(sum(plain)):
            found = tree.find((np.arange(total) + 0.5) / total)
            assert np.bincount(found, minlength=len(plain)).tolist() == plain


@given(histories(st.floats(0, 1e9)))
def test_the_leaves_alone_bring_back_the_same_tree(history):
    *_, (tree, plain) = twins(*history)
    filled = max((slot + 1 for slot, priority in enumerate(plain) if priority), default=0)
    copy = SumTree(len(plain))
    copy.priorities[:filled] = plain[:filled]
    copy.rebuild(filled)
    shares = np.linspace(0, 1, 50)
    assert (copy.total, weights(copy), copy.count) == (tree.total, weights(tree), tree.count)
    assert copy.find(shares).tolist() == tree.find(shares).tolist()
