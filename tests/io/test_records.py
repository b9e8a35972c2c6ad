"""Examples in workbooks, Parquet files, record shards and Python's own containers."""

import datetime
import gzip
import sys
import zipfile

import numpy as np
import pytest

from pydl.errors import DTypeError, FileFormatError, MissingExtraError
from pydl.io import Example, TextLayout, _streams, convert, read_examples

TEXTS, LABELS = ['a "fine"\ncafé', "dull", "12"], ["pos", "neg", "pos"]
ROWS = [("text", "label"), *zip(TEXTS, LABELS, strict=True)]
WANTED = [(text, (label,)) for text, label in ROWS[1:]]


def read(source, known=None, **layout):
    return [example[:2] for example in read_examples(source, TextLayout(**layout), known_labels=known)]


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("python_calamine")
    openpyxl = pytest.importorskip("openpyxl")

    def saved(cells=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        for cell in cells:
            sheet[cell] = 1
        book.save(tmp_path / "book")
        return tmp_path / "book"

    return saved


@pytest.fixture
def parquet(tmp_path):
    pyarrow, module = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

    def saved(**columns):
        module.write_table(pyarrow.table(columns), tmp_path / "table")
        return tmp_path / "table"

    return saved


def test_a_workbook(workbook):
    rows = [["Reviews"], [], *([None, number, *row] for number, row in enumerate(ROWS)), [], [None, 4, 12, True]]
    path = workbook(
        notes=[["Exported today"]], hidden=ROWS[:2], data=[*rows, [None, 5, datetime.date(2024, 3, 1), 1.0]]
    )
    assert read(path) == [*WANTED, ("12", ("true",)), ("2024-03-01", ("1",))]
    assert next(read_examples(path)).place == f"{path}:4"
    assert [text for text, _ in read(path, {"pos"})] == [*TEXTS, "", "12", "2024-03-01"]


def test_a_sheet_is_chosen_where_several_could_be_meant(workbook):
    path = workbook(train=ROWS, test=ROWS[:2])
    for layout in ({}, {"sheet": "absent"}):
        with pytest.raises(FileFormatError, match=r"book: its sheets are 'train', 'test'\. Choose one with --sheet"):
            read(path, **layout)
    assert read(path, sheet="Test") == WANTED[:1]


def test_a_sheet_of_bare_texts(workbook):
    assert read(workbook(data=[["pos"], [], ["good"]]), {"pos"}) == [("pos", ()), ("", ()), ("good", ())]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not limit a process's mapped memory")
@pytest.mark.parametrize("corner", ["XFD1048576", "ZZ200000"])
def test_cells_far_apart_are_refused_and_do_not_end_the_process(workbook, corner):
    with pytest.raises(FileFormatError, match=r"book: it cannot be read as a workbook .* far from a sheet's table"):
        read(workbook([corner], data=ROWS))


def test_what_is_no_workbook(workbook, tmp_path):
    content = workbook(data=ROWS).read_bytes()
    (tmp_path / "cut").write_bytes(content[: len(content) // 2])
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("data.csv", "text,label\n")
    for name in ("cut", "archive"):
        with pytest.raises(FileFormatError, match=f"{name}: it cannot be read as a workbook"):
            read(tmp_path / name)


def test_a_parquet_file(parquet):
    path = parquet(image=[b"\xff"] * 3, Text=["a", None, "c"], vector=[[0.5]] * 3, labels=[[4, 27], [4], [0]])
    wanted = [("a", ("4", "27")), ("", ("4",)), ("c", ("0",))]
    assert read(path) == wanted
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert read(path) == wanted
    with pytest.raises(FileFormatError, match="table:0: the text must be a string"):
        read(path, text_column="image")
    path.write_bytes(gzip.decompress(path.read_bytes())[:-20])
    with pytest.raises(FileFormatError, match="table: it cannot be read as a Parquet file"):
        read(path)


def test_a_parquet_file_may_not_expand_without_bound(parquet, monkeypatch):
    monkeypatch.setattr(_streams, "ANY_RATIO_BYTES", 1 << 20)
    with pytest.raises(FileFormatError, match="table: it expands more than 250 times"):
        read(parquet(text=["word " * 200] * 5000, label=["a"] * 5000))


@pytest.mark.parametrize(("start", "library"), [(b"PAR1\x15", "pyarrow"), (b"PK\x03\x04", "python_calamine")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, start, library):
    (tmp_path / "data").write_bytes(start)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(MissingExtraError, match=f"needs {library}.* `tables` extra"):
        read(tmp_path / "data")


@pytest.mark.parametrize(
    "data",
    [
        (TEXTS, LABELS),
        [TEXTS, LABELS],
        (np.array(TEXTS), np.array(LABELS)[:, None]),
        {"id": [1, 2, 3], "Label": LABELS, "Text": TEXTS},
        ROWS[1:],
        [{"label": label, "text": text} for text, label in ROWS[1:]],
        [Example(text, labels, "") for text, labels in WANTED],
    ],
)
def test_containers(data):
    assert read(data) == WANTED


def test_two_pairs_are_told_from_two_columns():
    assert read(ROWS[1:3]) == read(tuple(ROWS[1:3])) == read((TEXTS[:2], LABELS[:2])) == WANTED[:2]


def test_a_data_frame():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"Body": ["a", None, "c"], "tags": [["x", "y"], np.array(["x"]), {"y"}], "n": [1.0, 2, 1]})
    frame.index = [7, 7, 0]
    assert read(frame, text_column="body", label_column="tags") == [("a", ("x", "y")), ("", ("x",)), ("c", ("y",))]
    wanted = [("a", ("1",)), ("", ("2",)), ("c", ("1",))]
    assert read((frame.Body, frame.n)) == read(frame[["Body", "n"]].convert_dtypes(), label_column="n") == wanted
    assert read(frame, {"x"}, text_column=1) == [("a", ()), ("", ()), ("c", ())]
    with pytest.raises(FileFormatError, match=r"<data>: the columns cannot be told among 'Body', 'tags', 'n'"):
        read(frame)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ((TEXTS, LABELS[:1]), DTypeError, "the same length"),
        (TEXTS, FileFormatError, "<data>:0: the example has no label"),
        ((TEXTS, ["a", float("nan"), "b"]), FileFormatError, "<data>:1: the example has no label"),
        ((TEXTS, ["a", "a,b", "b"]), FileFormatError, "<data>:1: 'a,b' may be one label or several"),
        (([b"bytes"], ["a"]), FileFormatError, "the text must be a string"),
        ([], FileFormatError, "no examples"),
        (None, DTypeError, "not NoneType"),
    ],
)
def test_wrong_containers(data, error, message):
    with pytest.raises(error, match=message):
        read(data)


def test_one_of_several_sets_of_shards_is_named_by_a_file(tmp_path):
    (first, _), _ = convert(tmp_path, WANTED, 2, "train"), convert(tmp_path, WANTED[:1], prefix="test")
    assert read(first) == WANTED
    with pytest.raises(ValueError, match="several sets of shards"):
        read(tmp_path)
