import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from acmelite import adders, environments
from acmelite.errors import ConfigError, RunError
from tests import toys
from tests.probes import items


def counting(length, cut=False):
    return functools.partial(toys.Counting, length, cut)


@pytest.mark.parametrize(("cut", "discount"), [(False, 0), (True, 0.25)])
def test_an_episode_that_ends_inside_an_n_step_window_shortens_it(cut, discount):
    batch = items(counting(2, cut), adders.Transitions(3, 0.5), 3)
    assert batch.reward.tolist() == [1.5, 1, 1.5]
    assert batch.discount.tolist() == [discount, 2 * discount, discount]
    assert batch.observation.tolist() == [[1, 0], [1, 1], [2, 0]]
    assert batch.next_observation.tolist() == [[1, 2], [1, 2], [2, 2]]


def test_n_step_windows_span_unrolls():
    batch = items(counting(50), adders.Transitions(3, 0.5), 9, unroll_length=2)
    assert_array_equal(batch.observation[:, 1], np.arange(9))
    assert_array_equal(batch.next_observation[:, 1], np.arange(9) + 3)
    assert set(batch.reward) == {1.75} and set(batch.discount) == {0.125}


@pytest.mark.parametrize("cut", [False, True])
def test_unrolls_keep_the_last_observation_and_mask_the_step_between_episodes(cut):
    batch = items(counting(2, cut), adders.Unrolls(4), 2)
    assert batch.observation[0].tolist() == [[1, 0], [1, 1], [1, 2], [2, 0], [2, 1]]
    assert_array_equal(batch.observation[1, 0], batch.observation[0, -1])
    assert batch.first[0].tolist() == [True, False, False, True, False]
    assert batch.mask[0].tolist() == [True, True, False, True]
    assert batch.reward[0].tolist() == [1, 1, 0, 1]
    assert batch.discount[0, :2].tolist() == [1, float(cut)]


def test_each_action_is_stored_with_the_observation_that_it_was_chosen_on():
    batch = items(counting(5), adders.Unrolls(4), 5, unroll_length=3)
    assert_array_equal(batch.extras["seen"], batch.observation[:, :-1])


def test_the_actors_carry_restarts_with_each_episode():
    batch = items(counting(6), adders.Unrolls(4), 8)
    assert_array_equal(batch.carry, batch.observation[:, 0, 1])


def test_sequences_overlap_and_stay_within_an_episode():
    batch = items(counting(7), adders.Sequences(4, 2), 4)
    assert batch.observation[:, 0].tolist() == [[1, 0], [1, 2], [1, 4], [2, 0]]
    assert batch.mask.sum(axis=1).tolist() == [4, 4, 3, 4]
    assert batch.carry.tolist() == [0, 2, 4, 0]


@pytest.mark.parametrize("adder", [adders.Sequences(4, 2), adders.Episodes(4)])
def test_an_episode_of_one_step_is_stored_padded_and_masked(adder):
    batch = items(counting(1), adder, 2)
    assert batch.observation[1].tolist() == [[2, 0], [2, 1], [0, 0], [0, 0], [0, 0]]
    assert batch.mask[1].tolist() == [True, False, False, False]
    assert batch.reward[1].tolist() == [1, 0, 0, 0]


def test_an_episode_that_outgrows_its_adder_is_an_error():
    with pytest.raises(RunError, match="Raise the length"):
        items(counting(9), adders.Episodes(4), 1)


def test_a_period_that_would_skip_steps_is_refused():
    with pytest.raises(ConfigError, match="period"):
        adders.Sequences(4, 5)


@pytest.mark.parametrize("storage", ["raw", "compressed", "device"])
@pytest.mark.parametrize("adder", [adders.Unrolls(5), adders.Transitions(2, 1.0)])
def test_stacks_rebuilt_from_single_frames_are_those_that_the_policy_saw(adder, storage):
    short = environments.make("Pong", environments.AtariProtocol(max_episode_frames=120))
    batch = items(short, adder, 12 if adder.steps_per_item > 1 else 50, 3, storage)
    stacks = batch.observation[:, :-1] if adder.steps_per_item > 1 else batch.observation
    assert_array_equal(stacks, batch.extras["seen"])
    lit = stacks.reshape(-1, 84 * 84, 4).any(axis=1).tolist()
    assert lit[:4] == [[0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 1, 1], [1, 1, 1, 1]]
    assert lit.count([0, 0, 0, 1]) > 1  # A later episode starts blank too.


def outcome_of(cut_all, adder, last, starts):
    try:
        return cut_all(adder, last, starts)
    except RunError:
        return "an episode outgrew it"


@given(st.integers(0, 2**32), st.integers(1, 7), st.integers(1, 7), st.integers(1, 25))
def test_cutting_a_whole_unroll_at_once_follows_the_rule_for_one_item(seed, a, b, ticks):
    random, length, period = np.random.default_rng(seed), max(a, b), min(a, b)
    last = random.random((4, ticks)) < random.choice([0.05, 0.3, 0.7])
    starts = random.integers(ticks, size=4)
    for adder in (
        adders.Unrolls(length),
        adders.Sequences(length, period),
        adders.Episodes(length),
        adders.Transitions(length, 0.9),
    ):
        assert type(adder).cut_all is not adders.Adder.cut_all
        np.testing.assert_equal(
            outcome_of(type(adder).cut_all, adder, last, starts),
            outcome_of(adders.Adder.cut_all, adder, last, starts),
        )


def test_an_adder_of_ones_own_is_cut_by_its_rule_and_sees_real_observations():
    class EveryOther(adders.Transitions):
        def cut(self, last):
            cut = super().cut(last)
            return cut and cut._replace(advance=2)

        def finish(self, batch):
            return super().finish(batch._replace(observation=batch.observation * 10))

    batch = items(counting(50), EveryOther(2, 1.0), 4, unroll_length=3)
    assert batch.observation[:, 1].tolist() == [0, 20, 40, 60]
