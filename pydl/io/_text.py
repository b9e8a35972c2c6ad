"""Reading a text file's lines, however it was compressed, encoded and ended."""

import codecs
import io
import logging
import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import IO

from pydl.errors import FileFormatError
from pydl.io._files import PathArgument, naming
from pydl.io._streams import CHUNK_BYTES, open_bytes, refuse_other_kinds

logger = logging.getLogger("pydl")

MAX_LINE_LENGTH = 1 << 24  # In characters. It also bounds a quoted cell, and a file that is one example.

BYTE_ORDER_MARK = "\ufeff"  # It may start any line, as files joined by `cat` keep theirs.
# UTF-32 first, since its little-endian mark begins with UTF-16's.
BYTE_ORDER_MARKS = [
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
]
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
VALID_NON_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


def _decoded_spans(text: IO[str], encoding: str, name: str) -> Iterator[str]:
    """A file that is not UTF-8 is cp1252, unless it also shows that it is meant to be UTF-8."""
    is_utf_8, first_invalid, number = encoding == "utf-8-sig", 0, 1
    try:
        for span in iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""):
            if "\0" in span:
                raise FileFormatError(f"{name}:{number}: a NUL byte: this is not text, or it is UTF-16 without a BOM.")
            if not span.isascii():
                is_utf_8 = is_utf_8 or VALID_NON_ASCII.search(span) is not None
                if UNDECODED_BYTE.search(span):
                    first_invalid = first_invalid or number
                if is_utf_8 and first_invalid:
                    raise FileFormatError(f"{name}:{first_invalid}: a byte that is not valid in this UTF-8 file.")
                if first_invalid:
                    try:
                        span = span.encode(errors="surrogateescape").decode("cp1252")
                    except UnicodeDecodeError:
                        raise FileFormatError(f"{name}:{number}: the text is neither UTF-8 nor cp1252.") from None
            yield span
            number += span[-1] == "\n"
    except UnicodeError as error:
        raise FileFormatError(f"{name}: invalid text after line {number - 1}: {error}.") from None
    if first_invalid:
        logger.warning("%s:%d: not UTF-8, so the file was read as cp1252.", name, first_invalid)


def read_spans(path: PathArgument) -> Generator[str, None, None]:
    """Each line with LF for its ending, and a line over MAX_LINE_LENGTH in several parts.

    Compression and encoding are told by content. Lines end with LF, CRLF or CR.
    """
    name = os.fspath(path)
    with open_bytes(path) as stream:
        start = stream.peek(512)
        refuse_other_kinds(start, name)
        encoding = next((encoding for marks, encoding in BYTE_ORDER_MARKS if start.startswith(marks)), "utf-8")
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        with io.TextIOWrapper(stream, encoding, errors) as text:
            yield from _decoded_spans(text, encoding, name)


def read_lines(path: PathArgument) -> Generator[str, None, None]:
    """Each line without its ending."""
    with closing(read_spans(path)) as spans:
        for number, span in enumerate(spans, 1):
            if len(line := span.removesuffix("\n")) > MAX_LINE_LENGTH:
                place = f"{os.fspath(path)}:{number}"
                raise FileFormatError(f"{place}: the line is longer than {MAX_LINE_LENGTH:,} characters.")
            yield line.removeprefix(BYTE_ORDER_MARK)


def read_text(path: str) -> str:
    """A regular file's lines, joined by LF."""
    with naming(path, "read"), open(path, "rb", buffering=0) as file:
        start = file.read(CHUNK_BYTES)
    # A folder may hold a million short, plain files, and a stream takes longer to set up than they take to read.
    if len(start) < CHUNK_BYTES and not any(map(start.__contains__, (b"\0", b"\r", b"BZh", codecs.BOM_UTF8))):
        with suppress(UnicodeDecodeError):
            text = start.decode()
            refuse_other_kinds(start, path)
            return text.removesuffix("\n")
    lines, size = [], -1
    with closing(read_lines(path)) as source:
        for line in source:
            lines.append(line)
            if (size := size + len(line) + 1) > MAX_LINE_LENGTH:
                raise FileFormatError(f"{path}: the example is longer than {MAX_LINE_LENGTH:,} characters.")
    return "\n".join(lines)
