"""The examples in examples/recipes, which change an agent without copying it."""

import ast
import importlib
import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import acmelite
from acmelite.experience import Batch, Transition
from tests.commands import result
from tests.conftest import ROOT

FOLDER = ROOT / "examples" / "recipes"
# A random policy gets 22. The Q-learners' returns include their exploration.
STEPS_AND_RETURN = {
    "other_optimizer": (20_000, 60),
    "auxiliary_head": (40_000, 60),
    "flax_network": (20_000, 60),
    "munchausen": (30_000, 60),
    "entropy_schedule": (20_000, 60),
}
MARKS = {"flax_network": pytest.mark.flax, "munchausen": pytest.mark.slow}
RECIPES = [
    pytest.param(name, marks=MARKS.get(name, [pytest.mark.slow, pytest.mark.exhaustive]))
    for name in STEPS_AND_RETURN
]


@pytest.fixture
def recipe(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return lambda name: importlib.import_module(name).builder


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_a_recipe_is_short_and_uses_only_names_of_the_reference(path):
    source, reference = path.read_text(), (ROOT / "docs/reference.md").read_text()
    assert path.stem in STEPS_AND_RETURN and len(source.splitlines()) < 40
    names = set(re.findall(r"\b(?:acmelite|networks)\.(\w+)\(", source))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("acmelite."):
            names |= {alias.name for alias in node.names}
    assert not {name for name in names if f"**`{name}(" not in reference}
    assert "._" not in source


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_learns_and_has_one_hash_through_a_resume_into_many_processes(
    name, recipe, tmp_path
):
    steps, least_return = STEPS_AND_RETURN[name]

    def run(folder, **options):
        options |= {"num_steps": steps, "run_dir": tmp_path / folder, "tensorboard": False}
        return acmelite.run(recipe(name), "CartPole-v1", **options)

    assert run("whole").mean_return > least_return
    assert not run("resumed", callbacks=[lambda now: now.actor_steps > 3000]).finished
    run("resumed", run_distributed=True, num_actors=2)
    assert result(tmp_path / "resumed") == result(tmp_path / "whole")
    assert result(tmp_path / "resumed")["reproducible"]


def test_munchausens_returns_match_the_papers_formula(recipe):
    random = np.random.default_rng(0)
    q_tm1, q_t = random.normal(size=(2, 6, 3)) * [[[1]], [[0.05]]]
    action, reward, discount = np.arange(6) % 3, random.normal(size=6), random.random(6)
    batch = Batch(Transition(q_tm1, action, (), reward, discount, q_t), (), (), ())
    ours = jax.jit(lambda batch: recipe("munchausen").returns(None, lambda q: q, batch))(batch)

    log_pi_tm1, log_pi_t = special.log_softmax(np.array([q_tm1, q_t]) / 0.03, axis=-1)
    bonus = 0.9 * np.clip(0.03 * log_pi_tm1[np.arange(6), action], -1, 0)
    soft_value = np.sum(np.exp(log_pi_t) * (q_t - 0.03 * log_pi_t), axis=-1)
    assert_allclose(ours, reward + bonus + discount * soft_value, atol=1e-5)
