import math

import numpy as np
import pytest

from acmelite.runner.actors import actor
from acmelite.runner.actors.journal import Bookmark
from acmelite.runner.actors.policy import CompiledPolicy
from tests import toys
from tests.probes import PARAMS, Probe, actor_for


@pytest.mark.parametrize("shape", [(1,), (3,), (3, 2), (3, 4, 2), (3, 0)])
def test_the_ticks_of_an_unroll_become_its_second_axis(shape):
    ticks = np.arange(5 * math.prod(shape), dtype=np.uint8).reshape(5, *shape)
    stacked = actor._along_time(*ticks)
    np.testing.assert_array_equal(stacked, np.stack(ticks, axis=1), strict=True)
    assert stacked.flags.c_contiguous


def test_the_groups_of_a_round_share_one_copy_of_its_parameters(monkeypatch):
    loaded = []

    def load(_, params):
        loaded.append(int(params["steps"]))
        return params

    monkeypatch.setattr(CompiledPolicy, "load", load)
    acting, _ = actor_for(lambda: toys.Counting(3), Probe())
    for group in (0, 1):
        acting.open(group, Bookmark())
    for group, version in [(0, 0), (1, 0), (0, 5), (1, 5), (0, 9), (1, 5)]:
        unroll = acting.unroll(group, version, PARAMS | {"steps": np.int32(version)})
        assert (unroll.records.extras["version"][:, -1] == version).all()
    assert loaded == [0, 5, 9, 5]
