"""The loop of a population: every member trains for a generation, and then the worst copy."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from acmelite import launch
from acmelite.errors import RunError
from acmelite.launch import context
from acmelite.launch.supervision.supervisor import SAVING
from acmelite.runner.storage import population_files
from acmelite.runner.storage.population_files import Generation, PopulationRecord, Standing, Turn
from acmelite.sweep.population.selection import Selection, winner
from acmelite.sweep.run_process import OUTPUT
from acmelite.system import activity, interrupts

_GENERATIONS_OF_OFFERS = 3  # A member whose latest checkpoints are damaged needs the earlier ones.


class Decided(NamedTuple):
    """What the launching process is told of each generation but the last."""

    generation: Generation


class _Training(NamedTuple):
    member: int
    turn: Turn
    call: launch.Call


class _Slots:
    """Member i is always in slot i, counted round the slots, where its process waits for it."""

    def __init__(
        self, handles: Sequence[launch.Handle], population: Path, selection: Selection
    ) -> None:
        self._handles = handles
        self._selection = selection
        members = range(selection.settings.size)
        self._folders = [population_files.member_folder(population, each) for each in members]
        self._clients: dict[int, launch.Client] = {}
        self._under_way: dict[int, _Training] = {}  # By slot.
        self._standings: dict[int, list[Standing | None]] = {}  # By the generation's end.

    def train_all(self, stop: int, is_last: bool, next_stop: int | None = None) -> list[Standing]:
        """Trains the members that have no standing at `stop` yet.

        With `next_stop`, an idle slot begins the generation that ends there, for a member that is
        certain to copy nobody. That changes no result.
        """
        while self._without_standing(stop):
            self._begin_in_idle_slots(self._without_standing(stop), Turn(stop, False), is_last)
            if next_stop is not None:
                staying = self._selection.certain_to_stay(self._standings_at(stop))
                early = [each for each in self._without_standing(next_stop) if each in staying]
                self._begin_in_idle_slots(early, Turn(next_stop, is_early=True), is_last=False)
            self._wait_for_a_turn_to_end()
        return cast(list[Standing], self._standings.pop(stop))

    def _standings_at(self, stop: int) -> list[Standing | None]:
        """Those from before this start, and those of the turns that have ended since."""
        if stop not in self._standings:
            read = population_files.read_standing
            self._standings[stop] = [read(folder, stop) for folder in self._folders]
        return self._standings[stop]

    def _without_standing(self, stop: int) -> list[int]:
        return [member for member, found in enumerate(self._standings_at(stop)) if found is None]

    def _begin_in_idle_slots(self, members: Sequence[int], turn: Turn, is_last: bool) -> None:
        for member in members:
            slot = member % len(self._handles)
            if slot in self._under_way:
                continue
            if slot not in self._clients:
                self._clients[slot] = self._handles[slot].connect()
            call = self._clients[slot].call("train", member, turn, is_last)
            self._under_way[slot] = _Training(member, turn, call)

    def _wait_for_a_turn_to_end(self) -> None:
        slots = list(self._under_way)
        index = context.current().first_done([self._under_way[slot].call for slot in slots])
        interrupts.check()
        member, turn, call = self._under_way.pop(slots[index])
        try:
            self._check(member, call.result())
        except launch.NodeLostError:  # The supervisor replaces the slot, or ends the program.
            del self._clients[slots[index]]
            time.sleep(interrupts.POLL_SECONDS)
            return
        standing = self._read_standing(self._folders[member], turn.actor_steps)
        self._standings_at(turn.actor_steps)[member] = standing

    def _check(self, member: int, failure: str | None) -> None:
        if failure:
            raise RunError(
                f"Member {member} failed: {failure} {self._folders[member] / OUTPUT} has its "
                "output. Every member keeps its checkpoints."
            )

    def _read_standing(self, folder: Path, actor_steps: int) -> Standing:
        """A network file system may show another host's file late."""
        with activity.doing(f"waiting to see the standing in {folder}"):
            while (standing := population_files.read_standing(folder, actor_steps)) is None:
                interrupts.check()
                time.sleep(interrupts.POLL_SECONDS)
        return standing

    def remove_offers_before(self, actor_steps: int) -> None:
        for folder in self._folders:
            population_files.remove_offers_before(folder, actor_steps)

    def wait_until_saved(self) -> None:
        with activity.doing(f"{SAVING} the members under way"):
            while not all(each.call.done() for each in self._under_way.values()):
                time.sleep(interrupts.POLL_SECONDS)


def _require_a_survivor(standings: Sequence[Standing], actor_steps: int) -> None:
    if all(standing["diverged"] for standing in standings):
        raise RunError(
            f"Every member diverged before step {actor_steps:,}, so none is left to copy. Each "
            f"one's {OUTPUT} says how. Start a new population, with a lower --learning_rate."
        )


def _evolve(
    slots: _Slots,
    population: Path,
    record: PopulationRecord,
    selection: Selection,
    play_each_other: bool,
) -> None:
    generations = record["generations"]
    period = record["rules"]["generation_steps"]
    for stop in range((len(generations) + 1) * period, record["num_steps"], period):
        # Members that play each other cannot go on until they have everybody's state.
        next_stop = None if play_each_other else population_files.early_turns_end(record, stop)
        standings = slots.train_all(stop, is_last=False, next_stop=next_stop)
        _require_a_survivor(standings, stop)
        values = population_files.latest_settings(record)
        generation = Generation(actor_steps=stop, members=selection.decide(stop, standings, values))
        generations.append(generation)
        population_files.write(population, record)
        slots.remove_offers_before(stop - (_GENERATIONS_OF_OFFERS - 1) * period)
        launch.report(Decided(generation))
    standings = slots.train_all(record["num_steps"], is_last=True)
    _require_a_survivor(standings, record["num_steps"])
    record["winner"] = winner(record, standings)
    record["end"] = standings
    population_files.write(population, record)


def coordinate(
    handles: Sequence[launch.Handle],
    population: str,
    record: PopulationRecord,
    selection: Selection,
    play_each_other: bool,
) -> None:
    slots = _Slots(handles, Path(population), selection)
    try:
        _evolve(slots, Path(population), record, selection, play_each_other)
    finally:
        if interrupts.reason():
            slots.wait_until_saved()
