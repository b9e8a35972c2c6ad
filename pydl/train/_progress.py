"""Progress on standard error: a bar on a terminal, and an occasional plain line anywhere else."""

import shutil
import sys
import time
from collections.abc import Sized
from typing import Any

from tqdm import tqdm

from pydl.train._batches import Means

SECONDS_BETWEEN_LINES = 15.0
SECONDS_BETWEEN_REDRAWS = 0.2


class Progress:
    """One pass over `batches`. `unit` is what a batch's weight counts."""

    def __init__(self, title: str, batches: object, unit: str, enabled: bool) -> None:
        self._title, self._unit, self._enabled = title, unit, enabled
        self._total = len(batches) if isinstance(batches, Sized) else None
        self._done = 0
        self._started = self._last_shown = time.monotonic()
        self._bar = None
        if enabled and sys.stderr is not None and sys.stderr.isatty():
            layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
            layout = layout if self._total else "{desc} {n} batches{postfix}"
            columns, rows = shutil.get_terminal_size()  # tqdm itself draws nothing on a terminal that reports 0 x 0.
            size: dict[str, Any] = {"ncols": (columns or 80) - 1, "nrows": rows or 24}
            self._bar = tqdm(desc=title, total=self._total, bar_format=layout, leave=False, mininterval=0, **size)

    def advance(self, means: Means) -> None:
        self._done += 1
        now = time.monotonic()
        pause = SECONDS_BETWEEN_LINES if self._bar is None else SECONDS_BETWEEN_REDRAWS
        if not self._enabled or now - self._last_shown < pause or not means.weight:
            return
        self._last_shown, elapsed = now, now - self._started
        status = f"{means.weight / elapsed:,.0f} {self._unit}/s, loss {means.values()['loss']:.3f}"
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(self._done - self._bar.n)
        elif self._total:
            left = tqdm.format_interval(elapsed * max(self._total / self._done - 1, 0))
            print(f"{self._title}: {self._done / self._total:.0%}, {left} left, {status}", file=sys.stderr)
        else:
            print(f"{self._title}: {self._done} batches, {status}", file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def report_epoch(row: dict[str, float], weight_per_second: float, unit: str) -> None:
    values = ", ".join(f"{name} {value:.4g}" for name, value in row.items() if name != "epoch")
    print(f"epoch {row['epoch']:.0f}: {values}, {weight_per_second:,.0f} {unit}/s", file=sys.stderr)
