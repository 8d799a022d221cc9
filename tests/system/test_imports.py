import importlib
import subprocess
import sys

import pytest

from acmelite.system import imports


@pytest.mark.parametrize("is_used_at_import", [False, True])
def test_a_deferred_dependency_is_imported_when_it_is_first_used(
    is_used_at_import, tmp_path, monkeypatch
):
    library, slow = f"library_{is_used_at_import}", f"slow_{is_used_at_import}"
    (tmp_path / f"{slow}.py").write_text("ANSWER = 42")
    source = f"import {slow}\ndef answer(): return {slow}.ANSWER\n"
    (tmp_path / f"{library}.py").write_text(source + ("answer()" if is_used_at_import else ""))
    monkeypatch.syspath_prepend(tmp_path)
    imports.import_deferring(library, dependency=slow)
    assert (slow in sys.modules) == is_used_at_import
    assert importlib.import_module(library).answer() == 42
    assert sys.modules[slow].__file__ == str(tmp_path / f"{slow}.py")


def test_the_learner_imports_rlax_without_tensorflow_probability():
    script = (
        "from acmelite.runner.training import preparation; preparation.import_rlax(); "
        "import sys; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "rlax" in loaded and "tensorflow_probability" not in loaded
