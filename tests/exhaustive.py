"""Some checks of the runner are repeated for every agent or preset. CI runs a few cases of each."""

import pytest


def case(*values, **options):
    """For `parametrize`: a case that CI leaves out."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)


def all_but(kept, cases):
    """For `parametrize`. The cases that are not kept run only with `pytest -m exhaustive`."""
    assert set(kept) <= set(cases)
    return [each if each in kept else case(each) for each in cases]
