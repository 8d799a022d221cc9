import dataclasses
from typing import ClassVar

import pytest
from dm_env import specs as dm_specs

from acmelite import agents, specs
from acmelite.agents import dqn, impala, wrappers
from acmelite.cli import agent_choice, train

ORDINARY = specs.EnvironmentSpec(dm_specs.Array((4,), "float32"), dm_specs.DiscreteArray(2))
IN_JAX = ORDINARY._replace(in_jax=True)


@pytest.mark.parametrize(
    ("agent", "usual", "wide"), [("impala", 8, 64), ("ppo", 8, 64), ("dqn", 4, 32), ("r2d2", 4, 16)]
)
def test_only_jax_environments_get_wide_groups(agent, usual, wide):
    builder = agents.named(agent).BUILDER()
    assert builder.configure(ORDINARY).config.group_size == usual
    assert builder.configure(IN_JAX).config.group_size == wide
    assert wrappers.NormalizeObservations(builder).configure(IN_JAX).inner.config.group_size == wide


def test_a_setting_that_is_given_wins_even_if_it_is_the_usual_number():
    builder = impala.IMPALABuilder(impala.IMPALAConfig(group_size=8)).with_settings(policy_lag=1)
    config = builder.configure(IN_JAX).config
    assert (config.group_size, config.policy_lag, config.batch_size) == (8, 1, 32)


def test_a_preset_keeps_its_groups():
    builder = train.builder_of(agent_choice.built_in(impala), {"preset": "workstation"})
    assert builder.configure(IN_JAX).config.group_size == 8


def test_images_keep_their_shapes():
    camera = IN_JAX._replace(observation=dm_specs.Array((84, 84, 3), "uint8"))
    assert impala.IMPALABuilder().configure(camera).config.group_size == 8


def test_a_subclass_keeps_the_defaults_that_it_changes():
    @dataclasses.dataclass(frozen=True)
    class Patient(dqn.DQNBuilder):
        name = "patient"
        vector_defaults: ClassVar = dqn.DQNBuilder.vector_defaults | {"target_period": 999}

    assert dqn.DQNBuilder().configure(IN_JAX).config.target_period == 25
    config = Patient().configure(IN_JAX).config
    assert (config.target_period, config.group_size) == (999, 32)


def test_a_stored_spec_remembers_that_it_is_in_jax():
    for spec in (ORDINARY, IN_JAX):
        assert specs.environment_from_data(specs.environment_to_data(spec)).in_jax == spec.in_jax
