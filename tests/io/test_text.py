import bz2
import gzip
import io
import lzma
import tarfile

import pytest

from pydl.errors import FileFormatError
from pydl.io import _streams
from pydl.io._text import MAX_LINE_LENGTH, read_lines, read_text

LINES = ["café one", "", "two\u2029three\x0bfour", "last"]
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def read(tmp_path):
    def lines_of(content):
        (tmp_path / "text.txt").write_bytes(content)
        lines = list(read_lines(tmp_path / "text.txt"))
        assert read_text(str(tmp_path / "text.txt")) == "\n".join(lines)
        return lines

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


@pytest.mark.parametrize("compress", COMPRESSORS[1:])
def test_damage_to_a_later_member_is_not_taken_for_the_end(read, compress):
    first, second = compress(b"one\n"), compress(b"two\n")
    assert read(first + bytes(4) + second + bytes(4)) == ["one", "two"]
    with pytest.raises(FileFormatError, match="the compressed data is damaged"):
        read(first + b"?" + second[1:])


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


def test_files_joined_with_their_marks(read):
    assert read("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig")) == ["a", "b"]


def test_the_longest_line(read):
    assert len(read(b"a" * MAX_LINE_LENGTH + b"\r\n")[0]) == MAX_LINE_LENGTH
    with pytest.raises(FileFormatError, match=":2: the line is longer than 16,777,216"):
        read(b"a\n" + b"a" * (MAX_LINE_LENGTH + 1))


def test_a_bomb_is_refused_before_its_lines_are_read(tmp_path):
    (tmp_path / "bomb").write_bytes(bz2.compress(b"\n" * (1 << 20)) * 100_000)
    lines = read_lines(tmp_path / "bomb")
    with pytest.raises(FileFormatError, match="bomb: it expands more than 250 times"):
        sum(1 for _ in zip(lines, range(1 << 22), strict=False))


def test_the_largest_decompressed_size(read, monkeypatch):
    monkeypatch.setattr(_streams, "MAX_DECOMPRESSED_BYTES", 6)
    assert read(gzip.compress(b"words\n")) == ["words"]
    with pytest.raises(FileFormatError, match="it expands to more than"):
        read(gzip.compress(b"words\n\n"))


def test_other_kinds_of_file_are_named(read):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("empty"))
    twice = gzip.compress(gzip.compress(b"a"))
    for content, kind in {archive.getvalue(): "a tar", b"PK\x03\x04..": "a zip", twice: "compressed twice"}.items():
        with pytest.raises(FileFormatError, match=f"text.txt: it is {kind}"):
            read(content)
