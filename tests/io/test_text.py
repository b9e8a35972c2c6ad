import bz2
import gzip
import lzma

import pytest

from pydl.errors import FileFormatError
from pydl.io._text import read_lines

LINES = ["café one", "", "two\u2029three\x0bfour", "last"]
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def read(tmp_path):
    def lines_of(content):
        (tmp_path / "text.txt").write_bytes(content)
        return list(read_lines(tmp_path / "text.txt"))

    return lines_of


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))],
)
def test_every_way_of_saving_gives_the_same_lines(read, compress, mark, encoding):
    for ending in ("\n", "\r\n", "\r"):
        for last in ("", ending):
            assert read(compress((mark + ending.join(LINES) + last).encode(encoding))) == LINES


def test_cp1252_is_read_with_a_notice(read, caplog):
    assert read("plain\n“café”\n".encode("cp1252")) == ["plain", "“café”"]
    assert "text.txt:2: not UTF-8, so the file was read as cp1252" in caplog.text


def test_a_mark_split_between_compressed_members(read):
    content = "text".encode("utf-16")
    assert read(gzip.compress(content[:1]) + gzip.compress(content[1:])) == ["text"]


def test_text_that_only_starts_like_an_archive(read):
    assert read(b"BZh9 is a word") == ["BZh9 is a word"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("é\nb\n".encode() + b"\xe9\n", ":3: a byte that is not valid"),
        (b"a\n\xe9\n" + "é\n".encode(), ":2: a byte that is not valid"),
        (b"a\n\x81\n", ":2: the text is neither"),
        ("text".encode("utf-16-le"), ":1: a NUL byte"),
        ("text".encode("utf-16")[:-1], ": invalid text"),
        *((compress(b"words\n" * 99)[:-9], ": the compressed data is damaged") for compress in COMPRESSORS[1:]),
        (bz2.compress(b"words\n")[:12] + bytes(40), ": the compressed data is damaged"),
    ],
)
def test_damage_names_the_file_and_line(read, content, message):
    with pytest.raises(FileFormatError, match="text.txt" + message):
        read(content)
