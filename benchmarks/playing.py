"""Real experience from seeded random play, as actors would send it."""

from collections.abc import Callable, Iterator

import numpy as np

from acmelite import trees
from acmelite.environments import EnvironmentFactory
from acmelite.experience import Records
from acmelite.runner.actors.group import Group
from acmelite.system import host


def unrolls(
    factory: EnvironmentFactory,
    environments: range,
    length: int,
    choose: Callable[[trees.Tree, np.random.Generator], np.ndarray] | None = None,
) -> Iterator[Records]:
    """`choose(observations, random)` gives the actions. By default any is as likely."""
    random, choices = np.random.default_rng(0), factory.read_spec().action.num_values
    group = Group(factory, environments, seed=0, threads=host.cores())
    group.begin(0)
    action = group.no_action
    while True:
        ticks = []
        for _ in range(length):
            outcome = group.reward, group.discount, group.episode_step, group.last
            ticks.append(Records((), action, (), group.observations[-1], *outcome))
            action = random.integers(choices, size=len(environments), dtype=np.int32)
            if choose:
                action = choose(group.observations[-1], random).astype(np.int32)
            group.step(action)
        yield trees.map_leaves(lambda *leaves: np.stack(leaves, axis=1), *ticks)
