"""Keeping other writers out of a folder, whether they are threads or processes."""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from pydl.errors import FileAccessError
from pydl.io._files import naming

logger = logging.getLogger("pydl")

# `flock` belongs to an open file, not to a process as `lockf` does. So it excludes other threads too, and outlasts
# other readers of the file. But a fork shares it, and may outlive a killed parent, so each fork closes its copies.
_open_files: set[FileIO] = set()
_fork_guard = threading.RLock()  # No fork may come between opening a file and listing it.


def _close_inherited() -> None:
    while _open_files:
        _open_files.pop().close()
    _fork_guard.release()


os.register_at_fork(before=_fork_guard.acquire, after_in_parent=_fork_guard.release, after_in_child=_close_inherited)


def _close(file: FileIO) -> None:
    with _fork_guard:
        _open_files.discard(file)
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)  # A new fork may not have closed its copy yet.
        file.close()


def _is_at(file: FileIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _acquire(path: Path, busy_message: str) -> FileIO:
    while True:
        with _fork_guard:
            _open_files.add(file := FileIO(path, "a"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _close(file)
            raise FileAccessError(busy_message) from None
        except OSError as error:
            logger.warning("%s: it cannot be locked (%s), so keep other runs out of it.", path.parent, error.strerror)
            return file
        if _is_at(file, path):
            return file
        _close(file)  # Its holder deleted it on leaving, and a lock on a deleted file excludes nobody.


@contextmanager
def locked(folder: Path, busy_message: str, *, name: str = ".lock") -> Iterator[None]:
    """Make the folder if need be, and hold the lock file `name` in it until the block ends or the process dies.

    If this or another process already holds it, raise FileAccessError with `busy_message`.
    """
    path = folder.absolute() / name
    with naming(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        file = _acquire(path, busy_message)
    try:
        yield
    finally:
        if not file.closed:  # In a fork, the lock is still the parent's.
            with suppress(OSError):
                if _is_at(file, path):
                    path.unlink()
            _close(file)
