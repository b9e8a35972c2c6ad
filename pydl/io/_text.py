"""Reading a text file's lines, however it was compressed, encoded and ended."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from pydl.errors import FileFormatError
from pydl.io._files import PathArgument, naming

logger = logging.getLogger("pydl")

COMPRESSIONS: list[tuple[bytes, Any]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    (rb"\xfd7zXZ\x00", lzma.open),
]
# UTF-32 first, since its little-endian mark begins with UTF-16's.
BYTE_ORDER_MARKS = [
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
]
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
VALID_NON_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


class _FullReads(io.RawIOBase):
    """A pipe may hand over a byte at a time, too few for `peek` to tell the format by."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.readinto(buffer)


def _open_text(path: PathArgument, stack: ExitStack) -> tuple[IO[str], str]:
    stream: Any = io.BufferedReader(_FullReads(stack.enter_context(open(path, "rb"))))  # noqa: SIM115
    for magic, opener in COMPRESSIONS:
        if re.match(magic, stream.peek(10)):
            stream = io.BufferedReader(_FullReads(stack.enter_context(opener(stream))))
            break
    start = stream.peek(4)
    encoding = next((name for marks, name in BYTE_ORDER_MARKS if start.startswith(marks)), "utf-8")
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    return stack.enter_context(io.TextIOWrapper(stream, encoding, errors)), encoding


def _decoded_lines(text: IO[str], encoding: str, name: str) -> Iterator[str]:
    """A file that is not UTF-8 is cp1252, unless it also shows that it is meant to be UTF-8."""
    is_utf_8, first_invalid = encoding == "utf-8-sig", 0
    for number, line in enumerate(text, 1):
        if "\0" in line:
            raise FileFormatError(f"{name}:{number}: a NUL byte: this is not text, or it is UTF-16 without a BOM.")
        if not line.isascii():
            is_utf_8 = is_utf_8 or VALID_NON_ASCII.search(line) is not None
            if UNDECODED_BYTE.search(line):
                first_invalid = first_invalid or number
            if is_utf_8 and first_invalid:
                raise FileFormatError(f"{name}:{first_invalid}: a byte that is not valid in this UTF-8 file.")
            if first_invalid:
                try:
                    line = line.encode(errors="surrogateescape").decode("cp1252")
                except UnicodeDecodeError:
                    raise FileFormatError(f"{name}:{number}: the text is neither UTF-8 nor cp1252.") from None
        yield line.removesuffix("\n")
    if first_invalid:
        logger.warning("%s:%d: not UTF-8, so the file was read as cp1252.", name, first_invalid)


def read_lines(path: PathArgument) -> Iterator[str]:
    """Each line without its ending, which is LF, CRLF or CR. Compression and encoding are told by content."""
    name, count = os.fspath(path), 0
    with naming(path, "read"), ExitStack() as stack:
        try:
            for line in _decoded_lines(*_open_text(path, stack), name):
                count += 1
                yield line
        except UnicodeError as error:
            raise FileFormatError(f"{name}: invalid text after line {count}: {error}.") from None
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:  # gzip and bz2 raise theirs without a number.
                raise
            raise FileFormatError(f"{name}: the compressed data is damaged after line {count}: {error}.") from None
