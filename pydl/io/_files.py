"""Opening and writing files, with errors that name them."""

import glob
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from pydl.errors import FileAccessError, MissingFileError, PydlError

PathArgument: TypeAlias = str | os.PathLike[str]

ERROR_KINDS: dict[type[OSError], type[FileAccessError]] = {FileNotFoundError: MissingFileError} | {
    built_in: type(built_in.__name__, (FileAccessError, built_in), {"__module__": __name__})
    for built_in in (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError)
}


@contextmanager
def naming(path: PathArgument, action: str) -> Iterator[None]:
    """Turn the system's errors into pydl's, with the path first. `action` is "read" or "write"."""
    try:
        yield
    except OSError as error:
        if isinstance(error, PydlError):
            raise
        kind = ERROR_KINDS.get(type(error), FileAccessError)
        named = kind(f"{os.fspath(path)}: cannot {action} it: {error.strerror or error}.")
        named.errno, named.strerror, named.filename = error.errno, error.strerror, os.fspath(path)
        raise named from None


def require_writable(path: PathArgument) -> None:
    """Make the folder of a file that will be written later, and find out now if it cannot be."""
    with naming(path, "write"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if os.path.isdir(path) or not os.access(Path(path).parent, os.W_OK):
            raise FileAccessError(f"{os.fspath(path)}: cannot write it: it is a folder, or in a read-only one.")


def _temporary_stem(target: Path) -> str:
    """Short enough for any file system, yet not that of another file whose name starts in the same way."""
    name = target.name
    return f".{name}" if len(name) <= 50 else f".{name[:50]}{zlib.crc32(os.fsencode(name)):08x}"


def remove_leftovers(path: PathArgument) -> None:
    """Delete the temporary files of writes to `path` that were killed. No other may be under way."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{glob.escape(_temporary_stem(target))}.{'[0-9a-f]' * 8}.tmp"):
        leftover.unlink(missing_ok=True)


def write_atomically(
    path: PathArgument, pieces: Iterable[bytes | memoryview], keep_old_as: PathArgument | None = None
) -> None:
    """After a crash or an error at any point, `path` is either what it was or complete.

    With `keep_old_as`, the old file moves there once the new one is on the disk, so a crash may leave only that.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f"{_temporary_stem(target)}.{secrets.token_hex(4)}.tmp"
    with naming(path, "write"):
        if os.fspath(path).endswith("/") or (target.exists() and not target.is_file()):
            raise FileAccessError(f"{os.fspath(path)}: cannot write it: it is not a regular file.")
        try:
            with open(temporary, "xb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
                if keep_old_as is not None:
                    os.replace(target, keep_old_as)
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
        with suppress(OSError):  # Not every file system can sync a folder.
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
