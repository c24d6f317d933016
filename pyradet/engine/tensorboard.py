"""TensorBoard's event file, written in the trainer's own thread so that a full disk is an error like any other."""

import os
import time
from pathlib import Path

from detectron2.utils.events import EventWriter, get_event_storage
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class TensorboardWriter(EventWriter):
    """Writes the scalars, smoothed over `window` steps. Those of an earlier attempt from step `start` on are hidden."""

    def __init__(self, folder: Path, window: int, start: int) -> None:
        folder.mkdir(exist_ok=True)
        self.window = window
        self._last_step = -1
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}.{os.getpid()}").open("wb", 0))
        self._write(file_version="brain.Event:2")
        self._write(step=start, session_log=SessionLog(status=SessionLog.START))

    def _write(self, **fields: object) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def write(self) -> None:
        storage = get_event_storage()
        for name, (value, step) in storage.latest_with_smoothing_hint(self.window).items():
            if step > self._last_step:
                self._write(step=step, summary=Summary(value=[Summary.Value(tag=name, simple_value=value)]))
        self._last_step = storage.iter

    def close(self) -> None:
        self._records.close()
