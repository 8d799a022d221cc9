import gc
import tracemalloc

import numpy as np
import pytest

from acmelite import adders, replay, trees
from acmelite.experience import Records
from acmelite.replay import columns, frames, snapshots
from acmelite.replay.selectors import Fifo, MinHeap, Prioritized, Uniform
from acmelite.replay.store import Feed
from acmelite.wire import codec
from tests.probes import next_batch, store_for
from tests.replay.test_table import python_lines_run_by

TICKS = 10
ON_HOST = pytest.mark.parametrize("storage", ["raw", "compressed"])
ADDERS = [
    adders.Transitions(3, 0.9),
    adders.Sequences(12, 4),
    adders.Unrolls(7),
    adders.Episodes(36),
]


def records(round_, size=1, side=32):
    steps = (round_ * TICKS + np.arange(TICKS) + 5 * np.arange(size)[:, None]).astype(np.int32) % 37
    noise = np.random.default_rng(round_).integers(
        256, size=(size, TICKS, side, side), dtype=np.uint8
    )
    ones = np.ones((size, TICKS), np.float32)
    return Records(steps * 2, steps, (), noise, ones, ones, steps, steps == 36)


def new_feed(adder, size, batch_size=4, remover=None):
    limiter = replay.rate_limiters.MinSize(1)
    return Feed(
        replay.Table("t", Prioritized(1), remover or Fifo(), size, limiter), adder, batch_size
    )


def new_store(adder, size, storage="raw", threaded=False, remover=None):
    return store_for(
        [new_feed(adder, size, remover=remover)], records(0), TICKS, 4, storage, threaded
    )


def feed(target, rounds):
    batches = []
    for round_ in rounds:
        target.add(range(1), records(round_), fresh=round_ == 0)
        target.insert()
        if target.can_sample():
            draw, data = next_batch(target)
            batches = [*batches[-4:], (draw.keys, draw.probability, data)]
            target.update_priorities(draw.keys, np.arange(4.0)[None] + round_ % 5)
    return batches


def held_after(target, rounds):
    feed(target, rounds)
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@pytest.fixture
def _tracing():
    feed(new_store(adders.Unrolls(3), 9), range(2))  # Loads whatever NumPy imports late.
    tracemalloc.start()
    yield
    tracemalloc.stop()


@ON_HOST
@pytest.mark.usefixtures("_tracing")
def test_memory_is_flat_once_the_table_is_full(storage):
    target = new_store(adders.Transitions(3, 0.9), 500, storage)
    feed(target, range(200))
    _, first_peak = tracemalloc.get_traced_memory()
    feed(target, range(200, 500))
    assert tracemalloc.get_traced_memory()[1] < 1.1 * first_peak


@ON_HOST
@pytest.mark.usefixtures("_tracing")
def test_stacked_and_overlapping_frames_are_stored_once(storage):
    frame_bytes = 200 * TICKS * 32 * 32  # Noise, which does not compress.
    target = new_store(adders.Sequences(20, 5), 1000, storage)
    assert frame_bytes < held_after(target, range(200)) < 1.4 * frame_bytes


@pytest.mark.parametrize("remover", [Fifo(), MinHeap(), Uniform()], ids=repr)
def test_a_page_is_used_again_only_when_no_item_needs_it(remover):
    kept, swept = (new_store(ADDERS[1], 20, threaded=True, remover=remover) for _ in range(2))
    kept.pages.is_due_for_sweep = lambda: False
    for start in range(0, 200, 5):
        rounds = range(start, start + 5)
        np.testing.assert_equal(feed(swept, rounds), feed(kept, rounds))
    assert swept.pages.count < 150 < kept.pages.count


@pytest.mark.parametrize("adder", ADDERS, ids=repr)
def test_every_storage_gives_the_same_batches_on_any_number_of_threads(adder, monkeypatch):
    monkeypatch.setattr(frames, "_LEAST_BYTES_PER_THREAD", 1)
    monkeypatch.setattr(frames, "_SCRATCH_BYTES", 25_000)
    expected = feed(new_store(adder, 30), range(20))
    monkeypatch.setattr(frames, "_SMALL_READ_BYTES", 0)
    for storage in ("raw", "compressed", "device"):
        store = new_store(adder, 30, storage, threaded=True)
        store.steps.frames._threads = 3
        np.testing.assert_equal(feed(store, range(20)), expected)


@ON_HOST
def test_nested_observations_come_back_as_they_went_in(storage):
    plain = records(0)
    nested = {
        "flag": plain.last,
        "pair": (plain.observation[..., :3, 0], plain.action / np.float32(7)),
    }
    limiter = replay.rate_limiters.Queue(9)
    queue = Feed(replay.Table("q", Fifo(), Fifo(), 9, limiter, 1), adders.Unrolls(TICKS - 1), 1)
    store = store_for([queue], plain._replace(observation=nested), TICKS, storage=storage)
    store.add(range(1), plain._replace(observation=nested), fresh=True)
    store.insert()
    np.testing.assert_equal(next_batch(store)[1].observation, nested)


@pytest.mark.parametrize("uses", [0, 3])
def test_one_draw_of_many_batches_is_as_many_draws_of_one(uses):
    def filled():
        limiter = replay.rate_limiters.MinSize(1)
        tables = [
            replay.Table("t", each, Fifo(), 99, limiter, uses) for each in (Uniform(), Fifo())
        ]
        feeds = [Feed(table, ADDERS[0], size) for table, size in zip(tables, (3, 2), strict=True)]
        store = store_for(feeds, records(0), TICKS, 4)
        store.add(range(2), records(0, size=2), fresh=True)
        store.insert()
        return store

    single = filled()
    draws, batches = zip(*(next_batch(single) for _ in range(4)), strict=True)
    draw, data = next_batch(filled(), most=4)
    np.testing.assert_equal(draw[:3], columns.joined([each[:3] for each in draws]))
    np.testing.assert_equal(data, columns.joined(batches))


@pytest.mark.parametrize("adder", ADDERS, ids=repr)
def test_from_unroll_to_batch_there_is_no_python_work_per_item(adder):
    def lines(size):
        own = new_feed(adder, 2 * size, size)._replace(priority=lambda outline: outline.mask.sum(1))
        store = store_for([own], records(0, side=2), TICKS, 4)

        def cycle(round_):
            store.add(range(size), unrolls[round_], fresh=round_ == 0)
            store.insert()
            if store.can_sample():
                store.update_priorities(next_batch(store)[0].keys, np.ones((1, size)))

        unrolls = [records(round_, size, side=2) for round_ in range(8)]
        return python_lines_run_by(lambda: list(map(cycle, range(8))))

    assert lines(1000) < 1.5 * lines(40)


@pytest.mark.parametrize(
    ("before", "after"), [("raw", "compressed"), ("compressed", "device"), ("device", "raw")]
)
@pytest.mark.parametrize("adder", ADDERS[:2], ids=repr)
def test_a_restored_store_goes_on_like_the_saved_one(adder, before, after, monkeypatch):
    monkeypatch.setattr(snapshots, "_PIECE_BYTES", 30_000)
    original, twin = new_store(adder, 50, before), new_store(adder, 50, after)
    feed(original, range(30))
    original.add(range(1), records(30), fresh=False)  # Its items are still pending.
    pieces = [b"".join(codec.encode(piece)) for piece in snapshots.save(original, True)]
    assert len(pieces) > 2
    assert snapshots.restore(twin, map(codec.decode, pieces))
    np.testing.assert_equal(feed(twin, range(31, 36)), feed(original, range(31, 36)))


def test_after_a_failed_write_no_batch_is_given_out():
    store = new_store(ADDERS[0], 50, threaded=True)
    store.add(range(1), records(0, side=5), fresh=True)
    store.insert()
    with pytest.raises(ValueError, match="shape mismatch"):
        next_batch(store)


@pytest.mark.parametrize(
    ("storage", "frame_stack"), [("raw", 1), ("raw", 4), ("compressed", 4), ("device", 4)]
)
@pytest.mark.parametrize("inner", [adders.Transitions(3, 0.9, 1), *ADDERS[1:3]], ids=repr)
def test_observations_can_come_with_the_action_and_reward_that_led_to_them(
    inner, storage, frame_stack
):
    def unroll(round_):
        """Each pixel is the step of its episode, and the action and reward follow from it."""
        plain = records(round_, side=2)
        step = plain.episode_step
        pixels = np.zeros_like(plain.observation) + step.astype(np.uint8)[..., None, None]
        action = {"pair": np.stack([step + 1, step + 2], axis=-1)}
        return plain._replace(observation=pixels, action=action, reward=np.float32(step + 5))

    def batch_of(adder):
        store = store_for([new_feed(adder, 99, 400)], unroll(0), TICKS, frame_stack, storage)
        for round_ in range(6):
            store.add(range(1), unroll(round_), fresh=round_ == 0)
        store.insert()
        return trees.map_leaves(np.asarray, next_batch(store)[1])

    batch = batch_of(adders.WithLastActionAndReward(inner))
    plain = {}
    for name in {"observation", "next_observation"} & set(batch._fields):
        observation, action, reward = getattr(batch, name)
        plain[name] = observation
        step = observation.episode_step if frame_stack > 1 else observation[..., 0, 0]
        assert step.max() > 30 and (name == "next_observation" or step.min() == 0)
        np.testing.assert_equal(reward, np.where(step > 0, step + 5, 0))
        np.testing.assert_equal(action["pair"][..., 1], np.where(step > 0, step + 2, 0))
    np.testing.assert_equal(batch._replace(**plain), batch_of(inner))


@pytest.mark.parametrize("frame_stack", [1, 4])
@pytest.mark.parametrize("length", [1, 3])
def test_transitions_that_are_gathered_directly_are_those_that_finish_makes(length, frame_stack):
    class ThroughFinish(adders.Transitions):
        """Only the class itself is gathered directly."""

    def batch_of(adder):
        store = store_for([new_feed(adder, 99, 400)], records(0, side=2), TICKS, frame_stack)
        for round_ in range(6):
            reward, discount = np.random.default_rng(round_).normal(size=(2, 1, TICKS))
            unroll = records(round_, side=2)._replace(reward=reward, discount=discount)
            store.add(range(1), unroll, fresh=round_ == 0)
        store.insert()
        return next_batch(store)[1]

    expected = batch_of(ThroughFinish(length, 0.9, max_abs_reward=1))
    np.testing.assert_equal(batch_of(adders.Transitions(length, 0.9, max_abs_reward=1)), expected)
