"""Text as token ids: words split on white space with `<eos>` after every line, or those cut further as prose."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pydl._core.text import Tokenizer
from pydl.errors import DTypeError, FileFormatError
from pydl.io._files import PathArgument
from pydl.io._layout import TextLayout
from pydl.io._streams import PATH, name_of, open_bytes
from pydl.io._text import BYTE_ORDER_MARK, MAX_LINE_LENGTH, read_blocks
from pydl.tasks._lm.prose import JOINER, VERSION, cut_words, in_paragraphs, is_raw, without_joiners
from pydl.tasks._text.texts import Ragged

TOKENIZERS = ("whitespace", "prose")
END_OF_LINE = "<eos>"
UNKNOWN = "<unk>"
SPECIAL_WORDS = (END_OF_LINE, UNKNOWN)
TOKENS_AT_ONCE = 1 << 18

Tokens = NDArray[np.int32]
Text: TypeAlias = PathArgument | Iterable[str]  # A file, or its lines.


def _normalised(text: str) -> str:
    """An accent may be saved as one character or as two."""
    if BYTE_ORDER_MARK in text:
        text = text.removeprefix(BYTE_ORDER_MARK).replace(f"\n{BYTE_ORDER_MARK}", "\n")
    return unicodedata.normalize("NFC", text)


class Vocabulary:
    """Words by id. It always has END_OF_LINE and UNKNOWN."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.ids = {word: number for number, word in enumerate(self.words)}
        self.end_of_line, self.unknown = self.ids[END_OF_LINE], self.ids[UNKNOWN]

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> Tokens:
        return np.array([self.ids.get(word, self.unknown) for word in words], np.int32)

    def words_in(self, prompt: str, tokenizer: str, version: int = VERSION) -> list[str]:
        """The tokens of a text that is to be continued. Every line break ends a line or a paragraph."""
        words = _normalised(prompt).replace("\n", f" {END_OF_LINE} ").split()
        if tokenizer == "prose":
            words = list(chain.from_iterable(cut_words(words, SPECIAL_WORDS, version)))
            # What follows the last mark is yet to come. Lower ids are commoner, so an opening quote gets its joiner.
            if words and not prompt[-1].isspace():
                words[-1] = min(words[-1], words[-1] + JOINER, key=lambda word: self.ids.get(word, len(self)))
        return words

    def continuation(self, last_word: str, tokens: Iterable[int], tokenizer: str) -> str:
        """`tokens` as text, starting with a space if they need one after `last_word`."""
        text = "".join(f" {self.words[token]}" if token != self.end_of_line else "\n" for token in tokens)
        text = text.replace("\n ", "\n")
        return without_joiners(JOINER * last_word.endswith(JOINER) + text) if tokenizer == "prose" else text


class Corpus(NamedTuple):
    """A text in its own vocabulary, whose words are numbered from the most frequent down."""

    vocabulary: Vocabulary
    tokens: Tokens

    def in_terms_of(self, vocabulary: Vocabulary) -> Tokens:
        return vocabulary.encode(self.vocabulary.words)[self.tokens]

    def count_missing_from(self, vocabulary: Vocabulary) -> int:
        is_missing = np.array([word not in vocabulary.ids for word in self.vocabulary.words])
        return int(np.count_nonzero(is_missing[self.tokens]))


def count_tokens(tokens: Tokens, size: int) -> NDArray[np.int64]:
    """`np.bincount`, without its int64 copy of every token."""
    counts, step = np.zeros(size, np.int64), max(TOKENS_AT_ONCE, size)
    for start in range(0, len(tokens), step):
        counts += np.bincount(tokens[start : start + step], minlength=size)
    return counts


def corpus_of(words: Sequence[str], tokens: Tokens) -> Corpus:
    """`tokens`, which are positions in `words`, renumbered in place for a vocabulary of just the words they use."""
    counts = count_tokens(tokens, len(words))
    order = np.argsort(-counts, kind="stable")
    kept = [number for number in order.tolist() if counts[number] or words[number] in SPECIAL_WORDS]
    vocabulary = Vocabulary([words[number] for number in kept])
    ids = vocabulary.encode(words)
    for start in range(0, len(tokens), TOKENS_AT_ONCE):
        part = tokens[start : start + TOKENS_AT_ONCE]
        part[:] = ids.take(part)
    return Corpus(vocabulary, tokens)


def tokenizer_for(corpus: Corpus) -> str:
    """Of a text that is split on white space. One with `<unk>` in it has been tokenised already."""
    counts = count_tokens(corpus.tokens, len(corpus.vocabulary))
    return (
        "prose" if not counts[corpus.vocabulary.unknown] and is_raw(corpus.vocabulary.words, counts) else "whitespace"
    )


def retokenised(corpus: Corpus, tokenizer: str, version: int = VERSION) -> Corpus:
    """Of a text that is split on white space."""
    if tokenizer == "whitespace":
        return corpus
    words = corpus.vocabulary.words
    tokens = in_paragraphs(words, corpus.tokens, corpus.vocabulary.end_of_line, version)
    cut = cut_words(words, SPECIAL_WORDS, version)
    pieces = Vocabulary(list(dict.fromkeys(chain.from_iterable(cut))))
    rows = Ragged.between(pieces.encode(chain.from_iterable(cut)), [0, *accumulate(map(len, cut))])
    parts = np.array_split(tokens, 1 + len(tokens) // TOKENS_AT_ONCE)
    return corpus_of(pieces.words, np.concatenate([rows.only(part.astype(np.int64)).joined() for part in parts]))


def _blocks(text: Text, encoding: str | None) -> Iterator[str]:
    TextLayout(encoding=encoding)  # Which checks it.
    if isinstance(text, PATH):
        with open_bytes(text) as stream:
            yield from filter(None, read_blocks(stream, name_of(text), encoding))
        return
    for line in text if isinstance(text, Iterable) and not hasattr(text, "columns") else [text]:
        if not isinstance(line, str):
            raise DTypeError(f"A text is a path or a list of strings, but this has a {type(line).__name__}.")
        yield line.encode(errors="replace").decode().removesuffix("\n") + "\n"  # Half a surrogate pair cannot be saved.


def read_corpus(
    text: Text, tokenizer: str = "whitespace", encoding: str | None = None, version: int = VERSION
) -> Corpus:
    name, stream, end_of_line = name_of(text), Tokenizer(SPECIAL_WORDS), 0
    rest, block = "", "\n"  # The last word of a block may go on in the next.
    for block in _blocks(text, encoding):
        tail = "" if block[-1].isspace() else block.rsplit(maxsplit=1)[-1]
        if len(tail) < len(block):
            stream.add_lines(_normalised(rest + block.removesuffix(tail)), end_of_line)
            rest = ""
        rest += tail
        if len(rest) > MAX_LINE_LENGTH:
            raise FileFormatError(f"{name}: a word is longer than {MAX_LINE_LENGTH:,} characters.")
    if block[-1] != "\n":
        stream.add(_normalised(rest), end_of_line)
    tokens = stream.take()
    if tokens.max(initial=end_of_line) == end_of_line:
        raise FileFormatError(f"{name}: the file is empty{', but for line ends' if len(tokens) else ''}.")
    return retokenised(corpus_of(stream.words, tokens), tokenizer, version)
