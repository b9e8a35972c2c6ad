"""A linear run's checkpoints. Its steps always come in the same order, so it goes on by reading their results back."""

import logging
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pydl import io
from pydl.errors import FileAccessError, FileFormatError
from pydl.io._files import naming, remove_leftovers
from pydl.io._schema import require_type
from pydl.tasks._runs import CHECKPOINT_SECONDS

logger = logging.getLogger("pydl")

PATTERN = "linear-steps-{}.safetensors"

Arrays = tuple[NDArray[Any], ...]


class Journal:
    """Each file has the results of the steps since the file before. `run` is a digest of all that they depend on."""

    def __init__(self, folder: Path, run: str) -> None:
        self._folder, self._run, self._files = folder, run, 0
        self._saved, self._unsaved = deque[Arrays](), list[Arrays]()
        self._due = time.monotonic() + CHECKPOINT_SECONDS
        while self._next_file.exists() and (steps := self._read(self._next_file)):
            self._saved += steps
            self._files += 1
        self._remove_from(self._files)

    @property
    def _next_file(self) -> Path:
        return self._folder / PATTERN.format(self._files)

    def _read(self, path: Path) -> list[Arrays]:
        try:
            require_type(contents := io.load(path), tuple[str, list[Arrays]], "steps")
        except (FileFormatError, ValueError):
            logger.warning("%s: it is damaged, so its steps are taken again.", path)
            return []
        if contents[0] != self._run:
            raise FileAccessError(
                f"{self._folder}: it holds an unfinished run, of other data or options. Choose another folder, or "
                f"delete {PATTERN.format('*')}."
            )
        return list(contents[1])

    def _remove_from(self, first: int) -> None:
        kept = {PATTERN.format(number) for number in range(first)}
        with naming(self._folder, "write"):
            for path in self._folder.glob(PATTERN.format("*")):
                if path.name not in kept:
                    path.unlink()

    def step(self, compute: Callable[[], Arrays]) -> Arrays:
        if self._saved:
            return self._saved.popleft()
        self._unsaved.append(results := compute())
        if time.monotonic() >= self._due:
            self.save()
        return results

    def save(self) -> None:
        if self._unsaved:
            remove_leftovers(self._next_file)
            io.save((self._run, self._unsaved), self._next_file)
            self._files, self._unsaved = self._files + 1, []
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def remove(self) -> None:
        remove_leftovers(self._next_file)
        self._remove_from(0)
