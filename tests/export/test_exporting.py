"""The command, and what is refused."""

import dataclasses
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import acmelite
from acmelite.agents import wrappers
from acmelite.builder import Policy
from acmelite.errors import ConfigError, RunError
from tests.commands import contents
from tests.releases.cases import CASES

STORED = Path(__file__).parents[1] / "releases/stored/format-1"


def test_without_the_extra_export_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ConfigError, match=r"acmelite\[onnx\]"):
        acmelite.export_policy(STORED / "dqn")


@pytest.mark.onnx
def test_the_command_writes_a_labelled_model_and_lists_its_inputs(command, tmp_path):
    import onnx

    export = "-m", "acmelite", "export", STORED / "r2d2", "--output=~/models/my policy.onnx"
    output = command(*export, env={"HOME": str(tmp_path)}).finish()
    model = onnx.load(tmp_path / "models/my policy.onnx")
    assert model.graph.output[0].name == "action"
    assert all(f"  {port.name} " in output for port in model.graph.input)
    assert "state is zeros when an episode starts" in output
    labels = {each.key: each.value for each in model.metadata_props}
    assert (labels["agent"], labels["format_version"]) == ("r2d2", "1")


@pytest.mark.onnx
@pytest.mark.parametrize(
    ("output", "choice", "cause"),
    [
        (".", "last", "is a folder"),
        ("config.json", "last", "is no .onnx file"),
        ("config.json/model.onnx", "last", "Cannot write"),
        ("model.onnx", "best", "has no best checkpoint"),
    ],
)
def test_a_refused_export_changes_no_file(output, choice, cause, run_dir):
    shutil.copytree(STORED / "dqn", run_dir)
    (run_dir / "model.onnx").write_text("An earlier model")
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=cause):
        acmelite.export_policy(run_dir, run_dir / output, checkpoint=choice)
    assert contents(run_dir) == before


@dataclasses.dataclass(frozen=True)
class Gambler(wrappers.Wrapper):
    """It tosses a coin, even where it claims to be greedy."""

    claims_greed: bool = False

    def make_policy(self, spec):
        def act(params, carry, inputs, keys):
            return jax.vmap(jax.random.bernoulli)(keys).astype(np.int32), (), carry

        return Policy(act)

    def for_greedy_actions(self):
        return self if self.claims_greed else None


@pytest.mark.onnx
@pytest.mark.filterwarnings("ignore:This builder is not the one")
@pytest.mark.parametrize(
    ("claims_greed", "error", "cause"),
    [(False, ConfigError, "draws random numbers"), (True, RunError, "acts differently")],
)
def test_a_policy_that_a_model_cannot_match_is_not_written(claims_greed, error, cause, tmp_path):
    builder = Gambler(CASES["dqn"].builder(), claims_greed)
    with pytest.raises(error, match=cause):
        acmelite.export_policy(STORED / "dqn", tmp_path / "model.onnx", builder)
    assert not list(tmp_path.iterdir())
