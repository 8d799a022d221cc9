import pytest

from acmelite.runner.storage import versions


@pytest.mark.parametrize(
    ("then", "now", "matches"),
    [
        ("float", 0.5, True),
        ("Mode", "Mode.FAST", True),
        ("PosixPath", "/data/maps", True),
        ("Sizes", {"width": 3}, True),
        ("mlp", "nature", False),
        ("coarse", None, False),
        (0.25, 0.5, False),
    ],
)
def test_the_name_of_a_type_in_format_1_stands_for_any_value_of_a_field(then, now, matches):
    stored = {"format_version": 1, "hyperparameters": {"field": then}}
    compared = versions.comparable(stored, {"hyperparameters": {"field": now}})
    assert (compared["hyperparameters"] == {"field": now}) == matches
