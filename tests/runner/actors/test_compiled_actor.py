import jax
import numpy as np
import pytest

from acmelite.runner import jax_setup
from acmelite.runner.actors.actor import Actor
from acmelite.runner.actors.compiled_actor import CompiledActor
from acmelite.runner.actors.journal import Bookmark
from acmelite.runner.experiment import Experiment
from acmelite.runner.settings import RunSettings
from tests import jax_toys

GROUP = 1


@pytest.fixture(scope="module")
def experiment():
    settings = RunSettings(seed=3, kernels="xla")
    compute = jax_setup.choose(settings, print)
    spec = jax_toys.COUNT.read_spec()
    return Experiment(jax_toys.Checksums(), jax_toys.COUNT, spec, settings, compute, config={})


@pytest.fixture(scope="module")
def compiled(experiment):
    return CompiledActor(experiment)


def unrolls(actor, bookmark, versions):
    actor.open(GROUP, bookmark)
    return [actor.unroll(GROUP, version, np.uint32(version)) for version in versions]


def assert_same(ours, theirs):
    def compare(one, other):
        np.testing.assert_array_equal(one, other, strict=True)

    for one, other in zip(ours, theirs, strict=True):
        assert (one.fresh, one.cursor.tick) == (other.fresh, other.cursor.tick)
        jax.tree.map(compare, (one.records, one.episodes[:2]), (other.records, other.episodes[:2]))


def test_it_plays_what_the_ordinary_actor_plays_one_tick_at_a_time(experiment, compiled):
    ours = unrolls(compiled, Bookmark(tick=7), range(8))
    assert_same(ours, unrolls(Actor(experiment), Bookmark(tick=7), range(8)))
    assert len({length for unroll in ours for length in unroll.episodes.lengths}) > 1


def test_it_goes_on_from_a_cursor(compiled):
    whole = unrolls(compiled, Bookmark(), range(5))
    cursor = whole[1].cursor
    assert_same(unrolls(compiled, Bookmark(cursor.tick, cursor), range(2, 5)), whole[2:])


def test_a_saved_state_of_another_shape_starts_new_episodes(compiled):
    cursor = unrolls(compiled, Bookmark(), [0])[0].cursor
    outdated = cursor._replace(states=[np.zeros((2, 5)), *cursor.states[1:]])
    (unroll,) = unrolls(compiled, Bookmark(cursor.tick, outdated), [1])
    assert unroll.fresh and "other arrays" in unroll.problem
