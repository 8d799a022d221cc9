import collections
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acmelite import replay
from acmelite.errors import ConfigError
from acmelite.replay import columns
from acmelite.replay.rate_limiters import MinSize, Queue, SampleToInsertRatio, Stack
from acmelite.replay.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform
from acmelite.replay.slot_trees import SumTree
from acmelite.replay.slots import NO_KEY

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


@given(
    st.dictionaries(st.integers(0, 40_000), st.integers(0, 1000), min_size=1, max_size=40),
    st.sampled_from([1, 40_000, 10**7]),
)
def test_the_sum_tree_inverts_the_cumulative_sum(weights, slots):
    tree, dense = SumTree(slots), np.zeros(40_002)
    for slot, weight in [*weights.items(), (40_001, 1)]:
        tree.set(np.array([slot]), weight)
        dense[slot] = weight
        assert tree.total() == dense.sum()
    quantiles = (np.arange(0, dense.sum(), 37) + 0.5) / dense.sum()
    expected = np.searchsorted(dense.cumsum(), quantiles * dense.sum())
    np.testing.assert_array_equal(tree.draw(quantiles)[0], expected)


def test_the_sum_trees_rounding_follows_from_its_weights_alone():
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 8, 3000) * (random.random(3000) < 0.7)
    at_once, piecemeal = SumTree(10**7), SumTree(10**7)
    at_once.set(np.arange(3000), weights)
    for slots in np.split(random.permutation(3000), [*range(1, 200), 900, 2999]):
        piecemeal.set(slots, weights[slots])
        piecemeal.total()
    quantiles = np.array([0, *random.random(1000), np.nextafter(1, 0)])
    np.testing.assert_equal(piecemeal.draw(quantiles), at_once.draw(quantiles))
    assert weights[at_once.draw(quantiles)[0]].all()


def test_an_update_recomputes_a_logarithmic_number_of_sums():
    class Counted(SumTree):
        touched = 0

        def _parents(self, children):
            self.touched += children.size
            return super()._parents(children)

    tree = Counted(2**20)
    tree.set(np.array([2**20 - 1]), 1.0)
    tree.total()
    tree.touched = 0
    tree.set(np.array([12345]), 2.0)
    assert tree.draw(np.array([0.1]))[0] == [12345]
    assert 0 < tree.touched < 20 * np.log2(2**20)


ORDERED = st.sampled_from(SELECTORS[:4])


@given(ORDERED, ORDERED, st.integers(0, 3), st.integers(0, 2**32))
def test_many_items_in_one_call_do_what_they_do_one_by_one(sampler, remover, uses, seed):
    random = np.random.default_rng(seed)
    many, single = (replay.Table("t", sampler, remover, 7, MinSize(1), uses) for _ in range(2))
    for _ in range(6):
        priorities = random.integers(4, size=random.integers(1, 20))
        many.insert_many(many.inserts + np.arange(len(priorities)), priorities)
        for priority in priorities:
            single.insert(single.inserts, priority)
        count = int(random.integers(1, len(many) + 1))
        expected = [single.sample()[0] for _ in range(count)]
        drawn = many.sample(count)
        assert [sample[1:] for sample in drawn] == [sample[1:] for sample in expected]
        many.update_priorities({drawn[-1].key: 2})
        single.update_priorities({expected[-1].key: 2})


@pytest.mark.parametrize(
    ("sampler", "weights"), [(Uniform(), [1, 1, 1]), (Prioritized(1), [1, 2, 5])]
)
def test_a_batch_that_uses_items_up_has_the_odds_of_one_draw_after_another(sampler, weights):
    counts, turns = collections.Counter(), 1500
    table = replay.Table("t", sampler, Fifo(), 3, MinSize(1), max_times_sampled=1)
    for _ in range(turns):
        table.insert_many(np.arange(3), [1, 2, 5])  # It pushes out the one that is left.
        drawn = table.sample_many(2)
        first, second = drawn.data.tolist()
        odds = weights[first] / sum(weights), weights[second] / (sum(weights) - weights[first])
        assert drawn.probabilities == pytest.approx(odds) and drawn.table_sizes.tolist() == [3, 2]
        counts[first, second, odds[0] * odds[1]] += 1
    assert len(counts) == 6
    for (*_, chance), count in counts.items():
        assert count / turns == pytest.approx(chance, abs=0.035)


def test_a_prioritised_remover_evicts_many_items_by_their_priorities():
    table = replay.Table("t", Fifo(), Prioritized(1), 1000, MinSize(1))
    table.insert_many(np.arange(1000) % 2, np.arange(1000) % 2)
    table.insert_many(np.full(400, 2), np.zeros(400))
    assert np.bincount(table.spread(2000)).tolist() == [500, 100, 400]


def python_lines_run_by(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


@pytest.mark.parametrize("uses", [0, 2])
@pytest.mark.parametrize("remover", SELECTORS, ids=repr)
@pytest.mark.parametrize("sampler", SELECTORS, ids=repr)
def test_no_selector_does_python_work_per_item(sampler, remover, uses):
    table = replay.Table("t", sampler, remover, 8000, SampleToInsertRatio(1, 8000, 9000), uses)
    priorities = np.random.default_rng(0).uniform(1, 2, 8000)
    table.insert_many(np.arange(8000), priorities)

    def cycle():
        table.insert_many(np.arange(4000), priorities[:4000])
        table.update_many(table.sample_many(4000).keys, priorities[4000:])

    assert python_lines_run_by(cycle) < 3000 and table.samples == 4000


@given(st.sampled_from([0.3, 1, 2.5]), st.integers(0, 2), st.lists(st.integers(1, 9), max_size=30))
def test_the_limiter_says_in_advance_what_it_would_say_item_by_item(ratio, uses, wishes):
    many, single = (
        replay.Table("t", Fifo(), Fifo(), 12, SampleToInsertRatio(ratio, 4, 7), uses)
        for _ in range(2)
    )
    for wish in wishes:
        many.insert_many(np.zeros(count := many.inserts_admitted(wish)), np.ones(count))
        left = wish
        while left and (batches := many.batches_admitted(2, left)):
            many.sample_many(2 * batches)
            left -= batches
        for _ in range(wish):
            if single.can_insert():
                single.insert(0)
        for _ in range(wish):
            if single.can_sample(2):
                single.sample(2)
        assert many.status() == single.status()


@pytest.mark.parametrize(
    ("items", "priorities"),
    [
        ({"a": np.arange(3), "b": np.arange(2)}, np.ones(3)),
        ({"a": np.arange(3), "b": np.arange(1)}, np.ones(3)),
        ({"a": np.arange(3), "b": [1, 2, 3]}, np.ones(3)),
        ({"a": np.arange(3), "b": np.full(3, 0.7)}, np.ones(3)),
        ({"a": np.arange(3), "c": np.arange(3)}, np.ones(3)),
        ({"a": np.arange(3), "b": np.arange(3)}, np.ones((3, 1))),
    ],
)
def test_columns_that_do_not_fit_are_refused_and_change_nothing(items, priorities):
    table = replay.Table("t", Uniform(), Fifo(), 4, MinSize(1))
    table.insert_many({"a": np.arange(4), "b": np.arange(4)}, np.ones(4))
    before = repr(table.save())
    with pytest.raises(ConfigError):
        table.insert_many(items, priorities)
    assert repr(table.save()) == before


@pytest.mark.parametrize("draws", [1, 1000])
def test_rounding_cannot_carry_a_draw_past_the_children_of_its_node(draws):
    """Added one by one the small weights vanish, but in their parent's sum they count."""
    tree = SumTree(10**5)
    tree.set(np.arange(15), np.array([1, *[1e-16] * 14]))
    assert tree.total() > 1
    assert not tree.draw(np.full(draws, np.nextafter(1, 0))).slots.any()


def test_a_draw_does_not_depend_on_how_many_are_made_with_it():
    random = np.random.default_rng(0)
    tree = SumTree(10**6)
    tree.set(np.arange(5000), random.lognormal(0, 3, 5000))
    quantiles = random.random(2000)
    in_parts = [tree.draw(part) for part in np.split(quantiles, 20)]
    np.testing.assert_equal(tree.draw(quantiles), columns.joined(in_parts))


@pytest.mark.parametrize("sampler", [Fifo(), Lifo(), MaxHeap()], ids=repr)
def test_large_inserts_that_wrap_around_a_full_table_keep_the_newest_items(sampler):
    table = replay.Table("t", sampler, Fifo(), 250, MinSize(1), max_times_sampled=1)
    keys = []
    for start in range(0, 900, 100):
        numbers = np.arange(start, start + 100)
        keys += table.insert_many(numbers, numbers).tolist()
    drawn = {sample.data: (sample.key, sample.priority) for sample in table.sample(250)}
    assert drawn == {number: (keys[number], number) for number in range(650, 900)}


@pytest.mark.parametrize("size", [0, 3])
def test_keys_that_the_table_never_gave_out_are_ignored(size):
    table, _ = filled(MinHeap(), [3, 2, 1][:size], remover=Lifo(), size=2)
    table.restore(*table.save())
    before = repr(table.save())
    table.update_priorities({NO_KEY: 5, 3: 5, 10**6: 5} | ({} if size else {0: 5}))
    assert repr(table.save()) == before
