"""A file's text, however it was compressed, encoded and ended."""

import codecs
import io
import logging
from collections.abc import Iterator
from typing import Any

from pydl.errors import FileFormatError
from pydl.io._streams import refuse_other_kinds

logger = logging.getLogger("pydl")

MAX_LINE_LENGTH = 1 << 24  # In characters. It also bounds a quoted cell, and a file that is one example.
BLOCK_BYTES = 1 << 18
BYTE_ORDER_MARK = "\ufeff"  # It may start any line, as files joined by `cat` keep theirs.
# What people still save in. With all of its encodings to choose from, chardet often misreads a few lines of cp1252.
ENCODINGS = str.split(
    "utf-8 utf-8-sig utf-16 utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 cp874 cp932 cp949 "
    "gb18030 big5hkscs euc_jis_2004 koi8-r koi8-u iso8859-2 iso8859-5 iso8859-7 iso8859-15 cp850 cp866 mac-roman"
)


def detect(data: bytes) -> Any:
    import chardet  # Only here, as it takes longer to load than most files take to read.

    # It weighs the first 16 KB only, and would take a first word such as "OTTO" for a binary file's signature.
    if 0 not in data and data[:2] not in (
        codecs.BOM_LE,
        codecs.BOM_BE,
    ):  # UTF-16 and UTF-32 cannot be cut into lines yet.
        lines = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii())
        data = b"\n" * lines[:1].isascii() + lines
    return chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=ENCODINGS)


def _encoding_of(data: bytes, name: str) -> str:
    """What chardet finds, unless UTF-8 with a few stray bytes, or cp1252, would be as good a reading."""
    if not (encoding := str((found := detect(data))["encoding"] or "")).startswith("utf"):
        text, western = data.decode(errors="replace"), data.decode("cp1252", "replace")
        is_utf_8 = 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))
        if is_utf_8 or not encoding or (found["confidence"] < 0.1 and data.decode(encoding, "replace") != western):
            rival = "damaged UTF-8" if is_utf_8 else "cp1252"
            raise FileFormatError(f"{name}: it may be {encoding or 'no text'}, or {rival}. Say which with --encoding.")
        logger.warning("%s: not UTF-8, so it is read as %s. If that is wrong, say --encoding.", name, encoding)
    return encoding


def read_blocks(stream: io.BufferedReader, name: str, encoding: str | None, is_live: bool = False) -> Iterator[str]:
    """The text in pieces, with LF for CRLF and CR. The encoding is told where the text stops being ASCII."""
    refuse_other_kinds(stream.peek(512), name)
    decoder, newlines = codecs.getincrementaldecoder(encoding or "ascii")(), io.IncrementalNewlineDecoder(None, True)
    number, data = 1, b"\n"
    while data:
        data = stream.read1(BLOCK_BYTES) if is_live else stream.read(BLOCK_BYTES)
        if encoding is None and not data.isascii():
            data += b"" if is_live else stream.read(4 * BLOCK_BYTES) + stream.readline(BLOCK_BYTES)
            decoder = codecs.getincrementaldecoder(encoding := _encoding_of(data, name))()
        try:
            block = newlines.decode(decoder.decode(data, not data), not data)
        except UnicodeError as error:
            number += data.count(b"\n", 0, getattr(error, "start", 0))
            raise FileFormatError(f"{name}:{number}: this is not {encoding}. Mend it, or say --encoding.") from None
        number += block.partition("\0")[0].count("\n")
        if "\0" in block:
            raise FileFormatError(f"{name}:{number}: a NUL byte, so this is not text. If it is UTF-16, say --encoding.")
        yield block


def lines_in(blocks: Iterator[str], name: str) -> Iterator[list[str]]:
    """The lines, without their endings, that each block completes."""
    rest, number = "", 1
    while (block := next(blocks, "\n" if rest else None)) is not None:
        lines = block.split("\n")
        lines[0] = rest + lines[0]
        if len(lines[0]) > MAX_LINE_LENGTH:
            raise FileFormatError(f"{name}:{number}: the line is longer than {MAX_LINE_LENGTH:,} characters.")
        rest, number = lines.pop(), number + len(lines)
        if lines:
            yield [line.removeprefix(BYTE_ORDER_MARK) for line in lines]
