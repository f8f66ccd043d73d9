"""TensorBoard events, written without a background thread so that a full disk stops the run cleanly."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class Board:
    """A resumed run adds a file that purges every step and repeats the checkpoint's history.

    Earlier files stay: a server that is reading one stops updating if it disappears.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._files = folder, ExitStack()

    def __enter__(self) -> Board:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def begin(self, history: Sequence[Mapping[str, float]]) -> None:
        path = self._folder / f"events.out.tfevents.{time.time_ns()}.torchtzmg"
        self._records = RecordWriter(self._files.enter_context(path.open("wb")))
        self._write(file_version="brain.Event:2")
        # This tells a server that is already running to forget what it has shown.
        self._write(step=0, session_log=SessionLog(status=SessionLog.START))
        for step, metrics in enumerate(history, 1):
            self.scalars(metrics, step)

    def scalars(self, metrics: Mapping[str, float], step: int) -> None:
        self._write(
            step=step, summary=Summary(value=[Summary.Value(tag=t, simple_value=v) for t, v in metrics.items()])
        )

    def image(self, tag: str, png: bytes, step: int) -> None:
        self._write(
            step=step, summary=Summary(value=[Summary.Value(tag=tag, image=Summary.Image(encoded_image_string=png))])
        )

    def _write(self, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **content).SerializeToString())
        self._records.flush()
