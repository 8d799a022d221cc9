import dataclasses

import pytest

from acmelite import agents
from acmelite.cli import train
from benchmarks import against_sb3

# Placement, and what no vector task is affected by.
LEFT_FREE = {
    "slice_size",
    "error_buffer",
    "observation_encoding",
    "priority_period",
    "grid_channels",
}


@pytest.mark.parametrize("name", against_sb3._CASES)
def test_no_hyperparameter_is_left_to_a_default_that_may_change(name):
    case = against_sb3._CASES[name]
    module = agents.named(case.agent)
    flags = case.flags.split()
    given = {
        flag[2:].partition("=")[0] if "=" in flag else flag.removeprefix("--no") for flag in flags
    }
    assert {field.name for field in dataclasses.fields(module.CONFIG)} - given <= LEFT_FREE
    config = train.read(module, flags).config
    assert config.num_groups * config.group_size == case.environments
