"""Real experience from seeded random play, as actors would send it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from acmelite import trees
from acmelite.environments import EnvironmentFactory, make
from acmelite.experience import Records
from acmelite.replay import frames
from acmelite.replay.pages import Layout
from acmelite.replay.store import Feed, Store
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


def atari_tape(folder: str) -> str:
    """Saves 1,000 consecutive frames of MsPacman for `stand_ins.Playback`, and returns the path."""
    path = f"{folder}/frames.npy"
    np.save(path, next(unrolls(make("MsPacman"), range(1), 1000)).observation[0])
    return path


def store_for(feeds: Sequence[Feed], unroll: Records, storage: str, frame_stack: int = 1) -> Store:
    """A store for unrolls like this one, whose frames are "raw" or "compressed"."""
    record = trees.map_leaves(lambda leaf: np.asarray(leaf[0, 0]), unroll)
    layout = Layout(page_steps=unroll.last.shape[1], history=frame_stack - 1)
    kind = frames.RawFrames if storage == "raw" else frames.CompressedFrames
    return Store(feeds, record, layout, kind(record.observation, layout.page_steps), seed=0)
