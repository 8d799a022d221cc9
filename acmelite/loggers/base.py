"""The interface through which a run's figures reach a service."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Logger:
    """Override what you need. It is called on a thread of its own, so it cannot slow a run.

    If a method raises, the run says so and goes on without this logger.
    """

    def start(self, run_dir: Path, config: Mapping[str, Any], actor_steps: int) -> None:
        """A resumed run starts at `actor_steps`: what was logged beyond them no longer counts."""

    def write(self, actor_steps: int, values: Mapping[str, float]) -> None:
        """Names look like `train/mean_return`. Evaluations arrive late, with their own steps."""

    def close(self) -> None:
        """The run has ended, and everything has been written."""

    def close_early(self) -> None:
        """In place of `close`, after a signal or an error. The run waits half a second for it."""
        self.close()
