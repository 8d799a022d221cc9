import pytest

from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpy_q_learning", "three_part_graph"])
def test_an_example_learns_the_true_values_without_jax(name, command, tmp_path):
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX was imported.')")
    path = {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    output = command(ROOT / f"examples/replay/{name}.py", env=path).finish()
    label, *values = output.split()
    assert label == "Values:"
    assert list(map(float, values)) == pytest.approx([0.9**n for n in range(4, -1, -1)], abs=0.01)
