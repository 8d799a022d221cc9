"""From where the time went to one sentence: who limits the run, and what to change."""

from collections.abc import Mapping
from typing import NamedTuple

_CORES_FULL = 0.85
_MUCH_WAITING = 0.2
_SUBJECTS = {
    "environment": "the environments",
    "policy": "the actors' inference",
    "learner": "the learner",
    "replay": "replay",
    "checkpoints": "saving checkpoints",
}
_ON_LEARNER = ("learner", "replay", "checkpoints")
_ON_ACTORS = ("environment", "policy")


class Setup(NamedTuple):
    distributed: bool
    schedule: str
    cores: int
    actors: int
    groups: int
    learner_on_cpu: bool
    central: bool = False


class Diagnosis(NamedTuple):
    limited_by: str  # A key of `_SUBJECTS`, "limiter" or "policy_lag".
    sentence: str


def _cure(part: str, setup: Setup, cores_full: bool) -> str:
    if part == "checkpoints":
        return "raise --checkpoint_seconds, or set --checkpoint_replay=never"
    if part == "replay":
        return "lower --samples_per_insert"
    if part == "learner":
        gpu = "use a GPU, more cores or --precision=bfloat16" if setup.learner_on_cpu else ""
        return f"{gpu or 'raise --batch_size'}, or lower --samples_per_insert"
    if part == "policy" and setup.central:
        return "raise --group_size or --inference_groups, or use --inference=actors"
    if part == "policy" and cores_full:
        return "raise --group_size, or use more cores"
    more = "--num_actors" if setup.actors < setup.groups else "--num_groups and --num_actors"
    return f"use more cores, and raise {more} with them" if cores_full else f"raise {more}"


def diagnose(seconds: Mapping[str, float], setup: Setup) -> Diagnosis:
    """`seconds` are the totals of a `Meter` over some time."""

    def share(key: str) -> float:
        return seconds.get(key, 0) / max(seconds["wall"], 1e-9)

    if not setup.distributed:
        part = max(_SUBJECTS, key=share)
        spread = setup.cores > 1 and (part in _ON_ACTORS or share(part) < 0.75)
        cure = "add --run_distributed" if spread else _cure(part, setup, cores_full=True)
        return _named(part, f"{share(part):.0%} of this one process's time", cure)

    on_learner, on_actors = max(_ON_LEARNER, key=share), max(_ON_ACTORS, key=share)
    cpu = share("cpu/learner") + share("cpu/actors")
    if cpu >= _CORES_FULL * setup.cores:
        portions = {
            part: share(f"cpu/{side}") / cpu * share(part) / max(sum(map(share, parts)), 1e-9)
            for side, parts in (("learner", _ON_LEARNER), ("actors", _ON_ACTORS))
            for part in parts
        }
        part = max(portions, key=portions.__getitem__)
        cores = "the one core is" if setup.cores == 1 else f"all {setup.cores} cores are"
        evidence = f"{cores} busy, and the largest share, {portions[part]:.0%}, goes there"
        return _named(part, evidence, _cure(part, setup, cores_full=True))

    lane = max((key for key in seconds if key.startswith("lane/")), key=share, default="lane/0/0")
    waiting, idle = share("waiting"), max(1 - share(lane), 0)
    if min(waiting, idle) > _MUCH_WAITING:
        evidence = f"the learner waits {waiting:.0%} of the time, and the actors {idle:.0%}"
        if setup.schedule == "free":
            sentence = f"Limited by a tight limiter ({evidence}): raise --error_buffer."
            return Diagnosis("limiter", sentence)
        sentence = f"Limited by taking turns ({evidence}): raise --policy_lag."
        return Diagnosis("policy_lag", sentence)
    if waiting > idle:
        node = "the inference node" if setup.central else f"actor/{lane.split('/')[1]}"
        evidence = f"the learner waits {waiting:.0%} of the time for {node}"
        return _named(on_actors, evidence, _cure(on_actors, setup, cores_full=False))
    evidence = f"the actors wait {idle:.0%} of the time"
    return _named(on_learner, evidence, _cure(on_learner, setup, cores_full=False))


def _named(part: str, evidence: str, cure: str) -> Diagnosis:
    return Diagnosis(part, f"Limited by {_SUBJECTS[part]} ({evidence}): {cure}.")
