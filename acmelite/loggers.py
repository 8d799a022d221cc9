"""The interface through which a run's figures reach a service, and TensorBoard behind it."""

import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorboardX.proto.event_pb2 import Event

__all__ = ["Logger"]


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


class TensorBoard(Logger):
    """Event files in the run's `tensorboard` folder."""

    def start(self, run_dir: Path, config: Mapping[str, Any], actor_steps: int) -> None:
        # SummaryWriter is avoided, as a killed run would leave its queue's semaphores behind.
        from tensorboardX import record_writer
        from tensorboardX.proto import event_pb2

        self._event = event_pb2.Event
        folder = run_dir.absolute() / "tensorboard"
        folder.mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._writer = record_writer.RecordWriter(os.fspath(folder / name))
        self._add(self._event(file_version="brain.Event:2"))
        # TensorBoard then hides what an earlier start logged beyond this step.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._add(self._event(step=actor_steps + 1, session_log=restart))

    def _add(self, event: "Event") -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def write(self, actor_steps: int, values: Mapping[str, float]) -> None:
        event = self._event(step=actor_steps)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._add(event)

    def close(self) -> None:
        self._writer.close()
