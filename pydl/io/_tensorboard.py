"""Writing rows of numbers as TensorBoard events."""

import logging
import math
import os
import time
from contextlib import suppress
from typing import Any

from pydl._extras import import_extra
from pydl.io._files import PathArgument, naming

logger = logging.getLogger("pydl")


def require_tensorboard() -> Any:
    return import_extra("tensorboardX", "tensorboard", "`tensorboard_dir`")


class Board:
    """It writes in the caller's thread. On a full disk `SummaryWriter`'s own would die, and its queue then block."""

    def __init__(self, folder: PathArgument, first_epoch: int | None) -> None:
        self._folder, self._library = folder, require_tensorboard()
        self._events = self._library.proto.event_pb2
        with naming(folder, "write"):  # As an absolute path, it cannot be taken for the address of a bucket.
            os.makedirs(folder, exist_ok=True)
            path = os.path.join(os.path.abspath(folder), f"events.out.tfevents.{time.time():.6f}")
            self._file = self._library.record_writer.RecordWriter(path)
        self._write(0, file_version="brain.Event:2")
        if first_epoch is not None:  # This hides what a killed run wrote after its last checkpoint.
            self._write(first_epoch, session_log=self._events.SessionLog(status=self._events.SessionLog.START))

    def _write(self, epoch: int, **fields: Any) -> None:
        try:
            with naming(self._folder, "write"):
                self._file.write(self._events.Event(wall_time=time.time(), step=epoch, **fields).SerializeToString())
                self._file.flush()
        except OSError as error:
            logger.warning("%s", error)

    def add(self, row: dict[str, float]) -> None:
        shown = {name: value for name, value in row.items() if name != "epoch" and math.isfinite(value)}
        values = [self._library.summary.scalar(name, float(value)).value[0] for name, value in shown.items()]
        self._write(math.ceil(row["epoch"]), summary={"value": values})

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
