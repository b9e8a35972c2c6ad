"""Saving without waiting for the disk."""

import logging
import threading
from pathlib import Path

from pydl.io._container.scratch import streamed
from pydl.io._container.serialization import Contents
from pydl.io._files import PathArgument, write_atomically

logger = logging.getLogger("pydl")


class Writer:
    """Writes files on a thread that lives only while there is work. A newer version of a waiting file replaces it."""

    def __init__(self) -> None:
        self._waiting: dict[Path, tuple[Contents, Path | None]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_working = False
        self.failures: dict[Path, str] = {}  # The files whose last write failed.

    def write(self, path: PathArgument, snapshot: object, previous: Path | None = None) -> None:
        """`snapshot` must not change afterwards. One that cannot be saved is refused here, not in the background."""
        contents = Contents(snapshot)
        with self._lock:
            self._waiting.pop(Path(path), None)  # To the back: a checkpoint must not overtake files from before it.
            self._waiting[Path(path)] = contents, previous
            if not self._is_working:
                self._is_working = True
                self._thread = threading.Thread(target=self._work, name="pydl checkpoints")
                self._thread.start()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._is_working = False
                    return
                path = next(iter(self._waiting))
                contents, previous = self._waiting.pop(path)
            try:
                write_atomically(path, contents.pieces(streamed), keep_old_as=previous)
                self.failures.pop(path, None)
            except Exception as error:
                message = str(error) or f"{path}: cannot write it: {type(error).__name__}."
                if self.failures.get(path) != message:
                    logger.warning("%s Any earlier version is kept, and training goes on.", message)
                self.failures[path] = message
            del contents

    def wait(self) -> None:
        if self._thread is not None:
            self._thread.join()
