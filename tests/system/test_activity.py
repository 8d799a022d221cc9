import pytest

from acmelite.system import activity


def doing_now():
    return {(each.text, each.waiting) for each in activity.snapshot()}


def test_a_block_that_raises_gives_the_outer_one_its_name_back():
    with activity.doing("waiting for tea", waiting=True):
        with pytest.raises(ZeroDivisionError), activity.doing("counting"):
            activity.switch("dividing")
            assert ("dividing", False) in doing_now()
            raise ZeroDivisionError
        assert ("waiting for tea", True) in doing_now()
        assert ("dividing", False) not in doing_now()
    assert ("waiting for tea", True) not in doing_now()
