"""Which tokens a language model gets from its text: pieces of words, a limit on words, and an earlier model's."""

import os
import random
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pydl
from pydl import tasks
from pydl._core.text.pieces import longest_matches
from pydl.io import _text
from pydl.tasks._lm import corpus, subword
from pydl.tasks._lm.training_text import read_training_text

pytest.importorskip("sentencepiece")

TINY = {"hidden": 8, "layers": 1, "epochs": 1, "batch_size": 4, "progress": False}


def inflected(lines=200, seed=0, stems=40):
    """Raw text in a language whose words are a stem and two endings, so that new ones keep coming."""
    choices, letters = random.Random(seed), random.Random(0)
    roots = ["".join(letters.choices("бвгдлм", k=2)) + "ыф" for _ in range(stems)]
    endings = ["ин", "ят", "юш", "эц", "ищ", "яч"]

    def word():
        return choices.choice(roots) + "".join(choices.choices(endings, k=2))

    return [f"{word()} {word()}, {word()} {word()}." for _ in range(lines)]


def read(folder, train, valid=None, **options):
    defaults = {"encoding": None, "tokenizer": "auto", "max_words": None, "seed": 0}
    return read_training_text(train, valid, folder, **defaults | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subword")
    tasks.train_lm(inflected(), folder, **TINY)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return tasks.load(folder)


@pytest.fixture
def no_sentencepiece(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)


@settings(deadline=None, derandomize=True)
@given(st.text("abж", max_size=40), st.frozensets(st.text("abж", min_size=1, max_size=4) | st.just("a" * 16)))
def test_a_word_is_cut_into_the_longest_pieces_from_the_left(word, pieces):
    assert longest_matches(word, pieces) == re.findall("|".join([*sorted(pieces, key=len, reverse=True), "."]), word)


def test_the_pieces_are_the_parts_of_words_and_all_get_trained(tmp_path):
    codec, tokens, _, _ = read(tmp_path, inflected(2000, stems=10), ["new"], tokenizer="subword")
    counts = np.bincount(tokens, minlength=len(codec.vocabulary))
    assert (
        min(count for word, count in zip(codec.vocabulary.words, counts, strict=True) if word[1:] and "<" not in word)
        >= 3
    )
    assert len(tokens) < 2000 * 8  # Four words, two marks and the end of the line are seven.


@settings(deadline=None, derandomize=True, max_examples=200)
@given(
    st.lists(st.text() | st.sampled_from([*" \t\n\r\xa0\u2581\ufeff\0", "<unk>", "<eos>", "<0x41>", "ыфин", "e\u0301"]))
)
def test_pieces_lose_nothing(model, parts):
    ids = model.encode(text := "".join(parts))
    assert model.decode(ids) == text
    assert [model.vocabulary[each] for each in ids].count("<eos>") == text.count("\n")
    assert model.vocabulary.index("<unk>") not in ids


@pytest.mark.parametrize("block_bytes", [1, 3, 1 << 18])
def test_a_file_keeps_its_spacing_within_paragraphs(model, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(_text, "BLOCK_BYTES", block_bytes)
    (tmp_path / "text").write_text(text := "  if x:  y\t=\t1 \n \t\n\n\tжы\xa0<unk>\nend", encoding="utf-8")
    spaced = corpus.read_spaced(tmp_path / "text", "utf-8")
    tokens = model._codec.cut_text(spaced).in_terms_of(model._vocabulary)
    assert model.decode(tokens) == "  if x:  y\t=\t1 \n\tжы\xa0<unk>\nend\n"
    assert spaced.count_characters() == len(text) + 1


def test_wrapped_lines_are_joined_without_their_indents(model):
    paragraphs = ["  " + " ".join(inflected(12, seed)) for seed in range(8)]
    wrapped = "\n\n".join(textwrap.fill(each, 70, subsequent_indent="   ").replace("\n", " \n") for each in paragraphs)
    tokens = model._codec.cut_text(corpus.read_spaced(wrapped.split("\n"))).in_terms_of(model._vocabulary)
    assert model.decode(tokens).splitlines() == paragraphs


def test_auto_takes_pieces_only_for_raw_text_with_many_unknown_words(tmp_path):
    assert read(tmp_path, inflected()).codec.tokenizer == "subword"
    assert read(tmp_path, inflected(stems=1)).codec.tokenizer == "prose"
    assert read(tmp_path, inflected(stems=1), inflected(stems=9)).codec.tokenizer == "subword"
    assert read(tmp_path, [line.replace(",", "").replace(".", " .") for line in inflected()]).codec.tokenizer == (
        "whitespace"
    )


def test_without_sentencepiece_a_model_works_but_no_new_one_gets_pieces(folder, tmp_path, no_sentencepiece, caplog):
    model = tasks.load(folder)
    assert model.evaluate(["Grüße"])["unknown"] == 0
    assert read(tmp_path, inflected()).codec.tokenizer == "prose"
    assert "pip install sentencepiece" in caplog.text
    with pytest.raises(pydl.errors.MissingExtraError, match="`subword` extra"):
        read(tmp_path, inflected(), tokenizer="subword")


def test_a_run_keeps_its_tokenizer_when_sentencepiece_is_installed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sentencepiece", None)
        before = tasks.train_lm(inflected(), tmp_path, **TINY)
    assert tasks.train_lm(inflected(), tmp_path, **TINY | {"epochs": 2}).vocabulary == before.vocabulary


def test_another_process_writes_the_same_bytes(folder, tmp_path):
    (tmp_path / "text").write_text("\n".join(inflected()), encoding="utf-8")
    script = f"import pydl, sys; pydl.tasks.train_lm(sys.argv[1], sys.argv[2], **{TINY})"
    command = [sys.executable, "-c", script, tmp_path / "text", tmp_path]
    finished = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True, capture_output=True)
    assert (finished.stdout, finished.stderr) == (b"", b"")
    assert (tmp_path / "model.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()


def test_the_number_of_pieces_follows_the_text_and_the_limit(tmp_path):
    texts = [inflected(50), inflected(800)]
    few, many = (len(read(tmp_path, text, tokenizer="subword").codec.vocabulary) for text in texts)
    assert 258 < few < many - 200
    assert 350 < len(read(tmp_path, texts[1], tokenizer="subword", max_words=400).codec.vocabulary) <= 400 < many
    chinese = ["".join(chr(0x4E00 + 20 * line + place) for place in range(20)) for line in range(50)] * 3
    codec, tokens, _, _ = read(tmp_path, chinese, chinese, tokenizer="subword", max_words=400)
    assert len(codec.vocabulary) <= 400
    assert codec.continuation("<eos>", tokens).splitlines() == chinese


@pytest.mark.parametrize("line", ["a", "\x01\t\x02", "<unk> <eos> <0x41> \u2581 \u2585\u2585", "x" * 100_000])
def test_pieces_can_be_learned_from_any_text(tmp_path, line):
    codec, tokens, _, _ = read(tmp_path, [line, "", "\t"] * 3, [line], tokenizer="subword")
    assert codec.continuation("<eos>", tokens) == f"{line}\n" * 3


def test_pieces_are_not_learned_from_the_validation_text(tmp_path):
    codec = read(tmp_path, inflected(), ["zebra zebra"] * 99, tokenizer="subword").codec
    assert not any("z" in piece for piece in codec.vocabulary.words)


def test_max_words_keeps_the_commonest(tmp_path):
    codec, tokens, valid, _ = read(tmp_path, ["a a a a b b b c c d"], ["d b"], max_words=4)
    assert [codec.vocabulary.words[each] for each in tokens] == [*"aaaabbb", "<unk>", "<unk>", "<unk>", "<eos>"]
    assert (len(codec.vocabulary), codec.continuation("<eos>", valid)) == (4, "<unk> b\n")
    assert len(tasks.train_lm(inflected(), tmp_path, max_words=50, **TINY).vocabulary) == 50
    with pytest.raises(pydl.errors.TrainingError, match="max words: 50 there, 60 here"):
        tasks.train_lm(inflected(), tmp_path, max_words=60, **TINY)


@pytest.mark.parametrize(("tokenizer", "most"), [("auto", 2), ("prose", 9.5), ("auto", "9"), ("subword", 399)])
def test_too_small_a_limit_is_refused(tmp_path, tokenizer, most):
    with pytest.raises(pydl.errors.ArgumentError, match="`max_words` must be"):
        read(tmp_path, ["a b"], tokenizer=tokenizer, max_words=most)


def test_an_earlier_vocabulary_keeps_its_ids_and_gains_words(tmp_path):
    base = read(tmp_path, ["One, two, two."], ["One"]).codec
    text, size = ["three four four two"], len(base.vocabulary)
    codec, tokens, _, _ = read(tmp_path, text, ["five"], base=base)
    assert (codec.tokenizer, codec.vocabulary.words) == ("prose", [*base.vocabulary.words, "four", "three"])
    assert codec.continuation("<eos>", tokens) == "three four four two\n"
    codec, tokens, _, _ = read(tmp_path, text, ["five"], base=base, max_words=size + 1)
    assert codec.continuation("<eos>", tokens) == "<unk> four four two\n"
    for options in ({"tokenizer": "whitespace"}, {"max_words": size - 1}):
        with pytest.raises(pydl.errors.ArgumentError, match="the model to go on from"):
            read(tmp_path, text, base=base, **options)


def test_an_earlier_model_keeps_its_pieces(model, tmp_path, no_sentencepiece):
    codec, tokens, _, _ = read(tmp_path, ["Quite new, this."], ["too"], base=model._codec)
    assert (codec.vocabulary.words, tokens.tolist()) == (model.vocabulary, model.encode("Quite new, this.\n"))


def test_a_tokenizer_that_lacks_a_byte_is_refused(folder, tmp_path):
    contents = pydl.load(folder / "model.safetensors")
    contents["vocabulary"] = np.frombuffer(contents["vocabulary"].tobytes().replace(b"<0x41>", b"<0y41>"), np.uint8)
    pydl.save(contents, tmp_path / "model.safetensors")
    with pytest.raises(pydl.errors.FileFormatError, match="lack some of the 256 bytes"):
        tasks.load(tmp_path)


def test_half_a_character_is_shown_as_a_replacement():
    assert subword.text_of(["\u2581a", "<0xD0>", "<0xB6>", "<0xD0>"]) == " aж\ufffd"
