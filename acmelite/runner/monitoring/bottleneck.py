"""From where the time went to one sentence: who limits the run, and what to change."""

from collections.abc import Mapping
from typing import NamedTuple

from acmelite.runner.monitoring.levers import Levers
from acmelite.runner.planning import agent_flags

_CORES_FULL = 0.85
_MUCH_WAITING = 0.2
_MOST_OF_THE_TIME = 0.75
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
    levers: Levers = Levers()


class Diagnosis(NamedTuple):
    limited_by: str  # A key of `_SUBJECTS`, "limiter" or "policy_lag".
    sentence: str


class _Cures(NamedTuple):
    harmless: list[str]
    decisive: list[str]  # These change the result.


def _for_checkpoints(levers: Levers) -> _Cures:
    cures = _Cures(["raise --checkpoint_seconds"], [])
    if levers.checkpoint_replay:
        cures.decisive.append("set --checkpoint_replay=never and resume with empty tables")
    return cures


def _for_replay(levers: Levers, has_idle_cores: bool) -> _Cures:
    larger = ["group_size", "batch_size"]
    if levers.priority_period:
        larger.append("priority_period")
    cures = _Cures([], [f"raise {levers.spell(*larger)}"])
    if levers.replay:
        cures.decisive.insert(0, "use --replay=embedded")
    if levers.frame_storage:
        cures.harmless.append("use --frame_storage=raw")
    if levers.prefetch and has_idle_cores:
        cures.harmless.append("use --prefetch=2")
    return cures


def _for_learner(setup: Setup, has_idle_cores: bool) -> _Cures:
    cures, levers = _Cures([], []), setup.levers
    if not setup.learner_on_cpu:
        cures.decisive.append(f"raise {levers.spell('batch_size')}")
    else:
        cures.decisive.append("use a GPU")
        if not has_idle_cores:
            cures.harmless.append("use more cores")
    if levers.precision:
        cures.decisive.append("use --precision=bfloat16")
    if levers.reuse:
        cures.decisive.append(f"lower {levers.spell(levers.reuse)}")
    return cures


def _for_central_inference(levers: Levers) -> _Cures:
    cures = _Cures([], [f"raise {levers.spell('group_size')}", "use --inference=actors"])
    if levers.inference_groups:
        cures.decisive.insert(1, "raise --inference_groups")
    return cures


def _for_actors(part: str, setup: Setup, has_idle_cores: bool) -> _Cures:
    cures, levers = _Cures([], []), setup.levers
    if not setup.distributed:
        cures.harmless.append("use more cores, with --run_distributed")
    elif setup.actors < setup.groups:
        more = "raise --num_actors"
        cures.harmless.append(more if has_idle_cores else f"use more cores and {more} with them")
    elif has_idle_cores:
        cures.decisive.append(f"raise {levers.spell('num_groups')} and --num_actors")
    else:
        cures.harmless.append("use more cores")
    if part == "policy" and not has_idle_cores:
        cures.decisive.append(f"raise {levers.spell('group_size')}")
    return cures


def _cures(part: str, setup: Setup, has_idle_cores: bool) -> _Cures:
    if part == "checkpoints":
        return _for_checkpoints(setup.levers)
    if part == "replay":
        return _for_replay(setup.levers, has_idle_cores)
    if part == "learner":
        return _for_learner(setup, has_idle_cores)
    if part == "policy" and setup.central:
        return _for_central_inference(setup.levers)
    return _for_actors(part, setup, has_idle_cores)


def _taking_turns(evidence: str, setup: Setup) -> Diagnosis:
    levers = setup.levers
    if setup.schedule == "free":
        cause, subject = "limiter", "a tight limiter"
        cure = f"raise {levers.spell('error_buffer')} above {levers.error_buffer:.0f}"
    else:
        cause, subject = "policy_lag", "taking turns"
        cure = f"raise {levers.spell('policy_lag')}"
    return Diagnosis(cause, f"Limited by {subject} ({evidence}): {agent_flags.advice([], [cure])}.")


def diagnose(seconds: Mapping[str, float], setup: Setup) -> Diagnosis:
    """`seconds` are the totals of a `Meter` over some time."""

    def share(key: str) -> float:
        return seconds.get(key, 0) / max(seconds["wall"], 1e-9)

    if not setup.distributed:
        part = max(_SUBJECTS, key=share)
        evidence = f"{share(part):.0%} of this one process's time"
        has_idle_cores = setup.cores > 1 and share("cpu/learner") < _CORES_FULL * setup.cores
        if has_idle_cores and (part in _ON_ACTORS or share(part) < _MOST_OF_THE_TIME):
            return _named(part, evidence, _Cures(["add --run_distributed"], []))
        return _named(part, evidence, _cures(part, setup, has_idle_cores))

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
        return _named(part, evidence, _cures(part, setup, has_idle_cores=False))

    lane = max((key for key in seconds if key.startswith("lane/")), key=share, default="lane/0/0")
    waiting, idle = share("waiting"), max(1 - share(lane), 0)
    if min(waiting, idle) > _MUCH_WAITING:
        evidence = f"the learner waits {waiting:.0%} of the time, and the actors {idle:.0%}"
        return _taking_turns(evidence, setup)
    if waiting > idle:
        node = "the inference node" if setup.central else f"actor/{lane.split('/')[1]}"
        evidence = f"the learner waits {waiting:.0%} of the time for {node}"
        return _named(on_actors, evidence, _cures(on_actors, setup, has_idle_cores=True))
    evidence = f"the actors wait {idle:.0%} of the time"
    return _named(on_learner, evidence, _cures(on_learner, setup, has_idle_cores=True))


def _named(part: str, evidence: str, cures: _Cures) -> Diagnosis:
    advice = agent_flags.advice(cures.harmless, cures.decisive)
    return Diagnosis(part, f"Limited by {_SUBJECTS[part]} ({evidence}): {advice}.")
