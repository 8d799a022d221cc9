"""From a draw to its priorities: batches are assembled, learned from, and their outcomes read.

    draw --> the assembler's thread --> the learner's thread --> read --> delayed priorities

How far the draws are ahead of the learner changes no result. Draws depend on the learner only
through priorities, and those of a period of steps take effect once the next period is drawn.
"""

import collections
import concurrent.futures
import contextlib
import math
import operator
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from acmelite import launch, seeding, trees
from acmelite.builder import Rollout
from acmelite.errors import ConfigError, RunError
from acmelite.experience import Batch
from acmelite.replay import columns
from acmelite.replay.batches import padded
from acmelite.replay.slots import NO_KEY
from acmelite.replay.store import Draw, Store
from acmelite.runner.monitoring.meters import Meter, Progress
from acmelite.runner.training import steps
from acmelite.runner.training.learner import Learning
from acmelite.runner.training.learner_thread import LearnerThread, Result
from acmelite.system import activity
from acmelite.trees import Tree


class NotFiniteError(RunError):
    """The learner's state is spoilt, and must not be saved."""


class Snapshot(NamedTuple):
    """The policy's parameters after `version` learner steps."""

    version: int
    params: Tree  # None until the learner has taken those steps.


class _Call(NamedTuple):
    """One call of the learner, from its draw until its outcome is read."""

    keys: np.ndarray  # [steps, B]
    batch: "concurrent.futures.Future[Batch]"
    result: "concurrent.futures.Future[Result]"

    def has_stepped(self) -> bool:
        return self.result.done() and not self.result.exception()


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
    """Up to `depth` calls wait behind the one that the learner is at. With 0, it has no thread.

    A step is counted three times: by `steps_drawn` when its batch is drawn, by the learner's thread
    when it is taken, and by `progress.learner_steps` when its outcome has been read.
    """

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
        self._calls = collections.deque[_Call]()
        self.steps_drawn = progress.learner_steps
        self.rounds: dict[int, Snapshot] = {}  # Parameters that unrolls still need.
        self.delayed = collections.deque[Delayed]()
        self.metrics: dict[str, float] = {}  # Of the latest step that has been read.
        self._diagnostics_named: set[str] = set()
        blank = store.assembler.submit(store.assemble, store.blank_draw()).result()
        learning.make_room(
            steps.most_per_call(rollout, store.feeds[0], store.uses_priorities, trees.nbytes(blank))
        )
        self._learner = LearnerThread(learning, self.meter, progress.learner_steps, depth > 0)

    def close(self) -> None:
        self._learner.close()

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
        self._learner.start()
        draw = self.store.draw(most)
        self._submit(draw.keys, self.store.assembler.submit(self._assembled, draw, first_step))
        self.progress.samples += len(draw.keys) * self.store.feeds[0].batch_size

    def _submit(self, keys: np.ndarray, batch: "concurrent.futures.Future[Batch]") -> None:
        self._calls.append(_Call(keys, batch, self._learner.submit(batch, len(keys))))
        self.steps_drawn += len(keys)

    def apply_due_priorities(self) -> None:
        """Waits for the learner, if it has not given them yet."""
        if not self.store.uses_priorities:
            return
        # Every period is due but the last one that has been drawn in full.
        due = (self.steps_drawn // self._period - 1) * self._period
        while self.progress.learner_steps < due:
            self.advance()
        while self.delayed and self.delayed[0].first_step < due:
            with self.meter.timing("replay"):
                _, keys, priorities = self.delayed[0]
                self.store.update_priorities(keys, priorities)
                self.delayed.popleft()

    def snapshot(self) -> Snapshot:
        """Of the steps that the learner has taken. An accelerator may still be computing it."""
        with self._learner.holding(), self.meter.timing("learner"):
            return Snapshot(self._learner.steps, self.learning.start_export())

    def snapshot_round(self, round_: int) -> None:
        """The round's parameters will be those after every batch that has been drawn so far."""
        with self._learner.holding():
            if self._learner.steps == self.steps_drawn:
                self.rounds[round_] = self.snapshot()
            else:
                self.rounds[round_] = Snapshot(self.steps_drawn, None)
                self._learner.versions_wanted.add(self.steps_drawn)

    def owes_snapshot(self) -> bool:
        return any(snapshot.params is None for snapshot in self.rounds.values())

    def should_advance(self) -> bool:
        """Whether enough calls wait, or the earliest can be read without waiting."""
        if len(self._calls) > self._depth:
            return True
        first = self._calls[0].result if self._calls else None
        return bool(first and first.done() and is_ready(first.result().outcome))

    def idle_seconds_since(self, start: float) -> float:
        """How long the learner has had nothing to do, since that time of `perf_counter`."""
        idle_since = self._learner.idle_since
        return 0.0 if idle_since is None else time.perf_counter() - max(idle_since, start)

    def advance(self) -> bool:
        """Waits for the earliest call, if there is one, and checks its outcome."""
        if not self._calls:
            return False
        call, first_step = self._calls[0], self.progress.learner_steps
        outcome, params = self._learner.wait(call.result)
        with self.meter.timing("learner"), activity.doing("taking a learner step"):
            priorities, metrics = outcome = self._by_step(call, outcome)
        if not all(np.isfinite(array).all() for array in trees.leaves(outcome)):
            self._check_faults(call, outcome)
        self.metrics = {name: float(values[-1]) for name, values in metrics.items()}
        if priorities is not None and self.store.uses_priorities:
            self.delayed.append(Delayed(first_step, call.keys, priorities))
        self._calls.popleft()
        self.progress.learner_steps += len(call.keys)
        self.meter.add("learner_steps", len(call.keys))
        for round_, snapshot in self.rounds.items():
            if snapshot.params is None and snapshot.version == self.progress.learner_steps:
                self.rounds[round_] = Snapshot(snapshot.version, params)
        return True

    @contextlib.contextmanager
    def standing_still(self) -> Iterator[None]:
        """Inside, the learner's state does not change, and its steps so far have been checked."""
        with self._learner.holding():
            while self._calls and self._calls[0].has_stepped():
                self.advance()
            yield

    def _by_step(self, call: _Call, outcome: steps.Outcome) -> steps.Outcome:
        """The outcome in NumPy, with a first axis for the steps that were taken."""
        count, size = call.keys.shape
        rows = slice(count) if self.learning.room > 1 else np.newaxis
        priorities, metrics = jax.tree.map(lambda x: np.asarray(x)[rows], outcome)
        are_scalars = all(np.shape(values) == (count,) for values in metrics.values())
        if not are_scalars or (priorities is not None and priorities.shape != (count, size)):
            raise ConfigError(
                "A learner must return scalar metrics, and one priority per item or None."
            )
        return steps.Outcome(priorities, metrics)

    def _check_faults(self, call: _Call, outcome: steps.Outcome) -> None:
        """Raises, unless only diagnostics are not finite. Those are named once each."""
        are_params_spoilt = bool(_not_finite(self.snapshot().params, "params"))
        for index in range(len(call.keys)):
            priorities, metrics = trees.map_leaves(operator.itemgetter(index), outcome)
            step = self.progress.learner_steps + index + 1
            names = [name for name, value in metrics.items() if not math.isfinite(value)]
            fatal = [name for name in names if name.endswith("loss") or are_params_spoilt]
            if fatal := fatal or _not_finite(priorities, "priorities"):
                data = self._singly(call)[index].data
                raise self.not_finite(
                    fatal, _not_finite(getattr(data, "_asdict", dict)(), "batch"), step
                )
            for name in set(names) - self._diagnostics_named:
                self._diagnostics_named.add(name)
                notice = (
                    f"Warning: the metric {name} is {metrics[name]} at learner step {step:,}. The "
                    "loss and the parameters are finite, so it is logged and the run goes on."
                )
                launch.report(("notice", notice))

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

    def _singly(self, call: _Call) -> list[SavedBatch]:
        batches = call.batch.result()
        content = jax.device_get((batches.data, batches.probability, batches.table_size))
        size = self.store.batch_size
        return [
            SavedBatch(own_keys, *columns.rows_of(content, slice(index * size, (index + 1) * size)))
            for index, own_keys in enumerate(call.keys)
        ]

    def waiting_batches(self) -> list[SavedBatch]:
        """For a checkpoint. Their items may have left the tables, so they are saved whole."""
        return [batch for call in self._calls for batch in self._singly(call)]

    def restore(self, batches: list[Tree], delayed: list[Tree], has_tables: bool) -> None:
        """`rounds` must be back already. Without the tables, keys mean nothing any more."""
        owed = (version for version, params in self.rounds.values() if params is None)
        self._learner.versions_wanted.update(owed)
        for batch in (SavedBatch(*fields) for fields in batches):
            data = padded(batch.data, 1, self.learning.room)
            loaded = self.store.assembler.submit(self._loaded, data, batch, self.steps_drawn)
            keys = batch.keys if has_tables else np.full_like(batch.keys, NO_KEY)
            self._submit(keys[None], loaded)
        if has_tables:
            self.delayed += (Delayed(*fields) for fields in delayed)
