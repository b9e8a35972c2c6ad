"""Where rows go: the log, metrics.jsonl and TensorBoard."""

import json
import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydl.errors import DTypeError
from pydl.io._files import naming, remove_leftovers, write_atomically
from pydl.train._batches import Row
from pydl.train._config import TrainerConfig
from pydl.train._progress import say
from pydl.train._tensorboard import Board, require_tensorboard

logger = logging.getLogger("pydl")

METRICS_FILE, EARLIER_METRICS_FILE = "metrics.jsonl", "metrics.earlier.jsonl"


def _json_line(row: Row) -> bytes:
    try:  # JSON has no NaN.
        values = {name: float(value) if math.isfinite(value) else None for name, value in row.items()}
    except (TypeError, OverflowError):
        raise DTypeError(f"Trainer: a row of `history` must hold only numbers, but it is {row}.") from None
    return json.dumps(values | {"epoch": int(row["epoch"])}).encode() + b"\n"


class Reporter:
    """A report that cannot be written is never a reason to lose a run."""

    def __init__(self, config: TrainerConfig) -> None:
        self._config = config
        folder = config.checkpoint_dir if config.log_dir is None else config.log_dir
        self._path = None if folder is None else Path(folder, METRICS_FILE)
        self._rows_written: int | None = None  # None if the file is not known to hold the first rows of the history.
        self._board: Board | None = None
        if config.tensorboard_dir is not None:
            require_tensorboard()

    def set_aside(self) -> None:
        """For a run that finds no checkpoint: any rows that are there are not its own to drop."""
        if self._path is not None and os.path.isfile(self._path) and os.path.getsize(self._path):
            with naming(self._path, "write"):
                os.replace(self._path, self._path.with_name(EARLIER_METRICS_FILE))
            logger.warning("%s: no checkpoint goes with it, so it is now %s.", self._path, EARLIER_METRICS_FILE)

    @contextmanager
    def opened(self, history: list[Row]) -> Iterator[None]:
        """Rows that a killed run wrote after its last checkpoint are dropped, as they will come again."""
        if self._path is not None:
            with naming(self._path.parent, "write"):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                remove_leftovers(self._path)
        self.rewrite(history)
        if (folder := self._config.tensorboard_dir) is not None:
            self._board = Board(folder, len(history) + 1)
        try:
            yield
        finally:
            if self._board is not None:
                self._board.close()
                self._board = None

    def line(self, title: str, values: Mapping[str, float], *notes: str) -> None:
        shown = [f"{name} {value:.4g}" for name, value in values.items() if name != "epoch"]
        say(f"{title}: {', '.join([*shown, *filter(None, notes)])}".replace(", *", " *"), self._config.progress)

    def rewrite(self, history: list[Row]) -> None:
        self._rows_written = None
        self.record(history)

    def record(self, history: list[Row]) -> None:
        if self._board is not None and history:
            self._board.add(history[-1])
        if self._path is None:
            return
        written, self._rows_written = self._rows_written, None
        try:
            if written is None:
                write_atomically(self._path, map(_json_line, history))
            else:
                with naming(self._path, "write"), open(self._path, "ab") as file:
                    file.writelines(map(_json_line, history[written:]))
            self._rows_written = len(history)
        except OSError as error:
            logger.warning("%s", error)
