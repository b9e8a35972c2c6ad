import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pydl
from pydl import tasks
from pydl.io import _text
from pydl.tasks._lm import corpus as corpora
from pydl.tasks._lm.codec import Codec
from pydl.tasks._lm.corpus import tokenizer_for
from pydl.tasks._lm.prose import cut_words, without_joiners
from support.texts import read_corpus

SENTENCES = ['"Well," said Anne, "it\'s late."', "Rain fell (softly) on the garden-wall.", "Nobody came; why not?"]


def paragraphs(count=150):
    choices = random.Random(0)
    return [" ".join(choices.choices(SENTENCES, k=choices.randint(1, 9))) for _ in range(count)]


def as_book(paragraphs):
    curled = (
        text.replace(' "', " “").replace('"W', "“W").replace('"', "”").replace("'", "\u2019") for text in paragraphs
    )
    return "\n\n\n".join(textwrap.fill(text, 70, break_on_hyphens=False) for text in curled)


@pytest.fixture
def read(tmp_path):
    def words_of(text, tokenizer="prose"):
        (tmp_path / "text").write_text(text, encoding="utf-8")
        vocabulary, tokens = read_corpus(tmp_path / "text", tokenizer)
        return " ".join(vocabulary.words[token] for token in tokens).replace("\uffed", "~")

    return words_of


def test_the_tokens_of_prose(read):
    assert read("“Don\u2019t,” said _Zoë_—3.5 <unk>\n\n\n中文。 नमस्ते! \u200b") == (
        '"~ Don\'t ~, ~" said _~ Zoë ~_ ~—~ 3 ~.~ 5 <unk> <eos> 中 ~文 ~。 नमस्ते ~! <eos>'
    )


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text("aé1'\",._-中น้", min_size=1)))
def test_tokens_join_into_the_text_that_they_came_from(words):
    assert without_joiners(" ".join(token for cut in cut_words(words, ()) for token in cut)) == " ".join(words)


def test_a_word_of_prose_is_the_same_whatever_is_hidden_in_it(read):
    spellings = ["won\xadder", "\u202awonder\u202c", "wonder\ufe0f", "won\u2060der", "\u061cwonder"]
    assert read(" ".join(spellings)) == "wonder " * 5 + "<eos>"
    assert read("it\u02bcs it\xb4s it`s `it` wonder\u2122") == "it's it's it's `~ it ~` wonder ~\u2122 <eos>"
    assert read("می\u200cرود ข้าว") == "می\u200cرود ข้ ~า ~ว <eos>"


def test_wrapped_lines_of_hindi_that_end_sentences_are_paragraphs(read):
    assert read("मैं खाना खाता हूँ और बिल्ली पानी पीती है।\n" * 30).count("<eos>") == 30


def test_wrapping_and_curled_quotes_do_not_change_the_tokens(read):
    texts = ["Chapter 1", *paragraphs()]
    assert read(as_book(texts)) == read("\n".join(texts))
    assert read("\n".join(texts)).count("<eos>") == len(texts)


def test_lines_that_are_not_wrapped_keep_their_ends(read):
    assert read(f"{SENTENCES[1]}\n" * 30).count("<eos>") == 30
    assert read(f"A heading\n{textwrap.fill('word ' * 200)}\nA short line\nAnother").count("<eos>") == 4


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [
        ("\n".join(SENTENCES), "prose"),
        ("The cat sat. The cat sat down.", "prose"),
        ("你好\uff0c世界。", "prose"),
        ("Well , said Mr. Smith , it is 3,000 @-@ odd , e.g., late .", "whitespace"),
        ("mr. smith is n't chairman of elsevier n.v. or acme corp.", "whitespace"),
        ("Well, said <unk> , it is late, too, and dark.", "whitespace"),
        ("ฉันกินข้าวที่ตลาด แมวชอบกินปลาทู\nวันนี้อากาศดีมาก", "prose"),
        ("床前明月光疑是地上霜\n举头望明月低头思故乡", "prose"),
        ("मैं खाना खाता हूँ। बिल्ली पानी पीती है।", "prose"),
        ("ذهبت إلى السوق، ثم عدت إلى البيت؟", "prose"),
        ("ሰላም ነው። እንዴት ነህ።", "prose"),
        ("ฉัน กิน ข้าว ที่ ตลาด\nแมว ชอบ กิน ปลา", "whitespace"),
        ("我 喜欢 这个 产品 \uff0c 质量 很 好 。", "whitespace"),
        ("मैं खाना खाता हूँ । बिल्ली पानी पीती है ।", "whitespace"),
        ("w1 w_2 C#4 a,b 1, 2,", "whitespace"),
    ],
)
def test_raw_text_is_told_from_tokenised(tmp_path, text, tokenizer):
    (tmp_path / "text").write_text(text, encoding="utf-8")
    assert tokenizer_for(read_corpus(tmp_path / "text")) == tokenizer


def test_a_prompt_may_end_with_an_opening_quote(tmp_path):
    (tmp_path / "text").write_text('"One" and "two" and a stray " too', encoding="utf-8")
    codec = Codec(read_corpus(tmp_path / "text", "prose").vocabulary, "prose", 2)
    assert codec.words_in_prompt('and "') == ["and", '"\uffed']
    assert codec.words_in_prompt('and " ') == ["and", '"']


def test_a_model_of_a_book_writes_prose(tmp_path, caplog):
    (tmp_path / "book").write_text(as_book(paragraphs()), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "plain").write_text("\n".join(paragraphs()))
    options = {"hidden": 24, "layers": 1, "dropout": 0, "epochs": 4, "batch_size": 4, "progress": False}
    tasks.train_lm(tmp_path / "book", tmp_path / "prose", **options)
    model = tasks.load(tmp_path / "prose")
    assert model.generate("“Well,” said", words=7, temperature=0) == '“Well,” said Anne, "it\'s late."'
    assert model.generate("Rain fell (", words=2, temperature=0) == "Rain fell (softly)"
    assert model.generate("Nobody came", words=2, temperature=0) == "Nobody came; why"
    assert model.evaluate(tmp_path / "plain")["loss"] == model.evaluate(tmp_path / "book")["loss"]
    with caplog.at_level("INFO", "pydl"):
        model.generate("Snow fell", words=1)
    assert "does not know 'Snow'." in caplog.text
    assert (
        "came;" in tasks.train_lm(tmp_path / "book", tmp_path / "as is", tokenizer="whitespace", **options).vocabulary
    )


@pytest.mark.parametrize("ending", ["", " ", "\n"])
def test_a_line_may_be_of_any_length(read, monkeypatch, ending):
    monkeypatch.setattr(corpora, "MAX_LINE_LENGTH", 6)
    monkeypatch.setattr(_text, "BLOCK_BYTES", 1)
    for indent in range(8):
        text = " " * indent + "one cafe\u0301 thrice\nfour five six" + ending
        assert read(text, "whitespace") == "one café thrice <eos> four five six <eos>"
    with pytest.raises(pydl.errors.FileFormatError, match="a word is longer than 6"):
        read("a" * 20)
