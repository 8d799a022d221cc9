import contextlib
import enum

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from acmelite import environments
from acmelite.environments import infos
from acmelite.errors import ConfigError
from acmelite.runner.actors.group import Group
from tests.doors import Doors
from tests.environments.test_masking import factory_of


def ended_episodes(factory, size, ticks=30):
    """The return and the info of each."""
    with contextlib.closing(Group(factory, range(size), seed=0, threads=1)) as group:
        group.begin(0)
        for _ in range(ticks):
            group.step(group.observations[-1].action_mask.argmax(axis=1))
            for row, info in group.ended_infos().items():
                yield group.endings.score[row], info


@pytest.mark.parametrize("form", ["gymnasium", *AutoresetMode], ids=str)
def test_each_episode_has_its_own_last_info(form):
    episodes = list(ended_episodes(factory_of(form, lambda: Doors(length=2)), size=3))
    assert {score for score, _ in episodes} == {0, 1, 2}
    assert all(info == {"hits": score, "is_success": score == 2} for score, info in episodes)


def test_an_episode_that_is_logged_at_the_next_reset_keeps_its_last_info():
    def make():
        recorded = gymnasium.wrappers.RecordEpisodeStatistics(Doors(length=9))
        return gymnasium.wrappers.TimeLimit(recorded, 3)

    episodes = list(ended_episodes(environments.from_gymnasium(make), size=2))
    assert episodes and all(info["hits"] == score for score, info in episodes)


def test_an_episode_without_an_info_does_not_get_that_of_the_one_before():
    class Boasting(Doors):
        def step(self, action):
            *step, info = super().step(action)
            return *step, info if info["is_success"] else {}

    factory = factory_of(AutoresetMode.NEXT_STEP, lambda: Boasting("observation", length=1))
    episodes = list(ended_episodes(factory, size=1))
    assert {score for score, _ in episodes} == {0, 1}
    assert all(bool(info) == bool(score) for score, info in episodes)


def test_only_single_values_are_kept():
    end = enum.IntEnum("End", "FELL").FELL
    info = {"won": np.bool_(1), "cost": np.array([0.5]), "picture": np.ones(4), "end": end}
    info["stats"] = {"laps": np.int64(3), "nothing": None}
    assert infos.plain(info) == {"won": True, "cost": 0.5, "end": "FELL", "stats.laps": 3}


def test_a_mean_is_over_the_episodes_that_have_a_number():
    given = [{"won": True, "cost": 1.0}, {"won": False, "cost": np.nan}, {"end": "fell"}]
    assert infos.means(given, ["won", "cost", "end", "absent"]) == {"won": 0.5, "cost": 1.0}


def test_keys_come_with_commas_or_as_a_list():
    assert infos.keys_in(" a, b.c,,a") == infos.keys_in(("a", "b.c")) == ["a", "b.c"]
    assert infos.keys_in(None) == infos.keys_in([]) == []
    with pytest.raises(ConfigError, match="Give a list"):
        infos.keys_in([1])
