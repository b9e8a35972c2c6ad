"""The work of a linear run as named steps, whose results are its checkpoints. They are taken here or on workers."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pydl import io
from pydl._core.linear.matrix import SparseMatrix
from pydl.errors import FileAccessError, FileFormatError
from pydl.io._container.schema import require_type
from pydl.io._files import naming, remove_leftovers
from pydl.tasks._runs import CHECKPOINT_SECONDS

logger = logging.getLogger("pydl")

PATTERN = "linear-steps-{}.safetensors"
PAIRS_AT_ONCE = 1 << 20  # Of a text and a node. Ctrl-C is heard, and results are saved, after about so many.

Arrays = tuple[NDArray[Any], ...]


class Step(NamedTuple):
    """Within a run, the name decides the result, `compute(matrix)`. `pairs` says how long it takes."""

    name: str
    pairs: int
    compute: Callable[[SparseMatrix], Arrays]
    matrix: SparseMatrix


class Runner:
    """Takes steps in this process, one at a time."""

    processes = 1

    def __call__(self, steps: list[Step]) -> Iterator[dict[str, Arrays]]:
        """The results by name, as they come."""
        return ({step.name: step.compute(step.matrix)} for step in steps)

    def close(self) -> None:
        pass


class SavedSteps:
    """Each file has the results of the steps since the file before. `run` is a digest of all that they depend on."""

    def __init__(self, folder: Path, run: str, runner: Runner) -> None:
        self._folder, self._run, self._runner, self._files = folder, run, runner, 0
        self.processes = runner.processes
        self._saved, self._unsaved = dict[str, Arrays](), dict[str, Arrays]()
        self._due = time.monotonic() + CHECKPOINT_SECONDS
        while self._next_file.exists():
            self._saved |= self._read(self._next_file)
            self._files += 1

    @property
    def _next_file(self) -> Path:
        return self._folder / PATTERN.format(self._files)

    def _read(self, path: Path) -> dict[str, Arrays]:
        try:
            require_type(contents := io.load(path), tuple[str, dict[str, Arrays]], "steps")
        except (FileFormatError, ValueError):
            logger.warning("%s: it is damaged, so its steps are taken again.", path)
            return {}
        if contents[0] != self._run:
            raise FileAccessError(
                f"{self._folder}: it holds an unfinished run, of other data or options. Choose another folder, or "
                f"delete {PATTERN.format('*')}."
            )
        return dict(contents[1])

    def results(self, steps: list[Step]) -> dict[str, Arrays]:
        found = {step.name: self._saved.pop(step.name) for step in steps if step.name in self._saved}
        for new in self._runner([step for step in steps if step.name not in found]):
            found |= new
            self._unsaved |= new
            if time.monotonic() >= self._due:
                self.save()
        return found

    def save(self) -> None:
        if self._unsaved:
            remove_leftovers(self._next_file)
            io.save((self._run, self._unsaved), self._next_file)
            self._files, self._unsaved = self._files + 1, {}
        self._due = time.monotonic() + CHECKPOINT_SECONDS


def remove_saved_steps(folder: Path) -> None:
    """With what a kill left of the next file."""
    with naming(folder, "write"):
        paths = list(folder.glob(PATTERN.format("*")))
        remove_leftovers(folder / PATTERN.format(len(paths)))
        for path in paths:
            path.unlink()
