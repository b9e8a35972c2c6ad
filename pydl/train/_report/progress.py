"""Progress within a pass: a bar on a terminal, and an occasional plain line anywhere else."""

import logging
import math
import shutil
import sys
import time
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from pydl.train._step.batches import Means
from pydl.utils.data._fingerprint import length_of

logger = logging.getLogger("pydl")

SECONDS_BETWEEN_LINES = 15.0
SECONDS_BETWEEN_REDRAWS = 0.2


def say(text: str, on_screen: bool) -> None:
    """Log a line. If logging is not set up to show it, and `on_screen`, it goes to standard error."""
    if logger.isEnabledFor(logging.INFO) and logger.hasHandlers():
        logger.info("%s", text)
    elif on_screen and sys.stderr is not None:
        with suppress(OSError):  # A log on a full disk, or a pipe that nobody reads, must not end the run.
            tqdm.write(text, file=sys.stderr) if sys.stderr.isatty() else print(text, file=sys.stderr)


class Progress:
    """One pass over `batches`, of which `done` with a total of `weight` were taken before now."""

    def __init__(self, title: str, batches: object, enabled: bool, done: int = 0, weight: float = 0) -> None:
        self._title, self._unit, self._total = title, getattr(batches, "unit", "examples"), length_of(batches)
        self._done_before, self._weight_before, self._done = done, weight, done
        self._started = time.monotonic()
        self._bar = None
        if enabled and sys.stderr is not None and sys.stderr.isatty():
            layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
            layout = layout if self._total else "{desc} {n} batches{postfix}"
            columns, rows = shutil.get_terminal_size()  # tqdm itself draws nothing on a terminal that reports 0 x 0.
            size: dict[str, Any] = {"ncols": (columns or 80) - 1, "nrows": rows or 24, "initial": done}
            self._bar = tqdm(desc=title, total=self._total, bar_format=layout, leave=False, mininterval=0, **size)
        self._pause = SECONDS_BETWEEN_LINES if self._bar is None else SECONDS_BETWEEN_REDRAWS
        self.due = self._started + self._pause if enabled else math.inf

    def speed(self, means: Means) -> str:
        elapsed = max(time.monotonic() - self._started, 1e-9)
        return f"{(means.weight - self._weight_before) / elapsed:,.0f} {self._unit}/s"

    def show(self, done: int, means: Means) -> None:
        now = time.monotonic()
        if now < self.due or not means.weight:
            return
        self.due = now + self._pause
        status = f"{self.speed(means)}, loss {means.values()['loss']:.3f}"
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._total:
            left = (now - self._started) * max(self._total - done, 0) / max(done - self._done_before, 1)
            say(f"{self._title}: {done / self._total:.0%}, {tqdm.format_interval(left)} left, {status}", True)
        else:
            say(f"{self._title}: {done} batches, {status}", True)

    def advance(self, means: Means) -> None:
        self._done += 1
        self.show(self._done, means)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
