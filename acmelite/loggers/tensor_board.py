"""The logger that every run has, unless it is turned off."""

import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acmelite.loggers.base import Logger

if TYPE_CHECKING:
    from tensorboardX.proto.event_pb2 import Event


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
