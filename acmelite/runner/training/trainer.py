"""The state of training, and the two things that change it: an unroll arrives, the learner steps.

Between any two of its calls, and wherever one is interrupted, the state is whole and can be saved.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from acmelite import launch, seeding, trees
from acmelite.builder import Rollout
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Batch
from acmelite.replay.store import Draw, Store
from acmelite.runner.actors.actor import Unroll
from acmelite.runner.actors.journal import Journal
from acmelite.runner.actors.pool import Published
from acmelite.runner.monitoring.meters import RECENT_EPISODES, Meter, Progress
from acmelite.runner.training.learner import Learning
from acmelite.system import activity
from acmelite.trees import Tree


class NotFiniteError(RunError):
    """The learner's state is spoilt, and must not be saved."""


class _Outcome(NamedTuple):
    draw: Draw
    priorities: Any
    metrics: Any


def _not_finite(tree: Tree, name: str) -> list[str]:
    leaves = trees.named_leaves(tree, name)
    return [path for path, x in leaves if x.dtype.kind == "f" and not np.isfinite(x).all()]


class Trainer:
    def __init__(
        self,
        rollout: Rollout,
        learning: Learning,
        store: Store,
        journals: list[Journal],
        seed: int,
        notify: Callable[[str], None],
    ) -> None:
        self.rollout, self.learning, self.store = rollout, learning, store
        self._seed, self._notify = seed, notify
        self.progress, self.meter = Progress(), Meter()
        self.journals, self._foreign = journals, set[str]()
        self.is_whole = True  # False only while an error is half-way through a change.
        self.metrics: dict[str, float] = {}
        self.rounds: dict[int, tuple[int, Tree]] = {}  # Parameters that unrolls still need.
        self.drawn: Draw | None = None  # Sampled, and not yet learned from.
        self.delayed: tuple[list[int], np.ndarray] | None = None  # Priorities, due next step.
        self._outcome: _Outcome | None = None  # Of a step that an accelerator may still be at.

    def lose_reproducibility(self, reason: str, consequence: str = "") -> None:
        reasons = self.progress.not_reproducible_because
        self._notify(f"{reason}. {consequence}{'' if reasons else 'reproducible is now false.'}")
        if reason not in reasons and len(reasons) < 20:
            reasons.append(reason)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        self.is_whole = False
        with self.meter.timing("replay"):
            yield
        self.is_whole = True

    def snapshot(self) -> tuple[int, Tree]:
        with self.meter.timing("learner"):
            return self.progress.learner_steps, self.learning.params()

    def share(self, version: int, params: Tree) -> Published:
        with self.meter.timing("learner"):
            return Published(version, launch.share(params))

    def accept(self, group: int, unroll: Unroll) -> None:
        progress, environments = self.progress, self.rollout.environments(group)
        if unroll.problem:
            self.lose_reproducibility(
                f"Group {group} could not be restored: {unroll.problem}", "It starts new episodes. "
            )
        if unroll.foreign and unroll.foreign not in self._foreign:
            self._foreign.add(unroll.foreign)
            self.lose_reproducibility(f"An actor's host has {unroll.foreign}")
        with self._changing():
            self.store.add(environments, unroll.records, unroll.fresh)
            self.journals[group].extend(unroll.records.action, unroll.cursor)
        steps = int(np.count_nonzero(unroll.records.episode_step))
        progress.actor_steps += steps
        progress.unrolls += 1
        progress.episodes += len(unroll.episodes)
        progress.recent_returns += [episode.score for episode in unroll.episodes]
        del progress.recent_returns[:-RECENT_EPISODES]
        self.meter.add("steps", steps)
        self.meter.add("unrolls", 1)
        self.meter.add("episodes", len(unroll.episodes))
        self.meter.add("lag", progress.learner_steps - unroll.version)

    def batch(self, draw: Draw) -> Batch:
        rows, step = np.arange(len(draw.probability)), self.progress.learner_steps
        keys = seeding.key_data(self._seed, seeding.Purpose.LEARNER, rows, step)
        return Batch(draw.data, draw.probability, draw.table_size, keys)

    def insert(self) -> None:
        if self.drawn is None:  # An interrupted step comes first, as it would have.
            with self._changing():
                self.progress.inserts += self.store.insert()

    def learn(self) -> bool:
        """Takes one learner step, if the limiters allow a batch."""
        if self.drawn is None:
            if not self.store.can_sample():
                return False
            with self._changing():
                self.drawn = self.store.sample()
            self.progress.samples += self.store.feeds[0].batch_size
        with self.meter.timing("learner"), activity.doing("taking a learner step"):
            outcome = _Outcome(self.drawn, *self.learning.step(self.batch(self.drawn)))
            self.is_whole = False
            # The step before is read only now, so an accelerator always has its next batch.
            self.settle()
        with self._changing():
            if self.delayed:
                self.store.update_priorities(*self.delayed)
        self._outcome, self.drawn, self.delayed = outcome, None, None
        self.progress.learner_steps += 1
        self.meter.add("learner_steps", 1)
        return True

    def settle(self) -> None:
        """Waits for the latest step's metrics and priorities, and checks them."""
        if self._outcome is None:
            return
        draw, (priorities, metrics) = self._outcome.draw, jax.device_get(self._outcome[1:])
        shapes = {np.shape(value) for value in metrics.values()} - {()}
        if shapes or (priorities is not None and priorities.shape != draw.probability.shape):
            raise ConfigError(
                "A learner must return scalar metrics, and one priority per item or None."
            )
        self.metrics = {name: float(value) for name, value in metrics.items()}
        bad = [name for name, value in self.metrics.items() if not math.isfinite(value)]
        if bad := bad or _not_finite(priorities, "priorities"):
            inputs = _not_finite(getattr(draw.data, "_asdict", dict)(), "batch")
            raise self.not_finite(bad, inputs)
        self._outcome = None
        if priorities is not None and draw.keys:
            self.delayed = draw.keys, priorities

    def not_finite(self, names: list[str], inputs: list[str]) -> NotFiniteError:
        cause = (
            f"It came in with {inputs[0]}: correct the environment or the policy."
            if inputs
            else "The batch was finite, so the source is the loss or the optimiser: try a lower "
            "--learning_rate, with --allow_changes."
        )
        return NotFiniteError(
            f"The learner's {', '.join(names[:3])} became NaN or infinite at learner step "
            f"{self.progress.learner_steps:,} (actor step {self.progress.actor_steps:,}). {cause} "
            "The last good checkpoint is kept."
        )
