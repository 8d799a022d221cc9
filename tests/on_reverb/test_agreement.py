"""The same seeded operations on the embedded table and on a real Reverb server."""

import collections
import contextlib

import numpy as np
import pytest

from acmelite import replay, trees
from acmelite.replay import reverb_tables
from acmelite.replay.rate_limiters import MinSize, Queue, SampleToInsertRatio, Stack
from acmelite.replay.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform
from acmelite.system import extras
from tests.commands import wait_until
from tests.replay.service.serving import TOKEN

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


class Served:
    """The same calls on our client and on Reverb's, each with a server of its own."""

    def __init__(self, stack, rules):
        self.reverb = extras.load_reverb("reverb", "This test")
        self.table = replay.Table("t", *rules)
        theirs = self.reverb.Server([reverb_tables.to_reverb(self.table)])
        stack.callback(theirs.stop)
        ours = stack.enter_context(replay.Server([self.table], port=0, token=TOKEN))
        self.clients = [replay.Client(ours.address, TOKEN), theirs.localhost_client()]
        self.writers = [client.trajectory_writer(6) for client in self.clients]
        for writer in self.writers:
            stack.callback(writer.close)
        for name in ("frame", "action"):  # Reverb takes steps of one chunk to be consecutive.
            self.writers[1].configure((name,), num_keep_alive_refs=6, max_chunk_length=1)

    def sizes(self):
        return [client.server_info()["t"].current_size for client in self.clients]

    def sample(self):
        """Checks that both give the same, and returns the two keys."""
        (mine,) = self.clients[0].sample("t")
        ((info, leaves),) = self.clients[1].sample("t", emit_timesteps=False)
        assert mine[2:] == tuple(info[1:])
        for own, other in zip(trees.leaves(mine.data), leaves, strict=True):
            np.testing.assert_array_equal(own, other, strict=True)
        return mine.key, info.key


@pytest.fixture
def served():
    with contextlib.ExitStack() as stack:
        yield lambda *rules: Served(stack, rules)


@pytest.mark.parametrize("seed", range(12))
def test_their_clients_agree_on_contents_and_sizes(seed, served):
    random = np.random.default_rng(seed)
    both = served(*random_rules(random))
    keys, done = [], collections.Counter()
    for _ in range(150):
        kinds = ["write", "sample", "mutate", "end_episode", "reset"]
        kind = random.choice(kinds, p=[0.5, 0.33, 0.1, 0.04, 0.03])
        priority = float(random.random())
        if kind == "write" and both.table.can_insert():
            frame, action = random.integers(0, 256, (40, 40), np.uint8), random.integers(9)
            back = int(random.integers(1, min(both.writers[0].episode_steps + 1, 6) + 1))
            index = [-back, slice(-back, None), sorted({-back, -1})][random.integers(3)]
            for writer in both.writers:
                writer.append({"frame": frame}, partial_step=True)
                writer.append({"action": action})
                item = {name: column[index] for name, column in writer.history.items()}
                writer.create_item("t", priority, item)
                writer.flush(timeout_ms=60_000)
        elif kind == "sample" and both.table.can_sample():
            keys.append(both.sample())
        elif kind == "mutate" and keys:
            updated, deleted = (keys[random.integers(len(keys))] for _ in range(2))
            for side, client in enumerate(both.clients):
                client.mutate_priorities("t", {updated[side]: priority}, [deleted[side]])
        elif kind == "end_episode":
            for writer in both.writers:
                writer.end_episode()
        elif kind == "reset":
            for client in both.clients:
                client.reset("t")
        else:
            kind = "blocked"
        done[kind] += 1
        assert both.writers[0].episode_steps == both.writers[1].episode_steps
        # Reverb may count a sample a moment after its client has it.
        wait_until(lambda: len(set(both.sizes())) == 1, seconds=20)
    assert done["write"] > 3 and done["sample"] > 3


@pytest.mark.parametrize("order", [Fifo(), Lifo()], ids=["queue", "stack"])
def test_their_writers_block_alike_and_go_on_after_a_timeout(order, served):
    both = served(order, order, 2, Queue(2), 1)
    for writer, error in zip(
        both.writers, (TimeoutError, both.reverb.DeadlineExceededError), strict=True
    ):
        for value in range(3):
            writer.append({"value": np.int64(value)})
            writer.create_item("t", 1.0, {"value": writer.history["value"][-1:]})
            if value < 2:
                writer.flush(timeout_ms=60_000)
        writer.flush(block_until_num_items=1, timeout_ms=60_000)
        with pytest.raises(error):
            writer.flush(timeout_ms=300)
        with pytest.raises(ValueError):
            writer.history["value"][-4:]
    assert both.sizes() == [2, 2]
    both.sample()
    for writer in both.writers:
        writer.flush(timeout_ms=60_000)
    both.sample()
    both.sample()
