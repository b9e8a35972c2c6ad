import bz2
import gzip
import io
import lzma
import tarfile

import chardet.models
import pytest

from pydl.errors import FileFormatError
from pydl.io import _streams
from pydl.io._text import BLOCK_BYTES, MAX_LINE_LENGTH, read_blocks
from support.texts import read_lines

LINES = ["café one", "", "two\u2029three\x0bfour", "last"]
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress]


@pytest.fixture
def read(tmp_path):
    def lines_of(content, encoding=None):
        (tmp_path / "text.txt").write_bytes(content)
        return list(read_lines(tmp_path / "text.txt", encoding))

    return lines_of


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"))],
)
def test_every_way_of_saving_gives_the_same_lines(read, compress, mark, encoding):
    for ending in ("\n", "\r\n", "\r"):
        for last in ("", ending):
            assert read(compress((mark + ending.join(LINES) + last).encode(encoding))) == LINES


SAYINGS = {
    "cp1252": "„Viel Spaß“, sagte er, und die Tür fiel schön leise zu.",
    "cp1251": "очень хороший товар, но плохое качество упаковки",
    "koi8-r": "очень хороший товар, но плохое качество упаковки",
    "cp1250": "Ten produkt był naprawdę świetny, ale przesyłka przyszła później, niż się spodziewałem.",
    "cp1254": "Ürün çok güzel, ama kargo k\u0131r\u0131k geldi ve hiç beğenmedim.",
    "cp932": "とても良い商品でしたが、配送が少し遅かったです。",
    "gbk": "这个产品非常好、但是包装的质量很差。",
    "mac-roman": "Le café était très bon, mais nous avons été déçus par la qualité et la présentation des desserts.",
}


@pytest.mark.parametrize("encoding", SAYINGS)
@pytest.mark.parametrize("before", [0, 8 * BLOCK_BYTES - 5])
def test_an_old_encoding_is_told_however_late_it_shows(read, caplog, encoding, before):
    lines = ["a" * before, *[SAYINGS[encoding]] * 3]
    assert read("\n".join(lines).encode(encoding)) == lines
    assert "text.txt: not UTF-8, so it is read as" in caplog.text


@pytest.mark.parametrize("word", ["café", "naïve", "£5", "it\u2019s", "don\u00b4t", "2½", "José", "Noël", "20°C"])
def test_english_in_cp1252_with_one_sign(read, word):
    lines = ["label,text", "neg,a dull film", f"pos,they told me that {word} is what the whole story is about"]
    assert read("\n".join(lines).encode("cp1252")) == lines


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line", ["only plain words", SAYINGS["cp1251"]])
def test_utf_16_without_a_mark(read, encoding, line):
    assert read(f"{line}\r\n".encode(encoding) * 3) == [line] * 3


def test_utf_8_is_told_without_loading_chardets_models(read):
    chardet.models._load_models_data.cache_clear()
    chardet.models.get_enc_index.cache_clear()
    assert read("café".encode()) == ["café"]
    assert chardet.models._load_models_data.cache_info().currsize == 0


def test_half_a_character_from_a_pipe_is_no_old_encoding():
    stream = io.BufferedReader(_streams._Joined(iter([b"one\ncaf\xc3", b"\xa9\n"]), is_live=True))
    assert "".join(read_blocks(stream, "pipe", None, is_live=True)) == "one\ncafé\n"


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16-le", "cp037", "UTF8"])
def test_a_named_encoding_is_not_questioned(read, caplog, encoding):
    assert read("a\r\nü".encode(encoding), encoding) == ["a", "ü"]
    assert not caplog.text


@pytest.mark.parametrize(
    "line", ["OTTO é", "GIF89a é", "+/v8 a", "\x1b[31mré\x1b[0m", "\x01\x02", '<meta charset="koi8-r">é']
)
def test_utf_8_that_resembles_something_else(read, line):
    assert read(line.encode()) == [line]


def test_a_character_and_a_line_end_across_blocks(read):
    for size in range(5 * BLOCK_BYTES - 3, 5 * BLOCK_BYTES + 1):
        lines = ["é", "a" * (size - 3) + "€", "b"]
        assert read("\r\n".join(lines).encode()) == lines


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
        ("a café, très bon\n".encode() * 50 + b"\xe9 x\n", ":51: this is not utf-8"),
        (b"a\n\xe9\n" + "é\n".encode(), ":2: this is not utf-8"),
        pytest.param("é\n".encode() * (1 << 20) + b"\xe9\n", ":1048577: this is not utf-8", id="late"),
        (bytes(range(1, 256)) * 9, ":2: this is not utf-8"),
        (b"a first line of plain words\nand one\0 more\n", ":2: a NUL byte"),
        ("text".encode("utf-16")[:-1], ":1: this is not utf-16"),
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
        sum(1 for _ in zip(lines, range(1 << 19), strict=False))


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
