"""The checkpoint folder: one run holds it, and files are written to it in the background."""

import errno
import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydl.errors import FileAccessError, FileFormatError, MissingFileError
from pydl.io._files import PathArgument, naming, remove_leftovers, write_atomically
from pydl.io._schema import require_type
from pydl.io._serialization import Contents, NewerFormatError, load, require_known_version
from pydl.train._checkpoint_fields import Checkpoint

logger = logging.getLogger("pydl")

CHECKPOINT_VERSION = 1
NEWEST, PREVIOUS, DAMAGED = (f"checkpoint{infix}.safetensors" for infix in ("", ".previous", ".damaged"))
LOCK = ".lock"

# A POSIX lock is not passed on to forked loader processes, which may outlive a killed run. But it does not exclude its
# own process, so the folders held here are listed too.
_held: set[tuple[int, int, int]] = set()


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other runs out of it. The system lets go when the process dies."""
    busy = FileAccessError(f"{folder}: another run is using this folder. Wait for it, or choose another folder.")
    with naming(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        status = folder.stat()
        key = os.getpid(), status.st_dev, status.st_ino
        if key in _held:
            raise busy
        descriptor = os.open(folder / LOCK, os.O_WRONLY | os.O_CREAT, 0o666)
    _held.add(key)
    try:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise busy from None
            logger.warning("%s: it cannot be locked (%s), so keep other runs out of it.", folder, error.strerror)
        yield
    finally:
        os.close(descriptor)
        _held.discard(key)


def is_checkpoint(contents: Any, path: PathArgument) -> bool:
    if not isinstance(contents, dict) or not isinstance(contents.get("checkpoint"), int):
        return False
    if contents["checkpoint"] <= CHECKPOINT_VERSION and not contents.keys() >= {"identity", "run"}:
        return False
    require_known_version(contents["checkpoint"], CHECKPOINT_VERSION, path)
    try:
        require_type(contents, Checkpoint, "checkpoint")
    except ValueError as error:
        raise FileFormatError(f"{os.fspath(path)}: the checkpoint is damaged: {error}.") from None
    return True


def read_newest(folder: Path) -> tuple[dict[str, Any] | None, bool]:
    """The newest sound checkpoint, if there ever was one, and whether a newer one is damaged."""
    problems = []
    for path in (folder / NEWEST, folder / PREVIOUS):
        try:
            contents = load(path)
        except MissingFileError:
            continue
        except NewerFormatError:
            raise
        except FileFormatError as error:
            problems.append(str(error))
            continue
        if not is_checkpoint(contents, path):
            raise FileFormatError(f"{path}: it is not a trainer's checkpoint. Choose another folder.")
        if problems:
            logger.warning("%s Going on from the previous checkpoint.", problems[0])
        return contents, bool(problems)
    if problems:
        raise FileFormatError(f"{' '.join(problems)} No sound checkpoint is left: delete them to start again.")
    return None, False


def tidy(folder: Path, is_newest_damaged: bool) -> None:
    """For the run that holds the folder, once it knows that the folder is its own."""
    with naming(folder, "write"):
        remove_leftovers(folder / NEWEST)
        if is_newest_damaged:  # Or it would take the place of the sound one at the next write.
            os.replace(folder / NEWEST, folder / DAMAGED)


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
                write_atomically(path, contents.pieces(), keep_old_as=previous)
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
