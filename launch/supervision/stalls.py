"""When a node counts as slow or as stuck, and what the user is told."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from acmelite.errors import RunError
from acmelite.system.activity import Activity
from acmelite.trees import Tree

# Time during which the watcher itself stood still, as in a suspended job, is nobody's fault.
_LONGEST_TICK_SECONDS = 1.0


class Traffic(NamedTuple):
    """The bytes that one process of a node has sent to other hosts, on Ray."""

    label: str
    counts: Mapping[str, int]  # Of `raw_bytes`, `sent_bytes` and `published_bytes`.


def _ignore(_: object) -> None:
    pass


@dataclasses.dataclass(frozen=True)
class Supervision:
    """How a launcher watches its nodes, and whom it tells."""

    slow_seconds: float = 10.0  # After this long at one thing, a node is named.
    timeout_seconds: float = 300.0  # After this long, it is given up.
    max_restarts: int = 3  # Per restartable service.
    on_report: Callable[[Tree], None] = _ignore
    on_notice: Callable[[str], None] = _ignore
    on_processes: Callable[[Mapping[str, int]], None] = _ignore  # Labels to process ids.
    on_traffic: Callable[[Sequence[Traffic]], None] = _ignore  # At the end, on Ray.


class _ActivityId(NamedTuple):
    label: str
    serial: int


class StallMonitor:
    """Times the nodes' activities between calls of `update`."""

    def __init__(self, supervision: Supervision) -> None:
        self._supervision = supervision
        self._age_seconds: dict[_ActivityId, float] = {}
        self._updated_at = time.monotonic()

    def update(self, nodes: Mapping[str, Sequence[Activity]]) -> dict[str, RunError]:
        """Names slow nodes, ever less often. Returns an error for each that has timed out."""
        now = time.monotonic()
        tick_seconds = min(now - self._updated_at, _LONGEST_TICK_SECONDS)
        self._updated_at = now
        self._age_seconds = self._aged(nodes, tick_seconds)
        oldest = max(self._age_seconds.values(), default=0.0)
        if self._notices_due(oldest) > self._notices_due(max(oldest - tick_seconds, 0)):
            self._supervision.on_notice(f"Slow: {self._describe(nodes)}.")
        return self._timed_out(nodes)

    def _aged(
        self, nodes: Mapping[str, Sequence[Activity]], tick_seconds: float
    ) -> dict[_ActivityId, float]:
        """Activities that go on are a tick older, new ones start at 0, and the rest are dropped."""
        ages = {}
        for label, activities in nodes.items():
            for activity in activities:
                key = _ActivityId(label, activity.serial)
                ages[key] = self._age_seconds[key] + tick_seconds if key in self._age_seconds else 0
        return ages

    def _age_of(self, label: str, activity: Activity) -> float:
        return self._age_seconds[_ActivityId(label, activity.serial)]

    def _notices_due(self, age_seconds: float) -> int:
        """A notice is due after 1, 2, 4, 8 and so on times `slow_seconds`."""
        return int(age_seconds / self._supervision.slow_seconds).bit_length()

    def _timed_out(self, nodes: Mapping[str, Sequence[Activity]]) -> dict[str, RunError]:
        stuck = {}
        for label, activities in nodes.items():
            for activity in activities:
                age = self._age_of(label, activity)
                if age >= self._supervision.timeout_seconds and not activity.waiting:
                    stuck[label] = RunError(
                        f"{label} has been {activity.text} for {age:.0f} s. If that is normal, "
                        "raise --timeout_seconds."
                    )
        return stuck

    def _describe(self, nodes: Mapping[str, Sequence[Activity]]) -> str:
        parts = []
        for label, activities in nodes.items():
            timed = [f"{each.text} ({self._age_of(label, each):.0f} s)" for each in activities]
            parts.append(f"{label} is {' and '.join(timed) or 'waiting for a call'}")
        return "; ".join(parts)
