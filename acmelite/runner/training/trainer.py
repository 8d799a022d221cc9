"""The state of training, and the two things that change it: an unroll arrives, the learner steps.

Between any two of its calls, and wherever one is interrupted, the state is whole and can be saved.
"""

import contextlib
from collections.abc import Callable, Iterator

import jax
import numpy as np

from acmelite import launch
from acmelite.builder import Rollout
from acmelite.environments.probe import Findings
from acmelite.runner.actors.actor import Unroll
from acmelite.runner.actors.journal import Journal
from acmelite.runner.actors.pool import Published
from acmelite.runner.monitoring.meters import RECENT_EPISODES
from acmelite.runner.training.pipeline import Pipeline, Snapshot


class Trainer:
    def __init__(
        self,
        rollout: Rollout,
        pipeline: Pipeline,
        journals: list[Journal],
        notify: Callable[[str], None],
    ) -> None:
        self.rollout, self.pipeline, self.journals = rollout, pipeline, journals
        self.learning, self.store = pipeline.learning, pipeline.store
        self.progress, self.meter = pipeline.progress, pipeline.meter
        self._notify, self._foreign = notify, set[str]()
        self._findings = Findings()
        self.is_whole = True  # False only while an error is half-way through a change.
        self.rounds = pipeline.rounds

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

    def snapshot(self) -> Snapshot:
        return self.pipeline.snapshot()

    def share(self, snapshot: Snapshot) -> Published:
        with self.meter.timing("learner"):
            params = jax.tree.map(np.asarray, snapshot.params)
            return Published(snapshot.version, launch.share(params))

    def begin_round(self, round_: int) -> None:
        if round_ not in self.rounds:
            self.pipeline.snapshot_round(round_)
            self.rounds.pop(round_ - self.rollout.policy_lag - 1, None)

    def _announce(self, findings: Findings) -> None:
        if findings == self._findings:  # An actor's successor has tested the environment again.
            return
        self._findings = findings
        if findings.unrepeatable_because:
            self.lose_reproducibility(findings.unrepeatable_because)
        if findings.notice:
            self._notify(findings.notice)

    def accept(self, group: int, unroll: Unroll) -> None:
        progress, environments = self.progress, self.rollout.environments(group)
        if unroll.findings:
            self._announce(unroll.findings)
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
        steps, scores = int(np.count_nonzero(unroll.records.episode_step)), unroll.episodes.scores
        progress.actor_steps += steps
        progress.unrolls += 1
        progress.episodes += len(scores)
        progress.recent_returns += scores[-RECENT_EPISODES:].tolist()
        del progress.recent_returns[:-RECENT_EPISODES]
        self.meter.add("steps", steps)
        self.meter.add("unrolls", 1)
        self.meter.add("episodes", len(scores))
        self.meter.add("lag", self.pipeline.steps_drawn - unroll.version)

    def insert(self) -> None:
        """Inserts the items that the limiters admit."""
        if not self.store.has_pending():
            return
        if self.store.inserts_use_priorities:
            self.pipeline.apply_due_priorities()
        with self._changing():
            self.progress.inserts += self.store.insert()

    def has_batches_left(self) -> bool:
        """Whether the learner would step again although no further unroll arrived."""
        if self.pipeline.steps_drawn > self.progress.learner_steps or self.store.has_pending():
            return True
        return self.store.is_paced() and self.store.can_sample()

    def learn(self) -> bool:
        """Draws batches, or reads what came of some. False if the limiters allow no batch."""
        if self.pipeline.should_advance():
            return self.advance()
        if not self.store.can_sample():
            return False
        self.pipeline.apply_due_priorities()
        with self._changing():
            self.pipeline.draw()
        return True

    def advance(self) -> bool:
        """Waits for the learner's earliest call. False if it has taken every batch."""
        return self.pipeline.advance()
