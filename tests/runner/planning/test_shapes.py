import dataclasses
import functools

import pytest

from acmelite import agents, environments
from acmelite.agents import impala, wrappers
from acmelite.runner.planning import shapes
from acmelite.runner.planning.shapes import Machine
from tests.probes import Probe

WORKSTATION = Machine(cores=32, accelerator=True, cluster=False)
CLUSTER = Machine(cores=160, accelerator=True, cluster=True)


@functools.cache
def spec_of(environment):
    return environments.make(environment).read_spec()


def advice(builder, machine, environment="CartPole-v1", distributed=True):
    builder = builder.configure(spec_of(environment))
    shape = shapes.Shape.of(builder, spec_of(environment))
    return shapes.advice(builder, shape, machine, distributed=distributed)


def advice_for(name, preset, machine, distributed=True, **flags):
    module = agents.named(name)
    config = dataclasses.replace(module.PRESETS[preset] if preset else module.CONFIG(), **flags)
    return advice(module.BUILDER(config), machine, module.ENV_NAME, distributed)


@pytest.mark.parametrize("name", agents.NAMES)
def test_the_defaults_suit_a_small_machine(name):
    for cores in (1, 2, 4):
        laptop = Machine(cores, accelerator=False, cluster=False)
        assert advice_for(name, None, laptop, distributed=False) is None
        assert advice_for(name, None, laptop, distributed=True) is None


@pytest.mark.parametrize("name", agents.NAMES)
@pytest.mark.parametrize(
    ("preset", "machine"),
    [
        ("workstation", WORKSTATION),
        ("workstation", WORKSTATION._replace(cores=16)),
        ("workstation", WORKSTATION._replace(accelerator=False)),
        ("workstation", CLUSTER._replace(cores=24)),
        ("cluster", CLUSTER),
    ],
)
def test_a_large_machine_is_told_of_a_preset_that_then_fills_it(name, preset, machine):
    assert f"use --preset={preset}, which changes the result" in advice_for(name, None, machine)
    assert advice_for(name, preset, machine) is None


def test_it_gives_the_evidence_and_the_cure():
    assert advice_for("impala", None, WORKSTATION, distributed=False) == (
        "This run cannot fill its machine: num_groups=4 keeps only about 5 of the 32 cores busy, "
        "and batch_size=8 gives the accelerator only 160 observations at a time. For a new run, "
        "use --preset=workstation, which changes the result. Add --run_distributed too, which "
        "does not."
    )


def test_a_shape_that_fits_gets_no_advice_even_in_one_process():
    """The run itself says that it is in one process."""
    assert advice_for("dqn", "workstation", WORKSTATION, distributed=False) is None


@pytest.mark.parametrize(
    ("flags", "machine", "setting"),
    [
        ({"batch_size": 8}, WORKSTATION, "batch_size"),
        ({"num_groups": 2}, WORKSTATION, "num_groups"),
        ({}, WORKSTATION._replace(cores=128), "num_groups"),
    ],
)
def test_a_preset_that_is_in_use_is_not_advised(flags, machine, setting):
    assert f"raise {setting}, which" in advice_for("impala", "workstation", machine, **flags)


def test_a_preset_that_would_lower_the_setting_is_not_advised():
    machine = WORKSTATION._replace(cores=128)
    assert "raise num_groups, which" in advice_for("dqn", "paper", machine)


def test_the_workstation_preset_on_a_cluster_is_told_of_the_larger_one():
    assert "--preset=cluster" in advice_for("r2d2", "workstation", CLUSTER)


def test_a_builder_of_the_users_own_is_told_the_settings():
    class Changed(impala.IMPALABuilder):
        pass

    for builder in (Probe(), Changed()):
        assert "raise num_groups and batch_size, which" in advice(builder, WORKSTATION)


def test_a_wrapped_agent_keeps_its_presets():
    builder = wrappers.NormalizeObservations(impala.IMPALABuilder())
    assert "--preset=workstation" in advice(builder, WORKSTATION)
