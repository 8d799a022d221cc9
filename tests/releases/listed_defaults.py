"""Lists the default settings of the acmelite on the import path, by agent and task, as JSON."""

import json

from dm_env import specs as dm_specs

from acmelite import agents, environments, specs
from acmelite.errors import SpecError

_VECTOR = dm_specs.Array((4,), "float32")
_IMAGE = dm_specs.Array((64, 64, 3), "uint8")
_CHOICE = dm_specs.DiscreteArray(2)
_TORQUE = dm_specs.BoundedArray((2,), "float32", -1, 1)
_SPECS = {
    "vectors": specs.EnvironmentSpec(_VECTOR, _CHOICE),
    "continuous": specs.EnvironmentSpec(_VECTOR, _TORQUE),
    "images": specs.EnvironmentSpec(_IMAGE, _CHOICE),
    "continuous images": specs.EnvironmentSpec(_IMAGE, _TORQUE),
    "atari": specs.EnvironmentSpec(dm_specs.Array((84, 84), "uint8"), _CHOICE, frame_stack=4),
    "game": specs.EnvironmentSpec(_VECTOR, _CHOICE, has_opponents=True),
    "jax": specs.EnvironmentSpec(_VECTOR, _CHOICE, in_jax=True),
    "continuous jax": specs.EnvironmentSpec(_VECTOR, _TORQUE, in_jax=True),
}
_TEAM_TASKS = ("tiny_hanabi", "small_hanabi", "hanabi")


def spec_of(task):
    return _SPECS[task] if task in _SPECS else environments.make(task).read_spec()


def listing():
    found = {}
    for name in agents.NAMES + agents.OFFLINE_NAMES:
        for task in _TEAM_TASKS if name in agents.TEAM_NAMES else _SPECS:
            try:
                builder = agents.named(name).BUILDER().lasting(1000).configure(spec_of(task))
            except SpecError:
                continue
            found[f"{name}/{task}"] = builder.hyperparameters()
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in listing().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
