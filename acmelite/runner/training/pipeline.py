"""From a draw to its priorities: batches are assembled, learned from, and their outcomes read.

    draw --> waiting (the assembler is at it) --> running (the device is at it) --> delayed

How far the draws are ahead of the learner changes no result. Draws depend on the learner only
through priorities, and those of a period of steps take effect once the next period is drawn.
"""

import collections
import concurrent.futures
import math
from typing import NamedTuple

import jax
import numpy as np

from acmelite import seeding, trees
from acmelite.builder import Rollout
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Batch
from acmelite.replay import columns
from acmelite.replay.steps import padded
from acmelite.replay.store import Draw, Store
from acmelite.replay.table import NO_KEY
from acmelite.runner.monitoring.meters import Meter, Progress
from acmelite.runner.training import steps
from acmelite.runner.training.learner import Learning
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

_MOST_RUNNING = 2  # Calls on an accelerator: the one that it is at, and the next.


class NotFiniteError(RunError):
    """The learner's state is spoilt, and must not be saved."""


class _Waiting(NamedTuple):
    keys: np.ndarray  # [steps, B]
    batch: "concurrent.futures.Future[Batch]"


class _Running(NamedTuple):
    first_step: int
    keys: np.ndarray
    batch: Batch
    outcome: steps.Outcome


class Delayed(NamedTuple):
    """Priorities that the learner has given, and that are not yet due."""

    first_step: int
    keys: np.ndarray  # [steps, B]
    priorities: np.ndarray


class SavedBatch(NamedTuple):
    """One batch that was drawn and not yet learned from."""

    keys: np.ndarray
    data: Tree
    probability: np.ndarray
    table_size: np.ndarray


def _not_finite(tree: Tree, name: str) -> list[str]:
    leaves = trees.named_leaves(tree, name)
    return [path for path, x in leaves if x.dtype.kind == "f" and not np.isfinite(x).all()]


def is_ready(tree: Tree) -> bool:
    """Whether the device has computed these arrays."""
    return all(x.is_ready() for x in jax.tree.leaves(tree) if hasattr(x, "is_ready"))


class Pipeline:
    """Up to `depth` draws wait for the learner."""

    def __init__(
        self,
        rollout: Rollout,
        learning: Learning,
        store: Store,
        progress: Progress,
        seed: int,
        depth: int,
    ) -> None:
        self.learning, self.store, self.progress, self.meter = learning, store, progress, Meter()
        self._period, self._seed, self._depth = rollout.priority_period, seed, depth
        self._waiting = collections.deque[_Waiting]()
        self._running = collections.deque[_Running]()
        self.delayed = collections.deque[Delayed]()
        self.metrics: dict[str, float] = {}  # Of the latest step that has been read.
        blank = store.assembler.submit(store.assemble, store.blank_draw()).result()
        learning.make_room(
            steps.most_per_call(rollout, store.feeds[0], store.uses_priorities, trees.nbytes(blank))
        )

    @property
    def steps_drawn(self) -> int:
        return self.progress.learner_steps + sum(len(each.keys) for each in self._waiting)

    def _loaded(self, data: Tree, draw: Draw | SavedBatch, first_step: int) -> Batch:
        """`data` has the rows of a whole call already."""
        room, size = self.learning.room, self.store.batch_size
        numbers = first_step + np.arange(room)[:, None]
        keys = seeding.key_data(self._seed, seeding.Purpose.LEARNER, np.arange(size), numbers)
        count = len(draw.probability) // size
        probability, table_size = padded((draw.probability, draw.table_size), count, room)
        return self.learning.load(Batch(data, probability, table_size, keys.reshape(-1, 2)))

    def _assembled(self, draw: Draw, first_step: int) -> Batch:
        return self._loaded(self.store.assemble(draw, self.learning.room), draw, first_step)

    def blank_batch(self) -> Batch:
        """Zeros with the shapes of a call's batches."""
        return self.store.assembler.submit(self._assembled, self.store.blank_draw(), 0).result()

    def draw(self) -> None:
        """Draws the batches of one call. The priorities that are due must have been applied."""
        first_step, most = self.steps_drawn, self.learning.steps_per_call()
        if self.store.uses_priorities:
            most = min(most, self._period - first_step % self._period)
        draw = self.store.draw(most)
        batch = self.store.assembler.submit(self._assembled, draw, first_step)
        self._waiting.append(_Waiting(draw.keys, batch))
        self.progress.samples += len(draw.keys) * self.store.feeds[0].batch_size

    def _steps_due(self) -> int:
        """The priorities of this many steps must be in the tables before anything else happens."""
        if not self.store.uses_priorities:
            return 0
        return (self.steps_drawn // self._period - 1) * self._period

    def owes_priorities(self) -> bool:
        """Whether the learner must take a step before the due priorities can be applied."""
        due = self._steps_due()
        if self.progress.learner_steps < due:
            return True
        # Before it is waited for, an accelerator gets its next call, so that it stays busy.
        must_wait = bool(self._running) and self._running[-1].first_step < due
        return must_wait and bool(self._waiting)

    def apply_due_priorities(self) -> None:
        due = self._steps_due()
        while self._running and self._running[0].first_step < due:
            self._read_oldest()
        while self.delayed and self.delayed[0].first_step < due:
            with self.meter.timing("replay"):
                _, keys, priorities = self.delayed[0]
                self.store.update_priorities(keys, priorities)
                self.delayed.popleft()

    def should_advance(self) -> bool:
        """Whether enough draws wait, or an accelerator could take one without anybody waiting."""
        if len(self._waiting) > self._depth:
            return True
        if self.learning.on_cpu or not (self._waiting and self._waiting[0].batch.done()):
            return False
        return len(self._running) < _MOST_RUNNING or is_ready(self._running[0].outcome)

    def advance(self) -> bool:
        """Has the learner step on the oldest draw, if there is one. It may be interrupted."""
        if not self._waiting:
            return False
        self.read_outcomes(leave=_MOST_RUNNING - 1)
        keys, future = self._waiting[0]
        if not future.done():
            with (
                self.meter.timing("replay"),
                activity.doing("assembling a batch"),
                interrupts.interruptible(),
            ):
                interrupts.wait(future)
        with self.meter.timing("learner"), activity.doing("taking a learner step"):
            outcome = self.learning.step(future.result(), len(keys))
        self._running.append(_Running(self.progress.learner_steps, keys, future.result(), outcome))
        self._waiting.popleft()
        self.progress.learner_steps += len(keys)
        self.meter.add("learner_steps", len(keys))
        if self.learning.on_cpu:
            self.read_outcomes()
        return True

    def read_outcomes(self, leave: int = 0) -> None:
        """Waits for the device until at most `leave` calls are unread, and checks the others."""
        while len(self._running) > leave:
            self._read_oldest()

    def _read_oldest(self) -> None:
        call = self._running[0]
        with self.meter.timing("learner"), activity.doing("taking a learner step"):
            priorities, metrics = self._by_step(call)
        arrays = [*metrics.values(), *([] if priorities is None else [priorities])]
        if not all(np.isfinite(column).all() for column in arrays):
            raise self._first_fault(call, steps.Outcome(priorities, metrics))
        self.metrics = {name: float(values[-1]) for name, values in metrics.items()}
        self._running.popleft()
        if priorities is not None and self.store.uses_priorities:
            self.delayed.append(Delayed(call.first_step, call.keys, priorities))

    def _by_step(self, call: _Running) -> steps.Outcome:
        """The outcome in NumPy, with a first axis for the steps that were taken."""
        count, size = call.keys.shape
        rows = slice(count) if self.learning.room > 1 else np.newaxis
        priorities, metrics = jax.tree.map(lambda x: np.asarray(x)[rows], call.outcome)
        are_scalars = all(np.shape(values) == (count,) for values in metrics.values())
        if not are_scalars or (priorities is not None and priorities.shape != (count, size)):
            raise ConfigError(
                "A learner must return scalar metrics, and one priority per item or None."
            )
        return steps.Outcome(priorities, metrics)

    def _first_fault(self, call: _Running, outcome: steps.Outcome) -> NotFiniteError:
        for index, batch in enumerate(self._singly(call.keys, call.batch)):
            priorities, metrics = trees.map_leaves(lambda x, index=index: x[index], outcome)
            names = [name for name, value in metrics.items() if not math.isfinite(value)]
            if names := names or _not_finite(priorities, "priorities"):
                inputs = _not_finite(getattr(batch.data, "_asdict", dict)(), "batch")
                return self.not_finite(names, inputs, call.first_step + index + 1)
        raise AssertionError("Every step's outcome is finite.")

    def not_finite(self, names: list[str], inputs: list[str], step: int) -> NotFiniteError:
        cause = (
            f"It came in with {inputs[0]}: correct the environment or the policy."
            if inputs
            else "The batch was finite, so the source is the loss or the optimiser: try a lower "
            "--learning_rate, with --allow_changes."
        )
        return NotFiniteError(
            f"The learner's {', '.join(names[:3])} became NaN or infinite at learner step "
            f"{step:,} (actor step {self.progress.actor_steps:,}). {cause} "
            "The last good checkpoint is kept."
        )

    def _singly(self, keys: np.ndarray, batches: Batch) -> list[SavedBatch]:
        content = jax.device_get((batches.data, batches.probability, batches.table_size))
        size = self.store.batch_size
        return [
            SavedBatch(own_keys, *columns.rows_of(content, slice(index * size, (index + 1) * size)))
            for index, own_keys in enumerate(keys)
        ]

    def waiting_batches(self) -> list[SavedBatch]:
        """For a checkpoint. Their items may have left the tables, so they are saved whole."""
        return [x for keys, batch in self._waiting for x in self._singly(keys, batch.result())]

    def restore(self, batches: list[Tree], delayed: list[Tree], has_tables: bool) -> None:
        """Without the tables, keys mean nothing any more."""
        for batch in (SavedBatch(*fields) for fields in batches):
            data = padded(batch.data, 1, self.learning.room)
            loaded = self.store.assembler.submit(self._loaded, data, batch, self.steps_drawn)
            keys = batch.keys if has_tables else np.full_like(batch.keys, NO_KEY)
            self._waiting.append(_Waiting(keys[None], loaded))
        if has_tables:
            self.delayed += (Delayed(*fields) for fields in delayed)
