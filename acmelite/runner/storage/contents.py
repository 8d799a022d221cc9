"""What goes into a checkpoint, and how a trainer comes back out of one."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from acmelite import specs, trees
from acmelite.replay import snapshots
from acmelite.replay.store import Draw
from acmelite.runner.actors.journal import Bookmark, Journal
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring.meters import Progress
from acmelite.runner.planning import resource_checks
from acmelite.runner.storage.checkpoints import Checkpoint
from acmelite.runner.training.trainer import Trainer
from acmelite.trees import Tree
from acmelite.wire import codec


def params_sha256(params: Tree) -> str:
    digest = hashlib.sha256()
    for leaf in trees.leaves(params):
        digest.update(f"{leaf.dtype.name}{leaf.shape}".encode())
        digest.update(codec.raw_bytes(leaf))
    return digest.hexdigest()


def _layout(experiment: Experiment, trainer: Trainer) -> list[Any]:
    """Stored experience can be used again only while this stays the same."""
    rollout, config = trainer.rollout, experiment.config
    return [
        [config[key] for key in ("seed", "schedule", "environment")],
        [rollout.num_groups, rollout.group_size, rollout.unroll_length, rollout.policy_lag],
        [
            [
                t.max_size,
                t.max_times_sampled,
                adder.length,
                adder.steps_per_item,
                batch_size,
                *dataclasses.astuple(t.rate_limiter),
            ]
            for t, adder, batch_size, *_ in trainer.store.feeds
        ],
        [[leaf.dtype.name, leaf.shape] for leaf in trees.leaves(trainer.store.format.record)],
    ]


def _check_finite(trainer: Trainer, state: dict[str, np.ndarray], params: Tree) -> None:
    bad = [f"state{name}" for name, x in state.items() if (x != x).any()]
    bad += [name for name, x in trees.named_leaves(params, "params") if np.isinf(x).any()]
    if bad:
        raise trainer.not_finite(bad, [])


def parts(
    experiment: Experiment, trainer: Trainer, extra: dict[str, Any]
) -> Iterator[tuple[str, Tree]]:
    """The parts of a checkpoint, made one at a time. The trainer must be settled."""
    state, spec, store = trainer.learning.save(), experiment.spec, trainer.store
    params = trainer.learning.params()
    _check_finite(trainer, state, params)
    yield "learner", state
    stored_spec = specs.to_data(spec.observation), specs.to_data(spec.action), spec.frame_stack
    yield "policy", {"params": params, "spec": stored_spec}
    yield (
        "run",
        {
            "progress": dataclasses.asdict(trainer.progress),
            "layout": _layout(experiment, trainer),
            "bookmarks": [journal.bookmark() for journal in trainer.journals],
            "rounds": trainer.rounds,
            "drawn": trainer.drawn,
            "delayed": trainer.delayed,
            **extra,
        },
    )
    wanted = experiment.settings.checkpoint_replay
    with_tables = wanted == "always" or (
        wanted == "auto"
        and snapshots.table_bytes(store) <= resource_checks.LARGEST_AUTOMATIC_REPLAY
    )
    for index, piece in enumerate(snapshots.save(store, with_tables)):
        yield f"replay-{index:06}", piece


def restore(experiment: Experiment, trainer: Trainer, checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the `extra` of `parts`, and `kept`: whether the stored experience still fits."""
    saved = checkpoint.read("run")
    trainer.progress = progress = Progress(**saved["progress"])
    groups = trainer.rollout.num_groups
    if saved["layout"] != _layout(experiment, trainer):
        tick = max(bookmark.tick for bookmark in saved["bookmarks"])
        trainer.journals[:] = [Journal(Bookmark(tick)) for _ in range(groups)]
        progress.unrolls += -progress.unrolls % groups
        trainer.lose_reproducibility(
            "The stored experience does not fit the new settings",
            "Replay starts empty, with new episodes. ",
        )
        return saved | {"kept": False}
    trainer.journals[:] = [Journal(Bookmark(*bookmark)) for bookmark in saved["bookmarks"]]
    trainer.rounds = saved["rounds"]
    if snapshots.restore(trainer.store, checkpoint.pieces("replay")):
        trainer.drawn, trainer.delayed = saved["drawn"] and Draw(*saved["drawn"]), saved["delayed"]
    elif progress.inserts:
        trainer.lose_reproducibility(
            "The checkpoint was saved without the replay contents",
            "Replay fills again, and its limiter counts from zero. ",
        )
    return saved | {"kept": True}
