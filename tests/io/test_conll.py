import gzip
import os
import sys

import pytest

from pydl.errors import ArgumentError, FileFormatError
from pydl.io import TextLayout
from pydl.io._conll import Sentences

SENTENCES = [(["#", "Café", '"', ","], ["X", "É", "P", "P"]), (["#1", "it", "'s", "2"], ["X", "N", "V", "X"])]
KNOWN = {"X", "É", "P", "N", "V", "."}


def table(line, gap="\n", above=""):
    def lines(words, tags):
        return "".join(line.format(n=n + 1, word=word, tag=tags[n]) + "\n" for n, word in enumerate(words))

    return gap.join(above + lines(*sentence) for sentence in SENTENCES)


PLAIN, CONLLU = table("{word}\t{tag}"), table("{n}\t{word}\t_\t{tag}\tZ\t_\t0\tdep\t_\t_", above="# text = a b\n")
FORMS = {
    "tabs": PLAIN,
    "spaces": table("{word} {tag}"),
    "aligned": table("  {word:8} {tag}  ", gap=" \n\n"),
    "several tabs": table("\t{word}\t\t{tag}\t", gap="\t\t\n"),
    "a space for a tab": PLAIN.replace("2\t", "2 "),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + table("{word} NN B-NP {tag}", gap="\n-DOCSTART- -X- -X- O\n\n"),
    "comments": table("{word}\t{tag}", above="# newdoc\n# a remark\n# id = 3\n"),
    "comments among spaces": table("{word} {tag}", above="# newdoc\n# a longer remark\n"),
    "a header": "Token\tTag\n" + PLAIN,
    "a header in another order": "tag\tword\tnote\n" + table("{tag}\t{word}\t_"),
    "numbered": table("{n}\t{word}\t{tag}", above="#\tsource\t2009\n"),
    "CoNLL-U": CONLLU.replace("2\tit", "2-3\tit's" + "\t_" * 8 + "\n2\tit") + "4.1\tgap" + "\t_" * 8,
    "CoNLL-U without blank lines": CONLLU.replace("\n\n", "\n"),
    "CoNLL-U Plus": "# global.columns = ID FORM NER MISC\n" + table("{n}\t{word}\t{tag}\t_"),
    "a spreadsheet's": PLAIN.replace('"', '""""').replace(",", '","').replace("\n\n", "\n\t\n"),
    "all quoted": table('"{word}"\t"{tag}"').replace('"""', '""""'),
    "a decomposed tag": PLAIN.replace("É", "E\u0301"),
    "Windows": PLAIN.replace("\n", "\r\n").rstrip().encode("utf-16"),
    "compressed": gzip.compress(PLAIN.encode("utf-8-sig"), mtime=0),
}


@pytest.fixture
def read(tmp_path):
    def read(content, needs_tags=True, **layout):
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Sentences(tmp_path / "data", TextLayout(**layout), needs_tags, KNOWN, TextLayout()))

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(read, form):
    assert read(FORMS[form]) == SENTENCES
    assert read(FORMS[form], needs_tags=False) == [(words, []) for words, _ in SENTENCES]


def test_what_only_looks_like_something_else_is_a_word(read):
    assert read('New York\tN\n \tP\n"hi"\tX\n') == [(["New York", " ", '"hi"'], ["N", "P", "X"])]
    assert read("words\tword\tN\n") == [(["words"], ["N"])]
    assert read("1 CD X\n7 CD X\n") == [(["1", "7"], ["X", "X"])]
    assert read('"a,"\tX\n', quote="none") == [(['"a,"'], ["X"])]
    assert read("word\ttag\n", header=False) == [(["word"], ["tag"])]


@pytest.mark.parametrize("ids", ["1 1 2 3", "0 1 0 1", "50 51 53 54"])
def test_a_first_column_that_counts_is_not_the_words(read, ids):
    content = "".join(f"{id}\t{word}\tX\n" for id, word in zip(ids.split(), "abcd", strict=True))
    assert read(content) == [([*"abcd"], ["X"] * 4)]
    assert read(content.replace("\tX", ""), False) == [([*"abcd"], [])]


def test_columns_can_be_chosen(read):
    assert read(CONLLU, label_column="XPOS") == [(words, ["Z"] * 4) for words, _ in SENTENCES]
    assert read(table("{tag} {word} x"), text_column=2, label_column=1) == SENTENCES
    assert read("Wort\tArt\tx\n" + table("{word}\t{tag}\tx"), label_column="art") == SENTENCES


def test_words_to_tag_come_one_to_a_line_or_a_sentence_to_a_line(read):
    assert [words for words, _ in read(table("{word}"), False)] == [words for words, _ in SENTENCES]
    assert [words for words, _ in read("a b c\n\n# d e\n", False)] == [["a", "b", "c"], [], ["#", "d", "e"]]
    assert [words for words, _ in read("a\nb\n", False, format="lines")] == [["a"], ["b"]]
    assert read("\n", False) == []


@pytest.mark.parametrize(("header", "ids"), [("", "1 1 1 2"), ("Sentence_ID\tword\ttag\n", "s9 s9 s9 s1")])
def test_a_column_of_sentence_ids_parts_the_sentences(read, header, ids):
    content = header + "".join(f"{id}\t{word}\tX\n" for id, word in zip(ids.split(), "abcd", strict=True))
    assert read(content) == [([*"abc"], ["X"] * 3), (["d"], ["X"])]


def test_the_numbers_of_words_in_short_sentences_are_no_sentence_ids(read):
    content = "1\ta\tX\n\n" * 4 + "1\tb\tX\n2\tc\tX\n"
    assert [words for words, _ in read(content)] == [["a"]] * 4 + [["b", "c"]]


def test_one_line_with_a_word_that_is_a_tag_is_a_sentence(read):
    assert read("They bought X\n", False) == [(["They", "bought", "X"], [])]


def test_a_full_stop_does_not_make_a_sentence_into_columns(read):
    assert read("Dogs bark .\nCats purr .\n", False) == [(["Dogs", "bark", "."], []), (["Cats", "purr", "."], [])]


def test_columns_without_tabs_or_tags(read):
    assert [words for words, _ in read((table("{word} NN B-NP") + "\n") * 2, False)] == [
        words for words, _ in SENTENCES * 2
    ]
    assert read("Ada Lovelace\n" * 20, False) == [(["Ada", "Lovelace"], [])] * 20


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        ("a\tX\nb\tX\n\nc\n", {}, r"data:4: 'c' is not a word and a tag"),
        ("My corpus\t\n\na\tX\n", {}, r"data:1: 'My corpus\\t' is not a word and a tag"),
        ("a,X\nb,X\n", {}, r"data:1: 'a,X' is not a word and a tag"),
        ("a X\nNew York N\nb X\n", {}, "data:2: 'New York N' has 3 columns, and other lines 2"),
        ("\n# text = a\n", {}, "no sentences"),
        (CONLLU, {"label_column": "feats"}, "every tag is '_'"),
        (CONLLU, {"label_column": "ner"}, "no column 'ner'. Its columns are 'id', 'form'"),
        (PLAIN, {"label_column": 3}, "no column 3. Its columns are 2, without names"),
        (b"PK\x03\x04", {}, "Save it as plain text"),
    ],
)
def test_a_mistake_is_named(read, content, layout, message):
    with pytest.raises(FileFormatError, match=message):
        read(content, **layout)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(["a"], ["X", "Y"])], "<data>:1: it has 1 words but 2 tags"),
        ([("a", "X"), (["a"], [3])], "<data>:2: words and tags must be strings"),
        ([(["a"], ["\ud800"])], "valid Unicode"),
        (["a b"], r"a pair \(words, tags\)"),
        (None, "a path or a list"),
    ],
)
def test_a_mistake_in_data_from_python_is_named(data, message):
    with pytest.raises((FileFormatError, ArgumentError), match=message):
        list(Sentences(data, None, True, (), TextLayout()))


@pytest.mark.parametrize(("sent", "ready"), [(b"a\nb\n\n\nc\n\nd\n", 2), (b"a b\nc d\ne f\ng", 3)])
def test_a_pipe_is_not_waited_for_while_a_sentence_is_unanswered(sent, ready, monkeypatch):
    ours, theirs = os.pipe()
    with open(ours) as stdin, open(theirs, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        writer.write(sent)
        sentences = Sentences("-", None, False, KNOWN, TextLayout())
        waits = [sentences.would_wait() for _ in zip(range(ready), sentences, strict=False)]
    assert waits == [False] * (ready - 1) + [True]
