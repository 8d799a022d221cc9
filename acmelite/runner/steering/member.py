"""A member of a population: at each generation's end it offers its state, and does as it is told.

It learns of the population through files alone, so a kill at any moment loses nothing: the resumed
member finds the same decision, and makes the same copy.
"""

import contextlib
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from acmelite.environments import infos
from acmelite.errors import ConfigError
from acmelite.runner.actors.journal import pooled_statistics
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring import events
from acmelite.runner.monitoring.meters import RECENT_EPISODES
from acmelite.runner.steering import bells, steerable
from acmelite.runner.steering.base import Steering
from acmelite.runner.steering.steerable import Values
from acmelite.runner.storage import population_files
from acmelite.runner.storage.population_files import Entry, Offer, PopulationRecord, Standing, Turn
from acmelite.runner.training.trainer import Trainer
from acmelite.system import activity, interrupts
from acmelite.trees import Tree

RETURN = "return"
LOWEST = "-"  # Before an objective of which less is better.

_FEWEST_EPISODES = 10  # A generation with fewer is scored with those before it.


def _population_of(run_dir: Path) -> PopulationRecord:
    record = population_files.read(run_dir.parent)
    assert record is not None
    return record


def _offer_of(run_dir: Path, member: int, actor_steps: int) -> Offer:
    folder = population_files.member_folder(run_dir.parent, member)
    return population_files.read_offer(folder, actor_steps)


def _announce_copy(actor_steps: int, entry: Entry) -> None:
    events.notify(
        f"At {actor_steps:,} steps it takes the state of member {entry['copied']}, and goes on "
        f"with {steerable.in_words(entry['settings'])}."
    )


class Replacement(NamedTuple):
    """What a member that has diverged starts anew from. Nothing of its own checkpoints is used.

    How far it came before the last of them depends on the clock.
    """

    actor_steps: int
    entry: Entry
    offer: Offer


def find_replacement(run_dir: Path, member: int, passed: int) -> Replacement | None:
    """None unless the member has diverged since the generation that its checkpoint has passed."""
    for generation in reversed(_population_of(run_dir)["generations"]):
        entry = generation["members"][member]
        stop = generation["actor_steps"]
        if stop > passed and entry["diverged"] and entry["copied"] is not None:
            return Replacement(stop, entry, _offer_of(run_dir, entry["copied"], stop))
    return None


class Member(Steering):
    def __init__(self, experiment: Experiment, run_dir: Path, trainer: Trainer) -> None:
        super().__init__(experiment, run_dir, trainer)
        rules = _population_of(run_dir)["rules"]
        self._member: int = experiment.config["steering"]["member"] or 0
        self._generation_steps: int = rules["generation_steps"]
        self._objective: str = rules["objective"].removeprefix(LOWEST)
        self._plays_the_others: bool = rules["opponents"] == "members"
        self._latest: list[float] = []  # The objective's value in each of the latest episodes.
        self._count_in_generation = 0
        if self._plays_the_others and trainer.opponents:
            trainer.opponents.stop_adding()

    def next_stop(self) -> int | None:
        stop = self.passed + self._generation_steps
        return stop if stop < self._experiment.settings.num_steps else None

    def state(self) -> dict[str, Tree]:
        return super().state() | {"latest": self._latest, "count": self._count_in_generation}

    def restore(self, state: Mapping[str, Tree]) -> None:
        super().restore(state)
        self._latest = state["latest"]
        self._count_in_generation = state["count"]

    # Its score.

    def note_episodes(
        self, scores: Sequence[float], infos: Sequence[infos.Info], of_evaluation: bool
    ) -> None:
        """A run that is evaluated is scored by its latest evaluation alone."""
        if of_evaluation != bool(self._experiment.settings.eval_steps):
            return
        values = list(scores) if self._objective == RETURN else self._values_in(infos)
        if of_evaluation:
            self._latest = values
        else:
            self._latest = (self._latest + values)[-RECENT_EPISODES:]
        self._count_in_generation += len(values)

    def _values_in(self, last_infos: Sequence[infos.Info]) -> list[float]:
        numbers = (infos.numbers_in(info, [self._objective]) for info in last_infos)
        return [each[self._objective] for each in numbers if each]

    def _score(self) -> float | None:
        if not self._trainer.progress.learner_steps:  # Its returns say nothing of its settings.
            return None
        if self._latest:
            return statistics.fmean(
                self._latest[-max(self._count_in_generation, _FEWEST_EPISODES) :]
            )
        is_evaluated = bool(self._experiment.settings.eval_steps)
        if is_evaluated or self._trainer.progress.episodes >= RECENT_EPISODES:
            raise ConfigError(
                f"No episode has ended with a number or a truth value for {self._objective} in its "
                "info, so the members cannot be ranked. Check --objective, and use a new --run_dir."
            )
        return None

    # The end of a generation.

    def _offer(self, actor_steps: int) -> None:
        trainer = self._trainer
        offer = Offer(
            learner=steerable.arrays_without_values(trainer.learning.save()),
            params=trainer.learning.params(),
            statistics=pooled_statistics(trainer.journals),
            learner_steps=trainer.progress.learner_steps,
            objective_values=self._latest,
        )
        standing = Standing(score=self._score(), diverged=False)
        population_files.write_offer(self._run_dir, actor_steps, offer)
        population_files.write_standing(self._run_dir, actor_steps, standing)

    def _wait_for_turn(self, actor_steps: int) -> Turn:
        waiting = activity.doing("waiting for the other members", waiting=True)
        with waiting, self._trainer.meter.paused(), contextlib.closing(bells.Bell()) as bell:
            bell.ring_slot()  # It rings back with the next turn.
            while True:
                turn = population_files.read_turn(self._run_dir)
                if turn.actor_steps > actor_steps:
                    return turn
                interrupts.check()
                bell.wait()

    def pass_stop(self, actor_steps: int, save: Callable[[], object]) -> None:
        save()  # Once every member has come this far, no earlier offer is needed.
        self._offer(actor_steps)
        turn = self._wait_for_turn(actor_steps)
        self._count_in_generation = 0
        # A member that has resumed from an older checkpoint still makes its earlier copies.
        if turn == Turn(actor_steps + self._generation_steps, is_early=True):
            return  # It keeps its state, whatever the others score.
        generations = _population_of(self._run_dir)["generations"]
        entries = next(
            each["members"] for each in generations if each["actor_steps"] == actor_steps
        )
        entry = entries[self._member]
        self._meet_the_others(actor_steps, entries)
        if entry["copied"] is not None:
            self._copy(entry["settings"], _offer_of(self._run_dir, entry["copied"], actor_steps))
            _announce_copy(actor_steps, entry)

    def _copy(self, values: Values, offer: Offer) -> None:
        self._change(values, offer.learner)
        self._latest = offer.objective_values

    def _meet_the_others(self, actor_steps: int, entries: Sequence[Entry]) -> None:
        if not (self._plays_the_others and self._trainer.opponents):
            return
        others = [
            _offer_of(self._run_dir, member, actor_steps).params
            for member, entry in enumerate(entries)
            if member != self._member and not entry["diverged"]
        ]
        self._trainer.opponents.replace_all(others, self._trainer.progress)

    def start_anew(self, replacement: Replacement) -> None:
        self._copy(replacement.entry["settings"], replacement.offer)
        self.passed = replacement.actor_steps
        _announce_copy(replacement.actor_steps, replacement.entry)

    def note_end(self, diverged: bool) -> None:
        stop = self.next_stop() or self._experiment.settings.num_steps
        if diverged:
            population_files.write_standing(
                self._run_dir, stop, Standing(score=None, diverged=True)
            )
        else:
            self._offer(stop)
