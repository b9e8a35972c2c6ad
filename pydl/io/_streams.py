"""A file's bytes, however it was compressed, within limits."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any

from pydl.errors import FileFormatError
from pydl.io._files import PathArgument, naming

MAX_DECOMPRESSED_BYTES = 64 << 30
# Real text and images shrink 3 to 20 times. Up to ANY_RATIO_BYTES, a file may expand as much as it likes.
MAX_RATIO, ANY_RATIO_BYTES = 250, 64 << 20
CHUNK_BYTES = 1 << 16
MAX_DICTIONARY_BYTES = 1 << 29  # An xz header decides an allocation. `xz -9` needs 65 MiB.


class _Members:
    """The content of bz2 or xz streams that follow each other, as from `cat` or a parallel compressor.

    The standard readers stop without a word at a later stream whose start is damaged.
    """

    def __init__(self, new_decompressor: Callable[[], Any], source: IO[bytes]) -> None:
        self._new_decompressor, self._source = new_decompressor, source
        self._decompressor = new_decompressor()

    def read(self, size: int) -> bytes:
        while True:
            data = b""
            if self._decompressor.eof:
                rest = chain([self._decompressor.unused_data], iter(partial(self._source.read, CHUNK_BYTES), b""))
                if not (data := next(filter(None, (part.lstrip(b"\0") for part in rest)), b"")):  # NULs are padding.
                    return b""
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._source.read(io.DEFAULT_BUFFER_SIZE)):
                raise EOFError("it is cut short")
            if content := self._decompressor.decompress(data, size):
                return bytes(content)


COMPRESSIONS: list[tuple[re.Pattern[bytes], Any]] = [
    (re.compile(rb"\x1f\x8b"), gzip.open),
    (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), partial(_Members, bz2.BZ2Decompressor)),
    (
        re.compile(rb"\xfd7zXZ\x00"),
        partial(_Members, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, MAX_DICTIONARY_BYTES)),
    ),
]
# What people hand over by mistake, with what to do about it.
OTHER_KINDS = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV or as plain text",
    rb".{257}ustar[\0 ]": "a tar archive. Unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Decompress it first",
    rb"\x1f\x8b": "compressed twice. Decompress it first",
    rb"PAR1\x15": "a Parquet file. Save it as CSV or JSON Lines",
    rb"%PDF-\d|\{\\rtf": "a formatted document. Save it as plain text",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
}
OTHER_KIND = re.compile(b"|".join(b"(%s)" % magic for magic in OTHER_KINDS), re.DOTALL)


class _Counted(io.RawIOBase):
    """Also makes reads full: a pipe may hand over a byte at a time, too few for `peek` to tell the format by."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self.count += size
        return size


class Expansion(io.RawIOBase):
    """The decompressed `stream`, which is refused once it is out of proportion to `source.count` compressed bytes."""

    def __init__(self, stream: Any, source: Any, name: str) -> None:
        self._stream, self._source, self._name = stream, source, name
        self._ready: deque[memoryview] = deque()
        self._count = 0

    def readable(self) -> bool:
        return True

    def _read_ahead(self) -> None:
        """Go on while the ratio is suspect, so that a bomb is refused before anything spends time on parsing it."""
        while chunk := self._stream.read(CHUNK_BYTES):
            self._ready.append(memoryview(chunk))
            self._count += len(chunk)
            if self._count > MAX_DECOMPRESSED_BYTES:
                raise FileFormatError(f"{self._name}: it expands to more than {MAX_DECOMPRESSED_BYTES >> 30} GiB.")
            if self._count <= MAX_RATIO * self._source.count:
                return
            if self._count > ANY_RATIO_BYTES:
                raise FileFormatError(
                    f"{self._name}: it expands more than {MAX_RATIO} times, to over {ANY_RATIO_BYTES >> 20} MiB. "
                    "If that is intended, store it uncompressed."
                )

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            self._read_ahead()
        if not self._ready:
            return 0
        chunk = self._ready.popleft()
        size = min(len(chunk), len(buffer))
        buffer[:size] = chunk[:size]
        if size < len(chunk):
            self._ready.appendleft(chunk[size:])
        return size


def refuse_other_kinds(start: bytes, name: str) -> None:
    if (match := OTHER_KIND.match(start)) and match.lastindex:
        raise FileFormatError(f"{name}: it is {list(OTHER_KINDS.values())[match.lastindex - 1]}.")


@contextmanager
def open_bytes(path: PathArgument) -> Iterator[io.BufferedReader]:
    """The decompressed content, read once from start to end, so a pipe will do. `peek` sees 512 bytes or all."""
    name = os.fspath(path)
    with naming(path, "read"), open(path, "rb") as file:
        source = _Counted(file)
        stream: Any = io.BufferedReader(source)
        start = stream.peek(10)
        opener = next((opener for magic, opener in COMPRESSIONS if magic.match(start)), None)
        if opener is None:
            yield stream
            return
        try:
            yield io.BufferedReader(Expansion(opener(stream), source, name))
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:  # gzip and bz2 raise theirs without a number.
                raise
            raise FileFormatError(f"{name}: the compressed data is damaged: {error}.") from None
