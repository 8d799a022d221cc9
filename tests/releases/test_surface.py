"""A program written against a release keeps working. `surfaces/` has a listing of each release."""

import json
from pathlib import Path

import pytest

from tests.releases import surface

LISTINGS = sorted((Path(__file__).parent / "surfaces").glob("*.json"))


def accepts_the_same_calls(then, now):
    def positional(arguments):
        return [name.rstrip("=") for name in arguments if not name.startswith("*")]

    def required(arguments):
        return {name.lstrip("*") for name in arguments if not name.endswith("=")}

    def known(arguments):
        return {name.strip("*=") for name in arguments}

    keeps_order = positional(now)[: len(positional(then))] == positional(then)
    return keeps_order and known(then) <= known(now) and required(now) <= required(then)


@pytest.mark.parametrize(
    ("now", "is_accepted"),
    [
        (["a", "b=", "c=", "*d="], True),
        (["a", "c=", "b="], False),
        (["a", "b"], False),
        (["a", "*b="], False),
        (["a", "b=", "*c"], False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments_at_its_end(now, is_accepted):
    assert accepts_the_same_calls(["a", "b="], now) == is_accepted


@pytest.mark.parametrize("listing", LISTINGS, ids=lambda path: path.stem)
def test_every_name_argument_and_flag_of_a_release_is_still_offered(listing):
    then, now = json.loads(listing.read_text()), surface.surface()
    assert len(then["names"]) > 300 and not then["names"].keys() - now["names"].keys()
    changed = {
        name: (arguments, now["names"][name])
        for name, arguments in then["names"].items()
        if not accepts_the_same_calls(arguments, now["names"][name])
    }
    assert not changed
    for command, flags in then["flags"].items():
        assert flags and not set(flags) - set(now["flags"][command]), command


def test_a_copy_of_an_agent_still_finds_the_modules_that_it_imports():
    from acmelite.agents import actions, common, continuous, q_learning, standardization
    from acmelite.agents.tables import ReplayConfig

    assert ReplayConfig is common.tables.ReplayConfig
    assert (actions, continuous) == (common.actions, common.continuous)
    assert (q_learning, standardization) == (common.q_learning, common.standardization)
