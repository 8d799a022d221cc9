import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from acmelite import replay
from acmelite.errors import ConfigError
from acmelite.replay.rate_limiters import MinSize, Queue, SampleToInsertRatio, Stack
from acmelite.replay.selectors import Fifo, Lifo, Uniform

RATIOS = st.sampled_from([0.1, 0.25, 1 / 3, 0.5, 1, 1.5, 2, 3.7, 8, 64]) | st.floats(0.05, 40)
BUFFERS = st.integers(1, 90) | st.floats(1, 90) | st.tuples(st.integers(-30, 9), st.integers(0, 90))
LIMITERS = st.one_of(
    st.tuples(st.just(SampleToInsertRatio), RATIOS, st.integers(1, 30), BUFFERS),
    st.tuples(st.sampled_from([Queue, Stack, MinSize]), st.integers(1, 30)),
)


def drive(table, batch_size, random, operations=300):
    """Either side goes whenever it may, in streaks. One of them must always be able to."""
    limiter, prefers_insert = table.rate_limiter, True
    for _ in range(operations):
        prefers_insert ^= random.random() < 0.1
        may_insert, may_sample = table.can_insert(), table.can_sample(batch_size)
        assert may_insert or may_sample, table.status()
        filling = len(table) < limiter.min_size_to_sample
        inserting = may_insert and (prefers_insert or not may_sample)
        if inserting:
            table.insert("item")
        else:
            assert not filling
            assert len(table.sample(batch_size)) == batch_size
        surplus = table.inserts * limiter.samples_per_insert - table.samples
        assert (
            (filling or surplus <= limiter.max_diff) if inserting else surplus >= limiter.min_diff
        )


@pytest.mark.slow
@settings(max_examples=600)
@given(
    LIMITERS,
    st.sampled_from([Uniform(), Fifo(), Lifo()]),
    st.integers(1, 80),
    st.sampled_from([0, 0, 1, 2, 9]),
    st.integers(1, 16),
    st.randoms(use_true_random=True),
)
def test_every_accepted_setting_makes_progress_and_keeps_its_bounds(
    limiter, sampler, size, uses, batch_size, random
):
    try:
        table = replay.Table("t", sampler, Fifo(), size, limiter[0](*limiter[1:]), uses)
        table.check_progress(batch_size)
    except ConfigError:
        return
    drive(table, batch_size, random)
    before = table.samples
    for _ in range(10_000):
        if table.can_sample(batch_size):
            table.sample(batch_size)
            break
        table.insert("item")
    assert table.samples > before


@given(RATIOS, st.integers(1, 30), st.integers(1, 64), st.randoms(use_true_random=True))
def test_the_derived_buffer_is_always_accepted(ratio, min_size, batch_size, random):
    limiter = SampleToInsertRatio.for_batches(ratio, min_size, batch_size, inserts_ahead=1)
    table = replay.Table("t", Uniform(), Fifo(), 100, limiter)
    table.check_progress(batch_size)
    drive(table, batch_size, random)


@given(RATIOS, st.integers(1, 30), st.integers(20, 64))
def test_a_refused_buffer_comes_with_one_that_works(ratio, min_size, batch_size):
    def check(buffer):
        limiter = SampleToInsertRatio(ratio, min_size, buffer)
        replay.Table("t", Uniform(), Fifo(), 100, limiter).check_progress(batch_size)

    assume(ratio < 5)
    with pytest.raises(ConfigError, match="Raise error_buffer") as refusal:
        check(5)
    check(int(re.search(r"error_buffer to (\d+)", str(refusal.value))[1]))


def test_the_bounds_are_those_of_reverb():
    table = replay.Table("t", Uniform(), Fifo(), 100, SampleToInsertRatio(2, 3, 4))
    assert table.can_insert(5) and not table.can_insert(6)
    for _ in range(3):
        assert not table.can_sample()
        table.insert("item")
    assert table.can_sample(4) and not table.can_sample(5)


@pytest.mark.parametrize(
    "arguments", [(0, 1, 5), (-1, 1, 5), (1, 0, 5), (4, 1, 3), (0.5, 1, 0.9), (1, 2, (3, 9))]
)
def test_settings_that_reverb_refuses_are_refused(arguments):
    with pytest.raises(ConfigError):
        SampleToInsertRatio(*arguments)


@pytest.mark.parametrize(
    ("size", "limiter", "batch_size", "cure"),
    [
        (32, MinSize(1), 64, "Raise max_size to 64"),
        (5, MinSize(10), 1, "Raise max_size"),
        (99, SampleToInsertRatio(1, 10, 2), 8, "Raise error_buffer to 5"),
        (99, Queue(4), 8, "size to 8"),
    ],
)
def test_no_way_forward_is_refused_with_values_that_work(size, limiter, batch_size, cure):
    with pytest.raises(ConfigError, match=cure):
        replay.Table("t", Uniform(), Fifo(), size, limiter).check_progress(batch_size)
