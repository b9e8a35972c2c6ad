import csv
import gzip
import io
import json
import lzma
import re
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pydl._core.text.delimited import read_rows
from pydl.errors import ArgumentError, FileFormatError
from pydl.io import TextLayout, read_examples

ROWS = [
    ("pos", 'a "fine" café, really'),
    ("neg", "dull; very dull"),
    ("pos", "loved it"),
    ("neg", '"never" again, thanks'),
    ("pos", "a joy | twice"),
    ("neg", "so bad"),
]


def table(rows, delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return out.getvalue()


def lines(pattern):
    return "".join(pattern.format(label, text) + "\n" for label, text in ROWS)


FLIPPED = [row[::-1] for row in ROWS]
FORMS = {
    "fasttext": lines("__label__{} {}"),
    "fasttext, label last": lines("{1}\t__label__{0}"),
    "label text": lines("{} {}"),
    "fasttext through a spreadsheet": table([f"__label__{label} {text}"] for label, text in ROWS),
    "label text through a spreadsheet": table([f"{label} {text}"] for label, text in ROWS),
    "unquoted tsv": lines("{}\t{}"),
    "unquoted tsv with a header": "text\tlabel\n" + lines("{1}\t{0}"),
    "jsonl": "".join(json.dumps({"id": {"a": 1}, "Text": text, "LABEL": label}) + "\n" for label, text in ROWS),
    "all quoted": table([("label", "text"), *ROWS], quoting=csv.QUOTE_ALL),
    "spaces after commas": table([("label", "text"), *ROWS]).replace("pos,", "pos , ").replace("label,", "label, "),
    "pandas index": table([("", "text", "label"), *((n, *row) for n, row in enumerate(FLIPPED))]),
    "one other column": table([("sentence", "label"), *FLIPPED], "\t"),
    "excel's hint": "sep=;\n" + table([("label", "text"), *ROWS], ";"),
    "excel's hint, no header": "sep=;\n" + table(ROWS, ";"),
    "joined files": table([("label", "text"), *ROWS[:3], ("label", "text"), *ROWS[3:]]),
    "prefixed labels": table((f"__label__{label}", text) for label, text in ROWS),
}
for name, mark in {"commas": ",", "semicolons": ";", "tabs": "\t", "bars": "|"}.items():
    FORMS |= {
        name: table(ROWS, mark),
        f"{name}, text first": table(FLIPPED, mark),
        f"{name}, header": table([(" TEXT", "Label "), *FLIPPED], mark),
        f"{name}, title": "Reviews, 2024\n\n" + table([("Exported", ""), ("label", "text"), *ROWS], mark),
        f"{name}, blank cells": table([("", "", "", ""), *(("", *row, "") for row in ROWS), ("",) * 4], mark),
    }
SAVINGS = [
    str.encode,
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: text.replace("\n", "\r").encode("cp1252"),
    lambda text: gzip.compress(("\n" + text.replace("\n", "\n \n")).encode()),
    lambda text: lzma.compress(text.rstrip("\n").encode()),
]


@pytest.fixture
def read(tmp_path):
    def examples_of(content, known=None, **layout):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        examples = read_examples(tmp_path / "data", TextLayout(**layout), known_labels=known)
        return [(*example.labels, example.text) for example in examples]

    return examples_of


@pytest.mark.parametrize("form", FORMS)
def test_every_format_saved_in_every_way(read, form):
    for save in SAVINGS:
        assert read(save(FORMS[form])) == ROWS


@pytest.mark.parametrize(
    "form", [name for name in FORMS if re.search("fasttext|jsonl|, header|pandas|all quoted", name)]
)
def test_labels_that_a_file_marks_are_no_part_of_a_text_to_predict(read, form):
    assert read(FORMS[form], known={"pos", "neg"}) == ROWS


def test_a_mark_an_empty_line_and_a_paragraph_separator(read):
    content = "__label__a café\r\n\r\n__label__b x\u2029y\r\n__label__a z".encode("utf-8-sig")
    assert read(content) == [("a", "café"), ("b", "x\u2029y"), ("a", "z")]


@pytest.mark.parametrize("mark", ",;\t")
@pytest.mark.parametrize("header", [[], [("label", "text")]])
def test_quoted_line_breaks_and_long_cells(read, mark, header):
    rows = [("pos", 'one\n\n"two"\nthree'), *ROWS, ("neg", "long\n" * 40_000 + "end"), *ROWS]
    content = table(header + rows, mark).replace("\n", "\r\n")
    if mark == "\t":
        with pytest.raises(FileFormatError, match="--quote"):
            read(content)
    assert read(content, quote='"' if mark == "\t" else None) == rows


@settings(deadline=None, derandomize=True)
@given(st.lists(st.lists(st.text('ab" '), min_size=2, max_size=3), max_size=5))
def test_a_quote_in_tsv_never_joins_cells_or_rows(rows):
    found = [cells for _, cells in read_rows(enumerate(map("\t".join, rows)), "\t", None, "", 99)]
    assert list(map(len, found)) == list(map(len, rows))
    for cell, written in zip(chain(*found), chain(*rows), strict=True):
        assert cell == written.strip() or [cell] == [each.strip() for each in next(csv.reader([written.strip()]))]


def test_another_quote_or_none(read):
    assert read("label,text\na,'it''s, \"so\"'\n", quote="'") == [("a", 'it\'s, "so"')]
    assert read('label,text\na,"Fine" film\nb,"\n', quote="none") == [("a", '"Fine" film'), ("b", '"')]
    assert read('label\ttext\na\t"Fine"\n', quote="none") == [("a", '"Fine"')]
    assert read('label\ttext\na\t"x\ty"\n', quote='"') == [("a", "x\ty")]


def test_an_unclosed_quote_in_tsv_is_a_character(read):
    assert read('a\t"one\nb\ttwo\na\t5" nail\nb\t"last') == [
        ("a", '"one'),
        ("b", "two"),
        ("a", '5" nail'),
        ("b", '"last'),
    ]


def test_label_text_lines_with_one_comma_each(read):
    rows = [(str(n % 2), f"word{n} , and {n}") for n in range(30)]
    assert read("".join(f"{label} {text}\n" for label, text in rows)) == rows


def test_labels_that_look_like_other_things(read):
    assert read("text,hi there\nimage,a cat\ntext,bye now\n")[0] == ("text", "hi there")
    assert read("very good,a b c d e f\nvery bad,g h i j k l\nvery good,m n o p q r\n")[1][0] == "very bad"
    assert read("label,text\nNA,null\n007,\n-1,x\n") == [("NA", "null"), ("007", ""), ("-1", "x")]
    assert read("__label__e\u0301 x\n") == [("é", "x")]


def test_several_labels(read):
    expected = [("a", "b", "one"), ("1", "two")]
    assert read("__label__a __label__b one __label__a\n__label__1 two\n") == expected
    assert read('{"text": "one", "labels": ["a", "b"]}\n{"text": "two", "labels": 1.0}\n') == expected
    assert read("labels,text\na | b,one\n1,two\n", label_separator="|") == expected
    assert read("a,b one\n1 two\n", label_separator=",") == expected


@pytest.mark.parametrize(
    "cell",
    [
        "['a', 'b']",
        '["a","b"]',
        "['a' 'b']",
        "('a', 'b')",
        "{'a', 'b'}",
        "[a, b]",
        '["\\u0061", "b",]',
        "__label__a, __label__b",
        "__label__a;__label__b",
    ],
)
def test_a_list_in_a_cell_is_split(read, cell):
    assert read(table([("text", "label"), ("one", cell), ("two", "a")])) == [("a", "b", "one"), ("a", "two")]


def test_what_a_list_holds(read):
    cells = {"[4, 27]": ("4", "27"), "[ 4 27]": ("4", "27"), "[4]": ("4",), "[Bug]": ("[Bug]",)}
    cells |= {str(["x,y", "it's"]): ("x,y", "it's"), json.dumps(["😀é"]): ("😀é",), "[2 m, 3 m]": ("2 m", "3 m")}
    assert read(table([("text", "label"), *(("x", cell) for cell in cells)])) == [
        (*each, "x") for each in cells.values()
    ]
    assert read('text,label\nx,"[0, 9]"\n', label_separator="none") == [("[0, 9]", "x")]


@pytest.mark.parametrize("line", ["__label__a, __label__b x", "__label__a,__label__b x", "x __LABEL__a; __Label__b"])
def test_marks_between_fasttext_labels(read, line):
    assert read(f"{line}\n" * 3 + "__label__a y\n") == [("a", "b", "x")] * 3 + [("a", "y")]


@pytest.mark.parametrize("mark", [",", ", ", ";", " | ", "|", " ", "/", "+", "\u3001"])
@pytest.mark.parametrize("as_json", [False, True])
def test_joined_labels_never_become_a_class(read, mark, as_json):
    rows = [("one", "a"), ("two", f"a{mark}b"), ("three", "b")]
    content = table([("text", "label"), *rows], "\t")
    if as_json:
        content = "\n" + "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
    advice = f"Say --label-separator {mark.strip() or ' '!r} to split it"
    with pytest.raises(FileFormatError, match=f"data:3: .* may be one label or several. {re.escape(advice)}"):
        read(content)
    assert read(content, label_separator=mark)[1] == ("a", "b", "two")
    assert read(content, label_separator="none")[1] == (f"a{mark}b", "two")


def test_names_with_commas_and_spaces_are_labels(read):
    labels = ["Food, drink", "science", "fiction", "science fiction", "R&B", "N/A", "very good", "good"]
    assert read(table([("label", "text"), *((label, "x") for label in labels)])) == [(label, "x") for label in labels]


def test_cells_under_no_name_are_left_out_only_when_asked(read, caplog):
    content = "v1,v2,,,\n" + "ham,see you,,,\nspam,win now,,,\n" * 12
    assert read(content) == [("ham", "see you"), ("spam", "win now")] * 12
    content += 'ham,he said, so long,"bye",\n'
    with pytest.raises(FileFormatError, match=r"data:26: no column's name is above 'so long', 'bye'") as refusal:
        read(content)
    assert "--text-column 2 --label-column 1 --header" in str(refusal.value)
    assert read(content, text_column=2, label_column=1, header=True)[-1] == ("ham", "he said")
    assert read(content, text_column="v2", label_column="v1")[-1] == ("ham", "he said")
    assert "Such cells are left out" in caplog.text


def test_chosen_columns(read):
    content = table([("id", "Review", "Stars"), *((n, *row) for n, row in enumerate(FLIPPED))])
    assert read(content, text_column="review", label_column="STARS") == ROWS
    assert read(content, text_column=2, label_column="3", header=True) == ROWS
    assert read(content, text_column=2, label_column="stars") == ROWS
    assert read(content, text_column=2, label_column=3, header=False)[0] == ("Stars", "Review")
    assert read('{"a": "x", "b": true}', text_column="a", label_column="b") == [("true", "x")]


def test_a_header_is_told_by_a_label_that_never_comes_again(read, caplog):
    assert read(table([("Mood (0/1)", "What was said?"), *ROWS * 4])) == ROWS * 4
    assert "data:1: taken for the header: 'Mood (0/1)'" in caplog.text


@pytest.mark.parametrize("stray", ["Pos", "pos."])
def test_a_label_spelled_another_way_is_no_title_and_hides_no_header(read, stray):
    rows = [(stray, "fine"), *ROWS * 4]
    assert read(table([("sentiment", "review"), *rows])) == read("".join(f"{a} {b}\n" for a, b in rows)) == rows


@pytest.mark.parametrize("name", ["Mood", "Mood\n(good/bad)"])
@pytest.mark.parametrize("text", ["fine", "fine,\nreally; truly"])
def test_decimal_commas_do_not_hide_semicolons(read, name, text):
    rows = [(text, label, "3,5") for label, _ in ROWS * 4]
    content = table([("Said", name, "Price"), *rows], ";")
    assert read(content, text_column=1, label_column=2) == [(label, text) for text, label, _ in rows]


def test_texts_to_predict(read):
    known = {"pos", "neg"}
    assert read("\ngood, very\n\nbad, very\n", known) == [("",), ("good, very",), ("",), ("bad, very",)]
    assert read('Text\n"good, very"\nbad, so\n', known) == [("good, very",), ("bad, so",)]
    assert read("id;text\n1;good\n", known) == read('{"text": "good"}', known) == [("good",)]
    assert read("", known) == read("id,text\n", known) == []


PLAIN = [
    "pos good",
    "pos, good",
    "neg\tbad",
    " spaced  ",
    '"quoted"',
    '"half',
    "'=1",
    "text",
    "Text, call",
    "what is __label__x",
    "{not json}",
    "<html> is a tag",
    "[1] says so",
    "sep=;",
]


@pytest.mark.parametrize("line", PLAIN)
def test_a_plain_line_is_never_altered(read, line):
    known = {"pos", "neg"}
    assert read(f"{line}\n", known) == [(line,)]
    assert read(f"first one\n{line}\n", known) == [("first one",), (line,)]
    assert read(f"first one\n{line}\n" * 30, known) == [("first one",), (line,)] * 30


def test_plain_lines_that_all_start_with_a_label(read):
    assert read("pos good, very\n" * 30, {"pos", "neg"}) == [("pos good, very",)] * 30
    assert read("pos good, very\n", {"pos", "neg"}, format="label-text") == [("pos", "good, very")]


@pytest.mark.parametrize(
    "content",
    [
        'text\na\n""\nb\n',
        "text\na\n\nb\n",
        "id,text\n1,a\n,\n3,b\n",
        "id,text\n1,a\n2\n3,b\n",
        "id\ttext\n1\ta\n\n\t\n3\tb\n\n",
        '{"text": "a"}\n{"text": null}\n{"text": "b"}\n',
        '{"text": "a"}\n\n{"text": ""}\n{"text": "b"}\n\n',
        "__label__pos a\n\n__label__pos b\n",
    ],
)
def test_an_empty_row_is_a_text_to_predict(read, content):
    assert [example[-1] for example in read(content, {"pos"})] == ["a", "", "b"]


def test_a_table_to_predict_is_not_read_as_plain_lines(read):
    known, content = {"pos", "neg"}, 'ID,Comment\n1,"good, very"\n2,bad\n'
    with pytest.raises(FileFormatError, match=r"data:1: this looks like a table.* 'ID', 'Comment'"):
        read(content, known)
    assert read(content, known, text_column="comment") == [("good, very",), ("bad",)]
    assert read(content, known, format="lines")[0] == ("ID,Comment",)


def test_a_title_is_not_taken_for_the_header(read):
    rows = [(n, *row) for n, row in enumerate(ROWS * 4)]
    content = table([("Export", "", ""), ("", "", ""), ("No.", "Mood", "Said"), *rows])
    with pytest.raises(FileFormatError, match=r"data:3: .*'Mood', 'Said'.* --text-column and --label-column"):
        read(content)
    for header in (None, True):
        assert read(content, text_column=3, label_column=2, header=header) == ROWS * 4
    assert read(table([("Export", ""), ("Mood", "Said"), *ROWS]), header=True) == ROWS
    assert read(table([("Report", ""), ("Mood", "Said"), *ROWS * 4])) == ROWS * 4


def test_a_text_column_that_is_only_the_one_left_gets_a_notice(read, caplog):
    assert read("id,label,date\n1,a,today\n") == [("a", "today")]
    assert "data: taken for the text and its label: 'date', 'label'" in caplog.text


def test_skipped_rows_are_reported(read, caplog):
    read("My title\nlabel,text\na,b\nlabel,text\n")
    assert "data:1: skipped, as it is a title" in caplog.text
    assert "data:4: skipped" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": there are no examples"),
        ("label,text\n,\n", ": there are no examples"),
        ("__label__a x\ny\n", ":2: the example has no label"),
        ("__label__ a x\n", ":1: __label__ has no name"),
        ('label,text\na,"x\ny"\n,z\n', ":4: the example has no label"),
        ("label,text\na,x\nb,y, z\n", ":3: the table has 2 columns, but this row has 3. Put"),
        ("label,text,\na,x,\nb,y, z\n", ":3: no column's name is above 'z'"),
        ("label,text\na,x\nb\n", ":3: the table has 2 columns, but this row has 1"),
        ("a,x x\nb,y y\na,x, x\n", ":3: the table has 2 columns"),
        ("a,x, y, z\nb,y\na,x, y\n", ":1: this looks like a table"),
        ('label,text\na,"x\nb,y\n', ":2: a quote is not closed"),
        ('label,text\na,"x" y\n', ":2: text follows a closing quote"),
        ('label\ttext\na\t"x\ny"\n', ":3: the table has 2 columns, but this row has 1. If quotes .* --quote"),
        ('label\ttext\tid\na\t"x\ny"\t1\n', ":2: the table has 3 columns, but this row has 2. If quotes"),
        ("very good, a b\nvery bad, c d\nso so, e\n" * 9, ":1: this may be a table or not. Say --format"),
        ('// exported\n{"text": "a, b", "label": 1}\n', ":1: each line must be one whole JSON object"),
        ("the cat sat\na dog ran\nit rained\nwe left\n", ":1: no labels are found"),
        ("text,label,Text\na,b,c\n", ":1: several are named 'text', 'Text'"),
        ("text,id,class\na,b,c\n", ":1: the columns cannot be told among 'text', 'id', 'class'"),
        (table([("sentiment", "review"), *ROWS]), ":1: 'sentiment', 'review' may be a title, a header or an example"),
        (
            table((n, *row) for n, row in enumerate(ROWS)),
            ":1: the columns cannot be told .* --text-column",
        ),
        ("id,label\n1,a\n", ":1: the columns cannot be told"),
        ("Label Text\n" + lines("{} {}"), ":1: 'Label' is not like the other lines' labels"),
        ("```\na x\n```\n", ":1: this is a Markdown fence"),
        ("# Exported today\n# by me\na\tx\nb\ty\n", ":1: .*may be a title"),
        (table([("Report", ""), ("Mood", "Said"), *ROWS]), ":1: .* may be a title, a header"),
        (table([("odd", "long " * 20), *ROWS * 4]), ":1: .* may be a title, a header"),
        ("pos\nneg\npos\n", ": it has labels, such as 'pos', but no words"),
        ("label,text\npos,\n", ": it has labels, such as 'pos', but no words"),
        ("a,x\nb,y\n", ":1: the columns cannot be told"),
        ("".join(f"w{n} is a word\n" for n in range(30)), ":1: no labels are found"),
        ("My reviews\n" + lines("{} {}") * 5, ":1: 'My' is not like the other lines' labels"),
        ('{"text": "a", "label": "b"}\n{"text": "a",\n', ":2: each line must be one whole JSON object"),
        ('{"text": "a", "label": "b"}\n[1]\n', ":2: each line must be one whole JSON object"),
        ('{"text": ' + "[" * 100_000, ":1: each line must be one whole JSON object"),
        ('{"text": "a", "label": null}', ":1: the example has no label"),
        ('{"text": "a", "label": NaN}', ":1: the example has no label"),
        ('{"text": "a", "label": {"b": 1}}', ":1: the text must be a string or a number, and so must the label"),
        ('{"text": ["a"], "label": 1}', ":1: the text must be a string"),
        ('{"text": "a", "label": 1, "label": 2}', ":1: several are named 'label'"),
        ('{"body": "a", "label": 1}', ":1: no key is named 'text' among 'body', 'label'"),
        ('{"label": "\\ud83d", "text": 1}', ":1: the label .* is not valid Unicode"),
        ('[{"text": "a", "label": 1}]', ":1: this is a JSON array"),
        ("\n<!DOCTYPE html>\n<p>Not found", ":2: this is a web page"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_wrong_or_ambiguous_names_the_file_and_line(read, content, message):
    with pytest.raises(FileFormatError, match="data" + message):
        read(content)


@pytest.mark.parametrize(
    "layout",
    [
        {"format": "xml"},
        {"label_match": "any"},
        {"text_column": 0},
        {"text_column": 1, "label_column": 1},
        {"format": "lines", "header": True},
    ]
    + [{"encoding": name} for name in ("utf-9", "zlib", "", 8)]
    + [{"quote": mark} for mark in ("", ",", "<<")],
)
def test_layouts_that_make_no_sense(layout):
    with pytest.raises(ArgumentError):
        TextLayout(**layout)


def test_a_layout_must_be_a_text_layout(tmp_path):
    with pytest.raises(ArgumentError, match="TextLayout or None, not dict"):
        next(read_examples(tmp_path, {"format": "csv"}))


def test_each_file_of_a_class_has_its_own_encoding(tmp_path):
    (tmp_path / "a").mkdir()
    text = "очень хороший товар,\n плохое качество"
    savings = [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), gzip.compress(text.encode())]
    for number, content in enumerate([*savings, text.encode("cp1251")]):
        (tmp_path / "a" / str(number)).write_bytes(content)
        assert [example.text for example in read_examples(tmp_path)] == [text] * (number + 1)


def test_short_files_share_the_evidence_for_their_encoding(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    texts = ["très bien", "è", *["Le café était très bon, mais nous avons été déçus par la qualité."] * 3]
    for number, text in enumerate(texts):
        (tmp_path / "a" / str(number)).write_bytes(text.encode("cp1252"))
    assert [example.text for example in read_examples(tmp_path)] == texts
    assert caplog.text.count("not UTF-8") == 1


def test_a_folder_for_each_class(tmp_path, caplog):
    files = {"b/1.txt": "one\r\ntwo\r\n".encode("utf-16"), "é/2": b"three", "b/.DS_Store": b"\0", "README": b"about"}
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content)
    assert [example[:2] for example in read_examples(tmp_path)] == [("one\ntwo", ("b",)), ("three", ("é",))]
    assert "in no class: 'README'" in caplog.text
    assert [example[:2] for example in read_examples(tmp_path / "é", known_labels=())] == [("three", ())]
    with pytest.raises(FileFormatError, match="a folder for each class"):
        next(read_examples(tmp_path / "b"))
    (tmp_path / "b" / "deeper").mkdir()
    with pytest.raises(FileFormatError, match="deeper: a class's folder may hold only files"):
        list(read_examples(tmp_path))


@settings(deadline=None, derandomize=True)
@given(st.lists(st.lists(st.text('ab",; \n'), min_size=1, max_size=3), max_size=4), st.sampled_from(",;"))
def test_rows_are_read_as_the_csv_module_wrote_them(rows, mark):
    expected = [[cell.strip() for cell in row] for row in rows]
    found = read_rows(enumerate(table(rows, mark).split("\n")), mark, None, "", 999)
    assert [cells for _, cells in found] == [*expected, [""]]


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([*'ab1",;\t \n\n{', "text", "label", "__label__"])).map("".join),
    st.sampled_from([None, {"a"}]),
    st.sampled_from([{}, {"header": True}, {"text_column": 2}, {"label_column": "a"}, {"format": "tsv"}]),
)
def test_any_text_gives_examples_or_a_message(tmp_path_factory, content, known, layout):
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_text(content)
    try:
        places = [example.place for example in read_examples(path, TextLayout(**layout), known_labels=known)]
    except FileFormatError as error:
        places = [str(error)]
    assert all(place.startswith(f"{path}:") for place in places)
    assert places or known


def test_a_label_that_was_kept_from_being_a_formula_is_read_back(read):
    assert read("label,text\n'=a,'=1\n'tis,x\n") == [("=a", "'=1"), ("'tis", "x")]
