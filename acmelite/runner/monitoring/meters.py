"""What a run counts: its progress, which checkpoints keep, and where its time goes."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from acmelite.runner.actors.actor import Effort

RECENT_EPISODES = 100


@dataclasses.dataclass(frozen=True)
class Summary:
    """What `run` returns, and summary.json holds."""

    actor_steps: int
    learner_steps: int
    episodes: int
    samples_per_insert: float | None
    params_sha256: str
    steps_per_second: float | None  # After warm-up, since the run last started.
    mean_return: float | None  # Of the last 100 episodes.
    reproducible: bool
    not_reproducible_because: list[str]
    finished: bool
    seconds: float
    limited_by: str | None
    bottleneck: str | None
    time_shares: dict[str, float]
    run_dir: str


@dataclasses.dataclass
class Progress:
    actor_steps: int = 0
    learner_steps: int = 0
    unrolls: int = 0
    episodes: int = 0
    inserts: int = 0  # These two outlive a table that was not saved.
    samples: int = 0
    seconds: float = 0.0
    recent_returns: list[float] = dataclasses.field(default_factory=list)
    not_reproducible_because: list[str] = dataclasses.field(default_factory=list)
    speed: dict[str, Any] = dataclasses.field(default_factory=dict)  # Part of the summary.

    @property
    def mean_return(self) -> float | None:
        return sum(self.recent_returns) / len(self.recent_returns) if self.recent_returns else None

    @property
    def samples_per_insert(self) -> float | None:
        return self.samples / self.inserts if self.inserts else None


Totals = dict[str, float]


class Meter:
    """Running totals since this process started. The difference of two readings covers a period."""

    def __init__(self) -> None:
        self._totals: collections.defaultdict[str, float] = collections.defaultdict(float)
        self._actor_cpu: dict[tuple[int, int], float] = {}

    def add(self, key: str, amount: float) -> None:
        self._totals[key] += amount

    @contextlib.contextmanager
    def timing(self, key: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._totals[key] += time.perf_counter() - start

    def add_effort(self, actor: int, lane: int, effort: Effort) -> None:
        self.add("environment", effort.environment)
        self.add("policy", effort.policy)
        self.add(f"lane/{actor}/{lane}", effort.environment + effort.policy)
        process = actor, effort.process
        known = self._actor_cpu.get(process, effort.total_cpu)  # Lanes report out of order.
        self.add("cpu/actors", max(effort.total_cpu - known, 0))
        self._actor_cpu[process] = max(known, effort.total_cpu)

    def read(self) -> Totals:
        return {**self._totals, "wall": time.perf_counter(), "cpu/learner": time.process_time()}

    def since(self, earlier: Totals) -> Totals:
        return {key: value - earlier.get(key, 0) for key, value in self.read().items()}
