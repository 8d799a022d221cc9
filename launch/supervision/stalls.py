"""When a node counts as slow or as stuck, and what the user is told."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from acmelite.errors import RunError
from acmelite.system.activity import Activity

# Time during which the watcher itself stood still, as in a suspended job, is nobody's fault.
_LONGEST_TICK_SECONDS = 1.0


def _ignore(_: Any) -> None:
    pass


@dataclasses.dataclass(frozen=True)
class Supervision:
    """How a launcher watches its nodes, and whom it tells."""

    slow_seconds: float = 10.0  # After this long at one thing, a node is named.
    timeout_seconds: float = 300.0  # After this long, it is given up.
    max_restarts: int = 3  # Per restartable service.
    on_report: Callable[[Any], None] = _ignore
    on_notice: Callable[[str], None] = _ignore
    on_processes: Callable[[Mapping[str, int]], None] = _ignore  # Labels to process ids.
    on_traffic: Callable[[Sequence[tuple[str, Mapping[str, int]]]], None] = _ignore  # On Ray.


class StallMonitor:
    """Times the nodes' activities between calls of `update`."""

    def __init__(self, supervision: Supervision) -> None:
        self._supervision = supervision
        self._ages: dict[tuple[str, int], float] = {}
        self._updated = time.monotonic()

    def update(self, nodes: Mapping[str, Sequence[Activity]]) -> dict[str, RunError]:
        """Names slow nodes, ever less often. Returns an error for each that has timed out."""
        now, before = time.monotonic(), self._ages
        tick, self._updated = min(now - self._updated, _LONGEST_TICK_SECONDS), now
        slow, timeout = self._supervision.slow_seconds, self._supervision.timeout_seconds
        self._ages, stuck = {}, {}
        for label, activities in nodes.items():
            for serial, text, waiting in activities:
                old = before.get((label, serial), 0.0)
                age = self._ages[label, serial] = old + tick * ((label, serial) in before)
                if age >= timeout and not waiting:
                    stuck[label] = RunError(
                        f"{label} has been {text} for {age:.0f} s. If that is normal, raise "
                        "--timeout_seconds."
                    )
        oldest = max(self._ages.values(), default=0.0)
        if int(oldest / slow).bit_length() > int(max(oldest - tick, 0) / slow).bit_length():
            self._supervision.on_notice(f"Slow: {self._describe(nodes)}.")
        return stuck

    def _describe(self, nodes: Mapping[str, Sequence[Activity]]) -> str:
        parts = []
        for label, activities in nodes.items():
            timed = [f"{a.text} ({self._ages[label, a.serial]:.0f} s)" for a in activities]
            parts.append(f"{label} is {' and '.join(timed) or 'waiting for a call'}")
        return "; ".join(parts)
