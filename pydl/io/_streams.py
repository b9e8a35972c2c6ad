"""A file's bytes, however it was compressed, within limits."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import IO, Any

from pydl.errors import FileAccessError, FileFormatError
from pydl.io._files import PathArgument, naming

MAX_DECOMPRESSED_BYTES = 64 << 30
# Real text and images shrink 3 to 20 times. Up to ANY_RATIO_BYTES, a file may expand as much as it likes.
MAX_RATIO, ANY_RATIO_BYTES = 250, 64 << 20
CHUNK_BYTES = 1 << 16
COMPRESSED_BYTES = 1 << 13  # Read at once. What is read ahead makes a bomb seem larger than it is.
PATH = (str, os.PathLike)
MAX_DICTIONARY_BYTES = 1 << 29  # An xz header decides an allocation. `xz -9` needs 65 MiB.


def _members(new_decompressor: Callable[[], Any], source: IO[bytes]) -> Iterator[bytes]:
    """The content of bz2 or xz streams that follow each other, as from `cat` or a parallel compressor.

    The standard readers stop without a word at a later stream whose start is damaged.
    """
    parts, data = iter(partial(source.read, COMPRESSED_BYTES), b""), b""
    while data := next(filter(None, (part.lstrip(b"\0") for part in chain([data], parts))), b""):  # NULs are padding.
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or next(parts, b"")):
                raise EOFError("it is cut short")
            yield decompressor.decompress(data, CHUNK_BYTES)
            data = b""
        data = decompressor.unused_data


def chunks_of(stream: Any) -> Iterator[bytes]:
    return iter(partial(stream.read1, CHUNK_BYTES), b"")


COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Iterator[bytes]]] = {
    rb"\x1f\x8b": lambda source: chunks_of(gzip.GzipFile(fileobj=source)),
    rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)": partial(_members, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": partial(_members, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, MAX_DICTIONARY_BYTES)),
}
# What people hand over by mistake, with what to do about it.
OTHER_KINDS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0|PAR1\x15": "a zip archive, an Office document or Parquet. Save it as plain text",
    rb".{257}ustar[\0 ]": "a tar archive. Unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Decompress it first",
    rb"\x1f\x8b": "compressed twice. Decompress it first",
    rb"%PDF-\d|\{\\rtf": "a formatted document. Save it as plain text",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
}
COMPRESSED, OTHER_KIND = (re.compile(b"(?s)(%s)" % b")|(".join(magics)) for magics in (COMPRESSIONS, OTHER_KINDS))


class _Joined(io.RawIOBase):
    """`chunks` as a stream. A read is full, or if `is_live` ends a line: a pipe may give too little to tell much by."""

    def __init__(self, chunks: Iterator[bytes], is_live: bool = False) -> None:
        self._chunks, self._is_live, self._rest, self._count = filter(None, chunks), is_live, b"", 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._count

    def readinto(self, buffer: Any) -> int:
        size = 0
        while size < len(buffer) and (chunk := self._rest or next(self._chunks, b"")):
            part, self._rest = chunk[: len(buffer) - size], chunk[len(buffer) - size :]
            buffer[size : (size := size + len(part))] = part
            if self._is_live and b"\n" in part:
                break
        self._count += size
        return size


def expanded(chunks: Iterator[bytes], compressed_size: Callable[[], int], name: str) -> io.BufferedReader:
    """Decompressed `chunks` as a stream, which is refused once it is out of proportion to what it came from."""

    def within_limits() -> Iterator[bytes]:
        held, size = [], 0  # While the ratio is suspect, so that a bomb is refused before any time goes on parsing it.
        for chunk in chunks:
            held.append(chunk)
            if (size := size + len(chunk)) > MAX_DECOMPRESSED_BYTES:
                raise FileFormatError(f"{name}: it expands to more than {MAX_DECOMPRESSED_BYTES >> 30} GiB.")
            if size > max(ANY_RATIO_BYTES, most := MAX_RATIO * compressed_size()):
                problem = f"it expands more than {MAX_RATIO} times, to over {ANY_RATIO_BYTES >> 20} MiB"
                raise FileFormatError(f"{name}: {problem}. If that is intended, store it uncompressed.")
            if size <= most // 10 or size > ANY_RATIO_BYTES:  # A tenth, as a decompressor reads ahead.
                yield from held
                held.clear()
        yield from held

    return io.BufferedReader(_Joined(within_limits()), CHUNK_BYTES)


def refuse_other_kinds(start: bytes, name: str) -> None:
    if (match := OTHER_KIND.match(start)) and match.lastindex:
        raise FileFormatError(f"{name}: it is {list(OTHER_KINDS.values())[match.lastindex - 1]}.")


def name_of(source: object) -> str:
    """For messages. The path "-" is standard input, and what is no path is the data itself."""
    return "<data>" if not isinstance(source, PATH) else "<stdin>" if source == "-" else os.fspath(source)


def is_pipe(path: PathArgument) -> bool:
    return not (sys.stdin and sys.stdin.seekable()) if path == "-" else not os.path.isfile(path)


@contextmanager
def open_bytes(path: PathArgument, is_live: bool = False) -> Iterator[io.BufferedReader]:
    """The decompressed content, read once from start to end, so a pipe will do. `peek` sees 512 bytes or all."""
    name = name_of(path)
    if path == "-" and not hasattr(sys.stdin, "buffer"):
        raise FileAccessError(f"{name}: cannot read it: it is closed.")
    with naming(name, "read"), nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        stream: Any = io.BufferedReader(_Joined(chunks_of(file), is_live), CHUNK_BYTES)
        if not (compressed := COMPRESSED.match(stream.peek(10))) or not compressed.lastindex:
            yield stream
            return
        try:
            yield expanded(list(COMPRESSIONS.values())[compressed.lastindex - 1](stream), stream.tell, name)
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:  # gzip and bz2 raise theirs without a number.
                raise
            raise FileFormatError(f"{name}: the compressed data is damaged: {error}.") from None
