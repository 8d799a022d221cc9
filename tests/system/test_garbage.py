import gc
import weakref

import pytest

from acmelite.system import garbage


class Cycle:
    def __init__(self):
        self.itself = self


def test_only_later_garbage_is_collected_even_after_an_error():
    try:
        with pytest.raises(ImportError), garbage.kept_for_good():
            assert not gc.isenabled()
            early = weakref.ref(Cycle())
            raise ImportError
        assert gc.isenabled()
        late = weakref.ref(Cycle())
        gc.collect()
        assert early() is not None
        assert late() is None
    finally:
        gc.unfreeze()
