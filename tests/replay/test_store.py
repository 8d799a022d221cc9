import gc
import tracemalloc

import numpy as np
import pytest

from acmelite import adders, replay, trees
from acmelite.experience import Records
from acmelite.replay import snapshots, store
from acmelite.replay.store import Feed, Store
from acmelite.wire import codec

TICKS = 10


def records(round_):
    steps = (round_ * TICKS + np.arange(TICKS, dtype=np.int32))[None] % 37
    frames = np.random.default_rng(round_).integers(256, size=(1, TICKS, 32, 32), dtype=np.uint8)
    ones = np.ones((1, TICKS), np.float32)
    return Records(steps * 2, steps, (), frames, ones, ones, steps, steps == 36)


def new_store(adder, size):
    selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(1)
    table = replay.Table("t", selectors.Prioritized(1), selectors.Fifo(), size, limiter)
    return Store([Feed(table, adder, 4)], trees.map_leaves(lambda x: x[0, 0], records(0)), 4, 0)


def feed(target, rounds):
    draws = []
    for round_ in rounds:
        target.add(range(1), records(round_), fresh=round_ == 0)
        target.insert()
        if target.can_sample():
            draws.append(target.sample())
            target.update_priorities(draws[-1].keys, np.arange(4.0) + round_ % 5)
    return draws[-5:]


def held_after(target, rounds):
    feed(target, rounds)
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@pytest.fixture(params=[False, True], ids=["raw", "compressed"])
def _either_form(request, monkeypatch):
    monkeypatch.setattr(store, "LARGEST_UNCOMPRESSED", 0 if request.param else 2**40)


@pytest.fixture
def _tracing():
    feed(new_store(adders.Unrolls(3), 9), range(2))  # Loads whatever NumPy imports late.
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.usefixtures("_either_form", "_tracing")
def test_memory_is_flat_once_the_table_is_full():
    target = new_store(adders.Transitions(3, 0.9), 500)
    full = held_after(target, range(100))
    assert held_after(target, range(100, 500)) < 1.1 * full


@pytest.mark.usefixtures("_either_form", "_tracing")
def test_stacked_and_overlapping_frames_are_stored_once():
    frame_bytes = 100 * TICKS * 32 * 32  # Noise, which does not compress.
    target = new_store(adders.Sequences(20, 5), 1000)
    assert frame_bytes < held_after(target, range(100)) < 1.4 * frame_bytes


@pytest.mark.usefixtures("_either_form")
@pytest.mark.parametrize("adder", [adders.Transitions(3, 0.9), adders.Sequences(12, 4)])
def test_a_restored_store_goes_on_like_the_saved_one(adder, monkeypatch):
    monkeypatch.setattr(snapshots, "_PIECE_BYTES", 30_000)
    original, twin = new_store(adder, 50), new_store(adder, 50)
    feed(original, range(30))
    original.add(range(1), records(30), fresh=False)  # Its items are still pending.
    pieces = [b"".join(codec.encode(piece)) for piece in snapshots.save(original, True)]
    assert len(pieces) > 2
    assert snapshots.restore(twin, map(codec.decode, pieces))
    np.testing.assert_equal(feed(twin, range(31, 36)), feed(original, range(31, 36)))
