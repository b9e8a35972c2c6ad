"""Where rows go: the log, metrics.jsonl and TensorBoard."""

import json
import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pydl.errors import DTypeError
from pydl.io._files import naming, remove_leftovers, write_atomically
from pydl.io._tensorboard import Board, require_tensorboard
from pydl.train._config import TrainerConfig
from pydl.train._report.progress import say
from pydl.train._step.batches import Row

logger = logging.getLogger("pydl")

METRICS_FILE = "metrics.jsonl"


def _json_line(row: Row) -> bytes:
    try:  # JSON has no NaN.
        values = {name: float(value) if math.isfinite(value) else None for name, value in row.items()}
    except (TypeError, OverflowError):
        raise DTypeError(f"Trainer: a row of `history` must hold only numbers, but it is {row}.") from None
    return json.dumps(values | {"epoch": row["epoch"] if row["epoch"] % 1 else int(row["epoch"])}).encode() + b"\n"


def _set_aside(path: Path, history: list[Row] | None) -> None:
    """Unless its rows are those of the run that is going on with `history`."""
    if not path.is_file() or not path.stat().st_size:
        return
    with open(path, "rb") as file, suppress(AttributeError, RecursionError, ValueError):
        if history and json.loads(file.readline()).get("loss") == json.loads(_json_line(history[0])).get("loss"):
            return
    names = (path.with_name(f"metrics.earlier{f'.{number}' * (number > 1)}.jsonl") for number in count(1))
    os.replace(path, free := next(name for name in names if not os.path.lexists(name)))
    logger.warning("%s: it is from another run, so it is now %s.", path, free.name)


class Reporter:
    """A report that cannot be written is never a reason to lose a run."""

    def __init__(self, config: TrainerConfig) -> None:
        self._config = config
        self.folder = config.checkpoint_dir if config.log_dir is None else config.log_dir
        self._path = None if self.folder is None else Path(self.folder, METRICS_FILE)
        self._rows_written: int | None = None  # None if the file is not known to hold the first rows of the history.
        self._board: Board | None = None
        if config.tensorboard_dir is not None:
            require_tensorboard()

    @contextmanager
    def opened(self, history: list[Row], is_continued: bool) -> Iterator[None]:
        """Rows that a killed run wrote after its last checkpoint are dropped, as they will come again."""
        if self._path is not None:
            with naming(self._path, "write"):
                remove_leftovers(self._path)
                if history or not is_continued or self.folder != self._config.checkpoint_dir:
                    _set_aside(self._path, history if is_continued else None)
        self._rows_written = None
        self.record(history)
        if (folder := self._config.tensorboard_dir) is not None:
            self._board = Board(folder, len(history) + 1 if is_continued else None)
        try:
            yield
        finally:
            if self._board is not None:
                self._board.close()
                self._board = None

    def line(self, title: str, values: Mapping[str, float], *notes: str) -> None:
        shown = [f"{name} {value:.4g}" for name, value in values.items() if name != "epoch"]
        say(f"{title}: {', '.join([*shown, *filter(None, notes)])}".replace(", *", " *"), self._config.progress)

    def record(self, history: list[Row], test: Row | None = None) -> None:
        """If `history` has gained the final `test`, which may belong to any epoch, the file is written anew."""
        if self._board is not None and history:
            self._board.add(test or history[-1])
        if self._path is None:
            return
        written, self._rows_written = self._rows_written, None
        try:
            if written is None or test:
                write_atomically(self._path, map(_json_line, history))
            else:
                with naming(self._path, "write"), open(self._path, "ab") as file:
                    file.writelines(map(_json_line, history[written:]))
            self._rows_written = len(history)
        except OSError as error:
            logger.warning("%s", error)
