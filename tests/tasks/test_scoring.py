"""A language model's scores, the spelling of unknown words, and bits per character."""

import itertools
import math
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl import tasks
from pydl.cli import main
from pydl.tasks._lm import scoring, spelling
from pydl.tasks._lm.spelling import SpellingModel
from support.texts import SENTENCES, write_text

STORED = Path(__file__).parents[1] / "stored"
TINY = {"hidden": 16, "layers": 2, "epochs": 1, "batch_size": 4, "progress": False}


@pytest.fixture(scope="module", params=["tree", "full", "released"])
def model(request, tmp_path_factory):
    if request.param == "released":
        return tasks.load(STORED / "lm-1.safetensors")
    folder = tmp_path_factory.mktemp("trained")
    return tasks.train_lm(write_text(folder / "text", 400), folder, softmax=request.param, **TINY)


def one_by_one(model, words):
    """The sum of log p over `words` and an end of line, a step at a time, from the whole distribution."""
    ids, state, total = [model.vocabulary.index(word) for word in ["<eos>", *words, "<eos>"]], None, 0.0
    for before, after in itertools.pairwise(ids):
        features, state = model.model(pydl.tensor([[before]]), state)
        total += model.model.log_prob(features)[0, after].item()
    return total


def test_a_score_is_that_of_its_line_alone(model, monkeypatch):
    choices, words = random.Random(0), " ".join(SENTENCES).split()
    lines = [choices.choices(words, k=length) for length in [0, 1, 40, 3, 0, 4, 4, 33, 2, 5] * 2]
    texts, expected = [" ".join(line) for line in lines], [one_by_one(model, line) for line in lines]
    assert model.score(texts) == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert [model.score([text])[0] for text in texts] == pytest.approx(expected, rel=1e-4, abs=1e-5)
    monkeypatch.setattr(scoring, "TOKENS_AT_ONCE", 7)
    assert model.score(iter(texts)) == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert model.score([]) == []


def test_a_string_is_one_text_whatever_its_line_ends(model):
    assert model.score(["dogs\r\ncats\n"]) == pytest.approx([one_by_one(model, ["dogs", "<eos>", "cats"])], rel=1e-4)
    assert model.score(["cafe\u0301"]) == model.score(["café\n"])


def test_an_unknown_word_pays_for_its_spelling(model):
    cost = SpellingModel(model.vocabulary).log_prob(["xqzv"])[0]
    as_unknown = one_by_one(model, ["cats", "<unk>", "<unk>"])
    scores = model.score(["cats xqzv xqzv", "cats <unk> <unk>"])
    assert scores == pytest.approx([as_unknown + 2 * cost, as_unknown], rel=1e-4)
    assert cost < model.score(["chases"])[0] - model.score(["<unk>"])[0] < 0


def test_bits_per_character_count_the_spelling_and_every_character(model):
    text = "  dogs chase  zebras\n\nrain is véry cold"
    bits = -model.score([text])[0] / math.log(2)
    assert model.evaluate(text.split("\n"))["bits_per_character"] == pytest.approx(bits / (len(text) + 1), rel=1e-4)


def test_half_a_surrogate_pair_is_a_question_mark(model, tmp_path):
    (tmp_path / "text").write_bytes("a\ud800".encode("utf-7"))
    assert model.score(tmp_path / "text", encoding="utf-7") == model.score(["a\ud800"]) == model.score(["a?"])


def test_encode_and_decode(model):
    ids = model.encode("dogs  chase zebras\n\ncafe\u0301")
    assert [model.vocabulary[each] for each in ids] == ["dogs", "chase", "<unk>", "<eos>", "<eos>", "café"]
    for same in (ids, np.array(ids), pydl.tensor(ids), iter(ids)):
        assert model.decode(same) == "dogs chase <unk>\n\ncafé"
    assert (model.encode(""), model.decode([])) == ([], "")


def test_prose_is_decoded_with_its_spacing():
    model, text = tasks.load(STORED / "lm-1-prose.safetensors"), '"Well," said Anne, "it\'s late."\nRain fell (softly)'
    assert model.decode(model.encode(text)) == text


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("encode", ["a"], "`text` must be a str"),
        ("decode", "dogs", "must be a list"),
        ("decode", 3, "must be a list"),
        ("decode", [-1], "one is -1"),
        ("decode", [10**6], "one is 1000000"),
        ("decode", [1.0], "one is 1.0"),
        ("decode", [[1]], r"one is \[1\]"),
        ("score", "A sentence.", "give sentences in a list"),
        ("score", ["a", 1], "this has a int"),
    ],
)
def test_a_bad_argument_is_named(method, argument, message):
    with pytest.raises(pydl.PydlError, match=message):
        getattr(tasks.load(STORED / "lm-1.safetensors"), method)(argument)


def kneser_ney(known, word):
    """Interpolated, from dictionaries. None pads a word's start and marks its end."""

    def ngrams(word, order):
        padded = [None] * (order - 1) + [*word, None]
        return [tuple(padded[start : start + order]) for start in range(len(word) + 1)]

    def counts(order):
        raw = Counter(gram for each in known for gram in ngrams(each, order))
        if order == spelling.ORDER:
            return raw
        longer = {gram for each in known for gram in ngrams(each, order + 1)}
        left = Counter(gram[1:] for gram in longer)
        return {gram: count if order > 1 and gram[0] is None else left[gram] for gram, count in raw.items()}

    tables, total = [counts(order) for order in range(1, spelling.ORDER + 1)], 0.0
    for gram in ngrams(word, spelling.ORDER):
        chance = 1 / 4 / {1: 129, 2: 0x780, 3: 0xF800, 4: 0x100000}[len((gram[-1] or "a").encode())]
        for order, table in enumerate(tables, 1):
            if seen := [count for other, count in table.items() if other[:-1] == gram[-order:-1]]:
                own = max(table.get(gram[-order:], 0) - spelling.DISCOUNT, 0)
                chance = (own + spelling.DISCOUNT * len(seen) * chance) / sum(seen)
        total += math.log(chance)
    return total


def test_spelling_is_kneser_ney_given_that_the_word_is_unknown(monkeypatch):
    known = ["banana", "bandana", "ban", "a", "nab", "anana", "жан", "bananananas"]
    words = ["bana", "nan", "ж", "中😀é", "bananas", "x" * 70]
    rest = math.log(1 - sum(math.exp(kneser_ney(known, word)) for word in ["", *known]))
    model = SpellingModel(known)
    monkeypatch.setattr(spelling, "MOST_CHARACTERS", 9)
    assert model.log_prob(words) == pytest.approx([kneser_ney(known, word) - rest for word in words])


def test_the_spellings_of_unknown_words_sum_to_one(monkeypatch):
    """In a world of three letters and the end of a word. Few words have more than nine."""
    monkeypatch.setattr(spelling, "UNSEEN", np.full(5, 1 / 4))
    model = SpellingModel(["".join(each) for size in (1, 2, 3) for each in itertools.product("abc", repeat=size)])
    unknown = ["".join(each) for size in range(4, 10) for each in itertools.product("abc", repeat=size)]
    assert 0.99 < np.exp(model.log_prob(unknown)).sum() < 1


def test_the_command_prints_a_number_for_every_line(tmp_path, capsys):
    path, lines = STORED / "lm-1.safetensors", ["dogs chase big cats", "", "  ", "café \x1b[2J"]
    (tmp_path / "text").write_bytes("\r\n".join(lines).encode("utf-16"))
    assert main(["score", str(path), str(tmp_path / "text")]) == 0
    printed = [float(line) for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx(tasks.load(path).score(lines), abs=1e-3)
    (tmp_path / "text").write_bytes(b"")
    assert (main(["score", str(path), str(tmp_path / "text")]), capsys.readouterr().out) == (0, "")
    assert main(["score", str(STORED / "text-1-bag.safetensors"), str(tmp_path / "text")]) == 2
    assert "a text classifier, which cannot score" in capsys.readouterr().err


def test_a_pipe_is_answered_line_by_line():
    command = [sys.executable, "-m", "pydl", "score", STORED / "lm-1.safetensors", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in ("", "dogs chase", "café is"):
            print(line, file=process.stdin, flush=True)
            assert [float(process.stdout.readline())] == pytest.approx(tasks.load(command[4]).score([line]), abs=1e-3)
    assert process.returncode == 0
