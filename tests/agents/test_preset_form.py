"""What a preset carries, and that those of version 0.1 stay as that release had them."""

import dataclasses
import functools
import json
from pathlib import Path

import pytest

from acmelite import agents, environments
from acmelite.agents import impala, presets
from acmelite.agents.presets import Preset, Source, version_0_1
from acmelite.runner.storage import versions
from tests.releases import listed_defaults

# By "agent preset environment": the configs that release f56eb21 made, after `configure`.
RELEASED = json.loads(Path(__file__).with_name("presets_of_f56eb21.json").read_text())


@functools.cache
def spec_of(name):
    return environments.make(name).read_spec()


def test_a_preset_has_a_config_a_length_a_protocol_and_the_source_of_each():
    first = Preset(Source("A paper", batch_size=4, num_steps=900, sticky_actions=0.0))
    preset = first.but(Source("Its code", batch_size=2, max_noops=3))
    assert preset.config(impala.IMPALAConfig) == impala.IMPALAConfig(batch_size=2)
    assert preset.num_steps == 900
    assert preset.atari_protocol == environments.AtariProtocol(sticky_actions=0, max_noops=3)
    assert preset.citations["batch_size"] == "Its code"
    assert preset.citations["num_steps"] == "A paper"
    assert first.values["batch_size"] == 4


def test_a_misspelled_flag_in_a_preset_is_refused():
    with pytest.raises(TypeError, match="sticky_action"):
        Preset(Source("A paper", sticky_action=0.0)).config(impala.IMPALAConfig)


@pytest.mark.parametrize("case", RELEASED)
def test_a_preset_of_version_0_1_has_the_values_of_that_release(case):
    """Settings that came later must have the values that its stored runs are given."""
    agent, name, environment = case.split()
    if environment == "small_hanabi":
        pytest.importorskip("pyspiel")
    module = agents.named(agent)
    config = presets.of(agent)[name + version_0_1.SUFFIX].config(module.CONFIG)
    now = dataclasses.asdict(module.BUILDER(config).configure(spec_of(environment)).config)
    stored = {
        "format_version": 1,
        "agent": agent,
        "hyperparameters": RELEASED[case],
        "environment": {"atari": {}},  # So that it has today's encoding of observations.
    }
    then = versions.upgraded_config(stored)["hyperparameters"]
    assert {name: now[name] for name in then if name in now} == {
        name: value for name, value in then.items() if name in now
    }
    assert RELEASED[case].keys() <= now.keys()


@pytest.mark.parametrize(
    "agent", ["impala", "ppo", "dqn", "r2d2", "pqn", "sac", "td3", "d4pg", "mpo"]
)
def test_no_kind_of_task_adds_a_drop_of_the_rate_to_a_published_preset(agent):
    module = agents.named(agent)
    tasks = [listed_defaults.spec_of(task) for task in ("vectors", "continuous", "images", "atari")]
    tasks += [task._replace(has_opponents=True) for task in tasks]
    checked = 0
    for name in module.PRESETS.keys() - {"workstation", "cluster"}:
        builder = module.BUILDER(module.PRESETS[name]).with_settings(torso="mlp").lasting(10**6)
        for task in tasks:
            if builder.actions.fit(task.action):
                assert builder.configure(task).config.settle_steps == 0, name
                checked += 1
    assert checked
