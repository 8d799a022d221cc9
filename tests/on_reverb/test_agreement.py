"""The same seeded operations on the embedded table and on a real Reverb server."""

import collections
import contextlib

import numpy as np
import pytest

from acmelite import replay
from acmelite.replay import reverb_tables
from acmelite.replay.rate_limiters import MinSize, Queue, SampleToInsertRatio, Stack
from acmelite.replay.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform
from acmelite.system import extras

pytestmark = pytest.mark.reverb


class Real:
    def __init__(self, rules, stack):
        self.reverb = extras.load_reverb("reverb", "This test")
        self.table = reverb_tables.to_reverb(rules)
        server = self.reverb.Server([self.table])
        stack.callback(server.stop)
        self.client = server.localhost_client()

    def insert(self, value, priority):
        self.client.insert(np.int64(value), {"t": priority})

    def sample(self, count):
        drawn = self.client.sample("t", count, emit_timesteps=False)
        return [(int(data[0][0]), info) for info, data in drawn]


@pytest.fixture
def pair():
    with contextlib.ExitStack() as stack:

        def make(*rules):
            table = replay.Table("t", *rules)
            return table, Real(table, stack)

        yield make


def random_rules(random):
    ordered = [Fifo(), Lifo(), MaxHeap(), MinHeap()]
    size, least = int(random.integers(4, 10)), int(random.integers(1, 4))
    ratio = float(random.choice([0.5, 1, 1.5, 3]))
    buffer = max(1.0, ratio) * float(random.choice([1, 1.75, 4]))
    limiter = [
        *[SampleToInsertRatio(ratio, least, buffer)] * 3,
        MinSize(least),
        Queue(size),
        Stack(size),
    ][random.integers(6)]
    uses = 1 if isinstance(limiter, Queue) else int(random.choice([0, 0, 3, 4]))
    return ordered[random.integers(4)], ordered[random.integers(4)], size, limiter, uses


@pytest.mark.parametrize("seed", range(40))
def test_they_agree_on_blocking_eviction_and_order(seed, pair):
    random = np.random.default_rng(seed)
    ours, theirs = pair(*random_rules(random))
    keys, done = {}, collections.Counter()
    for value in range(200):
        assert len(ours) == theirs.table.info.current_size
        for count in (1, 2, 5):
            assert ours.can_insert(count) == theirs.table.can_insert(count)
            if count == 1 or not ours.max_times_sampled:  # Ours also counts the draws left.
                assert ours.can_sample(count) == theirs.table.can_sample(count)
        kind, priority = random.choice(["insert", "sample", "update"]), float(random.random())
        if kind == "insert" and ours.can_insert():
            ours.insert(value, priority)
            theirs.insert(value, priority)
        elif kind == "sample" and ours.can_sample():
            (mine,), ((item, info),) = ours.sample(), theirs.sample(1)
            assert (mine.data, *mine[2:]) == (item, *info[1:])
            keys[item] = mine.key, info.key
        elif kind == "update" and keys:  # Some of these have been evicted.
            own, other = keys[random.choice(list(keys))]
            ours.update_priorities({own: priority})
            theirs.client.mutate_priorities("t", {other: priority})
        else:
            kind = "blocked"
        done[kind] += 1
    assert done["insert"] > 3 and done["sample"] > 3


def test_reverb_really_waits_where_the_embedded_table_says_no(pair):
    ours, theirs = pair(Fifo(), Fifo(), 5, Queue(2), 1)
    for value in range(2):
        ours.insert(value)
        theirs.insert(value, 1.0)
    writer = theirs.client.trajectory_writer(1)
    writer.append(np.int64(2))
    writer.create_item("t", 1.0, writer.history[-1:])
    assert not ours.can_insert()
    with pytest.raises(theirs.reverb.DeadlineExceededError):
        writer.flush(timeout_ms=300)
    assert theirs.sample(1)[0][0] == ours.sample()[0].data and ours.can_insert()
    writer.flush(timeout_ms=10_000)


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized(0.6), Prioritized(2.0)])
def test_they_agree_on_probabilities_and_frequencies(sampler, pair):
    ours, theirs = pair(sampler, Fifo(), 12, MinSize(1))
    priorities = np.random.default_rng(0).uniform(0.5, 3, 16)
    priorities[7] = 0
    for value, priority in enumerate(priorities.tolist()):
        ours.insert(value, priority)
        theirs.insert(value, priority)
    draws = 6000
    mine = [(sample.data, sample.probability) for sample in ours.sample(draws)]
    real = [(item, info.probability) for item, info in theirs.sample(draws)]
    assert dict(mine) == pytest.approx(dict(real)) and min(dict(mine)) == 4
    a, b = (np.bincount([item for item, _ in side], minlength=16) for side in (mine, real))
    # Reverb takes no seed. With 11 degrees of freedom, chance passes 55 once in ten million.
    assert ((a - b) ** 2 / np.maximum(a + b, 1)).sum() < 55
