"""What a population stores: population.json, and what each member offers the others.

A generation is named by the count of steps at which it ends. In each of them:

1. A slot gives a member the turn, and the member trains up to that count.
2. The member saves a checkpoint, writes its offer and then its standing, and waits.
3. Once all standings are there, the coordinator adds the generation to the record.
4. With its next turn, the member reads the record, and copies the offer that it is told to.

A member that is certain to copy nobody may get its next turn before step 3. It then skips step 4.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import safetensors
import safetensors.numpy

from acmelite.environments import normalizers
from acmelite.errors import ConfigError
from acmelite.runner.storage import atomic, tensors, versions
from acmelite.runner.storage.formats import POPULATION, read_json
from acmelite.trees import Tree

_OFFERS = "offers"
_TURN = ".turn"


class Standing(TypedDict):
    """How a member did in a generation."""

    score: float | None  # None if it has no episode to go by.
    diverged: bool


class Entry(Standing):
    """With what was decided for the member at the generation's end."""

    copied: int | None  # The member whose state it takes.
    settings: dict[str, float]  # With which it goes on.


class Generation(TypedDict):
    actor_steps: int  # At which it ends.
    members: list[Entry]


class PopulationRecord(TypedDict):
    """population.json."""

    format_version: int
    agent: str
    hyperparameters: dict[str, Any]  # Before any is mutated.
    environment: dict[str, Any]
    seed: int
    num_steps: int
    rules: dict[str, Any]  # The `PopulationSettings` that decide the result.
    start: list[dict[str, float]]  # Each member's first settings.
    generations: list[Generation]
    end: list[Standing] | None  # Once every member has its steps.
    winner: int | None


class Offer(NamedTuple):
    """What a member that copies this one takes. The names of the fields are stored."""

    learner: dict[str, np.ndarray]
    params: Tree
    statistics: normalizers.Statistics
    learner_steps: int
    objective_values: list[float]  # Of its latest episodes.


class Change(NamedTuple):
    """From this count of steps on, a run has these settings."""

    actor_steps: int
    settings: dict[str, float]


class Turn(NamedTuple):
    """Lets a member train."""

    actor_steps: int  # Up to this count.
    is_early: bool  # It was given before the generation before it was decided.


def member_folder(population: Path, member: int) -> Path:
    return population / f"member{member}"


def read(population: Path) -> PopulationRecord | None:
    path = population / POPULATION
    if not path.exists():
        return None
    record: PopulationRecord = read_json(path)
    versions.refuse_newer(path, record.get("format_version"), versions.POPULATION_FORMAT)
    if not record.keys() >= PopulationRecord.__annotations__.keys():
        raise ConfigError(
            f"{path} is not as acmelite writes it. Put the original back, or use another folder."
        )
    return record


def write(population: Path, record: PopulationRecord) -> None:
    atomic.replace_json(population / POPULATION, record)


def end_of_generation_under_way(record: PopulationRecord) -> int:
    period: int = record["rules"]["generation_steps"]
    return min((len(record["generations"]) + 1) * period, record["num_steps"])


def early_turns_end(record: PopulationRecord, stop: int) -> int | None:
    """The end of the generation after the one that ends at `stop`, unless that is the last.

    The last one never begins early, so no member ends its run before every decision is recorded.
    """
    next_stop: int = stop + record["rules"]["generation_steps"]
    return next_stop if next_stop < record["num_steps"] else None


def furthest_turn(record: PopulationRecord) -> int:
    """No member has been let past this count, even by an early turn."""
    stop = end_of_generation_under_way(record)
    return early_turns_end(record, stop) or stop


def latest_settings(record: PopulationRecord) -> list[dict[str, float]]:
    """Of each member."""
    if not record["generations"]:
        return record["start"]
    return [entry["settings"] for entry in record["generations"][-1]["members"]]


def schedule_of(record: PopulationRecord, member: int) -> list[Change]:
    """The settings with which that member's state was trained, in whichever member it then was."""
    changes = []
    for generation in reversed(record["generations"]):
        entry = generation["members"][member]
        if entry["copied"] is not None:
            changes.append(Change(generation["actor_steps"], entry["settings"]))
            member = entry["copied"]
    return [Change(0, record["start"][member]), *reversed(changes)]


def _offer_path(run_dir: Path, actor_steps: int, suffix: str) -> Path:
    return run_dir / _OFFERS / f"{actor_steps:012}{suffix}"


def _write_among_offers(path: Path, data: bytes) -> None:
    with atomic.writing(path):
        path.parent.mkdir(exist_ok=True)
    atomic.replace(path, data)


def write_offer(run_dir: Path, actor_steps: int, offer: Offer) -> None:
    data = safetensors.numpy.save(tensors.from_tree(offer._asdict()))
    _write_among_offers(_offer_path(run_dir, actor_steps, ".safetensors"), data)


def read_offer(run_dir: Path, actor_steps: int) -> Offer:
    path = _offer_path(run_dir, actor_steps, ".safetensors")
    try:
        return Offer(**tensors.to_tree(safetensors.numpy.load(path.read_bytes())))
    except (OSError, safetensors.SafetensorError) as error:
        raise ConfigError(
            f"Another member needs {path}, which cannot be read: {error}. Restore it from a copy, "
            "or start a new population with --init_from."
        ) from error


def remove_offers_before(run_dir: Path, actor_steps: int) -> None:
    for path in (run_dir / _OFFERS).glob("*"):
        if path.stem.isdecimal() and int(path.stem) < actor_steps:
            with atomic.writing(path):
                path.unlink()


def write_standing(run_dir: Path, actor_steps: int, standing: Standing) -> None:
    """The first one stays, as early turns may rest on it. An inexact resume could give another."""
    path = _offer_path(run_dir, actor_steps, ".json")
    if not path.exists():
        _write_among_offers(path, json.dumps(standing).encode())


def read_standing(run_dir: Path, actor_steps: int) -> Standing | None:
    standing: Standing | None = read_json(_offer_path(run_dir, actor_steps, ".json")) or None
    return standing


def give_turn(run_dir: Path, turn: Turn) -> None:
    atomic.replace_json(run_dir / _TURN, turn)


def read_turn(run_dir: Path) -> Turn:
    return Turn(*json.loads((run_dir / _TURN).read_bytes()))
