import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acmelite import replay
from acmelite.errors import ConfigError
from acmelite.replay import sum_tree
from acmelite.replay.rate_limiters import MinSize, Queue, Stack
from acmelite.replay.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform

SELECTORS = [Fifo(), Lifo(), MaxHeap(), MinHeap(), Uniform(), Prioritized(0.7)]


def filled(sampler, priorities, remover=None, size=100, uses=0):
    table = replay.Table("t", sampler, remover or Fifo(), size, MinSize(1), uses)
    return table, [table.insert(item, priority) for item, priority in enumerate(priorities)]


def frequencies(table, count=20_000):
    counts = collections.Counter(sample.data for sample in table.sample(count))
    return np.array([counts[item] for item in range(table.inserts)]) / count


@pytest.mark.parametrize(
    ("sampler", "order"),
    [(Fifo(), [0, 1, 2]), (Lifo(), [2, 1, 0]), (MaxHeap(), [1, 0, 2]), (MinHeap(), [2, 0, 1])],
)
def test_ordered_selectors_sample_and_evict_in_their_order(sampler, order):
    table, _ = filled(sampler, [2, 3, 1], uses=1)
    assert [sample.data for sample in table.sample(3)] == order
    assert len(table) == 0
    table, _ = filled(Fifo(), [2, 3, 1], remover=sampler, size=2, uses=1)
    assert {sample.data for sample in table.sample(2)} == set(order[1:])


@pytest.mark.parametrize(
    ("sampler", "priorities", "weights"),
    [
        (Uniform(), [1, 9, 0], [1, 1, 1]),
        (Prioritized(0.5), [1, 9, 0, 16], [1, 3, 0, 4]),
        (Prioritized(0), [1, 9, 0], [1, 1, 0]),
        (Prioritized(1), [0, 0], [1, 1]),
    ],
)
def test_random_selectors_draw_with_the_probability_that_they_report(sampler, priorities, weights):
    table, _ = filled(sampler, priorities)
    expected = np.array(weights) / sum(weights)
    np.testing.assert_allclose(frequencies(table), expected, atol=0.01)
    assert all(s.probability == pytest.approx(expected[s.data]) for s in table.sample(50))


def test_an_item_goes_after_max_times_sampled():
    table, _ = filled(Fifo(), [1, 1], uses=2)
    assert not table.can_sample(5)
    assert [(s.data, s.times_sampled) for s in table.sample(4)] == [(0, 1), (0, 2), (1, 1), (1, 2)]


@pytest.mark.parametrize("bad", [float("nan"), -1, float("inf")])
def test_a_bad_priority_is_refused_and_changes_nothing(bad):
    table, keys = filled(Prioritized(1), [1, 3])
    before = repr(table.save())
    with pytest.raises(ConfigError, match="finite and not negative"):
        table.update_priorities({keys[0]: 5, keys[1]: bad})
    with pytest.raises(ConfigError):
        table.insert("item", bad)
    assert repr(table.save()) == before


def test_an_update_to_an_evicted_key_spares_the_item_in_its_place():
    table, keys = filled(Prioritized(1), [1] * 6, size=2)
    table.update_priorities(dict.fromkeys(keys[:4], 1000) | {keys[5]: 3})
    np.testing.assert_allclose(frequencies(table), [0, 0, 0, 0, 0.25, 0.75], atol=0.01)


@pytest.mark.parametrize(("limiter", "selector", "first"), [(Queue, Fifo, 0), (Stack, Lifo, 1)])
def test_a_table_raises_where_it_would_block_on_itself(limiter, selector, first):
    table = replay.Table("t", selector(), selector(), 2, limiter(2), 1)
    with pytest.raises(replay.BlockedError, match="Insert first"):
        table.sample()
    table.insert(0)
    table.insert(1)
    with pytest.raises(replay.BlockedError, match="Sample first"):
        table.insert(2)
    assert table.sample()[0].data == first and table.can_insert()


@given(
    st.sampled_from(SELECTORS),
    st.sampled_from(SELECTORS),
    st.integers(0, 3),
    st.lists(st.integers(0, 3), min_size=5, max_size=60),
)
def test_a_restored_table_draws_what_the_saved_one_would(sampler, remover, uses, priorities):
    def exercise(table):
        drawn = []
        for priority in priorities:
            table.insert(table.inserts, priority)
            table.insert(table.inserts, 1)
            drawn += table.sample()
            table.update_priorities({drawn[-1].key: priority})
        return drawn

    table, twin = (replay.Table("t", sampler, remover, 7, MinSize(1), uses) for _ in range(2))
    exercise(table)
    twin.restore(*table.save())
    assert exercise(twin) == exercise(table)


@given(st.dictionaries(st.integers(0, 40_000), st.integers(0, 1000), min_size=1, max_size=40))
def test_the_sum_tree_inverts_the_cumulative_sum(weights):
    tree, dense = sum_tree.SumTree(), np.zeros(40_002)
    for slot, weight in [*weights.items(), (40_001, 1)]:
        tree.set(slot, weight)
        dense[slot] = weight
    quantiles = (np.arange(0, dense.sum(), 37) + 0.5) / dense.sum()
    expected = np.searchsorted(dense.cumsum(), quantiles * dense.sum())
    np.testing.assert_array_equal(tree.draw(quantiles)[0], expected)


def test_an_update_and_a_draw_touch_a_logarithmic_number_of_sums():
    class Counted(np.ndarray):
        touched = 0

        def cumsum(self, *arguments, **options):
            Counted.touched += self.size
            return np.asarray(self).cumsum(*arguments, **options)

    tree = sum_tree.SumTree()
    tree.set(2**20, 1.0)
    tree.total()
    tree._levels = [level.view(Counted) for level in tree._levels]
    tree.set(12345, 2.0)
    assert tree.draw(np.array([0.1]))[0] == [12345]
    assert 0 < Counted.touched < 20 * np.log2(2**20)
