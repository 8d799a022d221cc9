import ast
import re

import pytest

from acmelite.errors import ConfigError
from acmelite.launch.launchers import ray_cluster
from tests.conftest import ROOT

_OF_RAY = re.compile(r"\b_?ray\b")


@pytest.mark.parametrize("module", ["ray_cluster", "ray_launcher"])
def test_no_private_name_or_option_of_ray_is_used(module):
    names = []
    for node in ast.walk(ast.parse((ROOT / f"launch/launchers/{module}.py").read_text())):
        if isinstance(node, ast.keyword):
            names.append(node.arg or "")
        elif isinstance(node, ast.Dict):
            names += [key.value for key in node.keys if isinstance(key, ast.Constant)]
        elif isinstance(node, ast.ImportFrom):
            names += node.module.split(".")
        elif isinstance(node, ast.Attribute) and _OF_RAY.search(ast.unparse(node.value)):
            names.append(node.attr)
    assert "num_cpus" in names and not [name for name in names if name.startswith("_")]


@pytest.mark.parametrize(
    ("name", "cure"),
    [("NOT_SET_HERE", "Export it first"), ("CUDA_VISIBLE_DEVICES", "Ray sets")],
)
def test_a_variable_that_cannot_be_passed_on_is_refused_before_ray_starts(name, cure):
    with pytest.raises(ConfigError, match=cure), ray_cluster.connected("no port", 1, [name]):
        pass
