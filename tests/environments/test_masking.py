import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from acmelite import environments, masks, specs
from acmelite.environments import probe
from acmelite.environments.spaces import spec_of
from acmelite.errors import SpecError
from acmelite.runner.actors.group import Group
from acmelite.runner.actors.journal import Bookmark
from tests.doors import DOORS, Doors, DoorsWithMethod

SOURCES = {
    "info": Doors,
    "observation": lambda: Doors("observation"),
    "stacked_observation": lambda: wrappers.FrameStackObservation(Doors("observation"), 3),
    "wrapped_method": lambda: wrappers.TimeLimit(wrappers.ClipReward(DoorsWithMethod(), 0, 1), 9),
}


def factory_of(form, make):
    if form == "gymnasium":
        return environments.from_gymnasium(make)
    if form == "dm_env":
        return environments.from_dm_env(environments.from_gymnasium(make).single)
    return environments.from_gymnasium_vector(
        lambda size: SyncVectorEnv([make] * size, autoreset_mode=form)
    )


@pytest.mark.parametrize("form", ["gymnasium", "dm_env", *AutoresetMode], ids=str)
@pytest.mark.parametrize("source", SOURCES)
def test_each_observation_comes_with_its_own_mask(source, form):
    made = []

    def make():
        made.append(SOURCES[source]())
        return made[-1]

    factory = factory_of(form, make)
    assert factory.read_spec().action_mask.shape == (DOORS,)
    with contextlib.closing(Group(factory, range(1), seed=0, threads=1)) as group:
        group.begin(0)
        for _ in range(12):
            (mask,) = group.observations[-1].action_mask
            # A terminal state has no legal action, and is given all of them.
            assert (mask == (True if group.last[0] else made[-1].unwrapped.unlocked)).all()
            group.step(mask.argmax()[None])


class Given(Doors):
    """Gives `mask` after its first step."""

    def __init__(self, mask, truncated=False):
        super().__init__()
        self.mask, self.truncated = mask, truncated

    def step(self, action):
        observation, *_ = super().step(self.target)
        return observation, 0.0, False, self.truncated, {"action_mask": self.mask}


def mask_after_a_step(*arguments):
    environment = environments.from_gymnasium(lambda: Given(*arguments)).single()
    environment.reset()
    return environment.step(0).observation.action_mask.tolist()


@pytest.mark.parametrize(
    ("mask", "complaint"),
    [
        ([0] * DOORS, "allows no action, and the episode is not over"),
        (None, "is missing"),
        ([1, 1], "has 2 entries, and needs 5"),
        ([0, -np.inf, 0, 0, 0], "must be 1 or True"),
    ],
)
def test_a_bad_mask_is_named_with_its_environment_and_its_source(mask, complaint):
    with pytest.raises(SpecError, match=rf"Environment 0 .* info\['action_mask'\].*{complaint}"):
        mask_after_a_step(mask)


def test_a_state_that_a_time_limit_cuts_keeps_its_mask_and_may_have_none():
    assert mask_after_a_step([0, 1, 0, 0, 1], True) == [False, True, False, False, True]
    assert mask_after_a_step([0] * DOORS, True) == [True] * DOORS


def test_a_mask_for_several_choices_is_flat_or_has_a_part_for_each():
    action = spec_of(spaces.MultiDiscrete([2, 3]), "action")
    reader = masks.Reader(action)
    expected = [False, True, True, False, True]
    assert reader.read(np.array(expected)).tolist() == expected
    assert reader.read((np.int8([0, 1]), np.int8([1, 0, 1]))).tolist() == expected
    with pytest.raises(SpecError, match="no action for element 1"):
        reader.read([1, 1, 0, 0, 0])


class Saving(Doors):
    def save_state(self):
        return self.target, self.unlocked, self.steps, self.hits

    def restore_state(self, state):
        self.target, self.unlocked, self.steps, self.hits = state
        return np.eye(DOORS, dtype=np.float32)[self.target]


def test_a_restored_state_has_the_mask_that_its_info_had():
    factory = environments.from_gymnasium(Saving)
    first, second = (Group(factory, range(3), seed=0, threads=1) for _ in range(2))
    first.begin(0)
    assert second.restore(Bookmark(first.tick, first.cursor(()))) is None
    mask = second.observations[-1].action_mask
    assert (mask == first.observations[-1].action_mask).all() and not mask.all()


def test_looking_for_masks_resets_no_environment_that_is_used():
    def make():
        return wrappers.NormalizeObservation(Doors())

    (normalizer,) = environments.from_gymnasium(make).create(range(1)).find_normalizers()
    assert normalizer.state().moments.samples < 1


def test_masks_can_be_ignored_and_a_run_that_recorded_none_goes_on_without():
    factory = environments.make("tests.doors:Doors-v0")
    recorded = factory.describe()
    assert factory.without_action_masks().read_spec().action_mask is None
    assert factory.resuming(recorded).read_spec().action_mask is None
    assert factory.resuming(recorded | {"action_mask": "bool[5]"}).read_spec().action_mask


def test_real_actions_have_no_masks():
    def make():
        environment = Doors("observation")
        environment.action_space = spaces.Box(-1, 1, (DOORS,))
        return environment

    assert environments.from_gymnasium(make).read_spec().action_mask is None


def test_the_test_of_seeds_takes_only_legal_actions():
    class Watched(Doors):
        def step(self, action):
            assert self.unlocked[action] or not illegal.append(action)
            return super().step(action)

    illegal = []
    assert probe.examine(environments.from_gymnasium(Watched)) == probe.Findings()
    assert not illegal


def test_masks_that_come_only_after_steps_are_pointed_out():
    class Late(gymnasium.Wrapper):
        def reset(self, **arguments):
            return self.env.reset(**arguments)[0], {}

    findings = probe.examine(environments.from_gymnasium(lambda: Late(Given([1] * DOORS))))
    assert "not after a reset" in findings.notice


def test_a_spec_with_masks_can_be_stored():
    spec = environments.from_gymnasium(Doors).read_spec()
    assert (
        specs.environment_from_data(specs.environment_to_data(spec)).action_mask == spec.action_mask
    )
