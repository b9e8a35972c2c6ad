"""Text as token ids: words split on white space, and `<eos>` after every line, blank ones too."""

import itertools
import os
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl.errors import FileFormatError
from pydl.io._files import PathArgument
from pydl.io._text import read_lines

END_OF_LINE = "<eos>"
UNKNOWN = "<unk>"

Tokens = NDArray[np.int32]


def words_in(line: str) -> list[str]:
    """An accent may be saved as one character or as two, and files joined by `cat` keep their byte order marks."""
    return unicodedata.normalize("NFC", line.removeprefix("\ufeff")).split()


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

    def decode(self, tokens: Iterable[int]) -> str:
        text = "".join("\n" if token == self.end_of_line else f"{self.words[token]} " for token in tokens)
        return text.replace(" \n", "\n").rstrip(" ")


class Corpus(NamedTuple):
    """A text in its own vocabulary, whose words are numbered from the most frequent down."""

    vocabulary: Vocabulary
    tokens: Tokens

    def in_terms_of(self, vocabulary: Vocabulary) -> Tokens:
        return vocabulary.encode(self.vocabulary.words)[self.tokens]

    def count_missing_from(self, vocabulary: Vocabulary) -> int:
        is_missing = np.array([word not in vocabulary.ids for word in self.vocabulary.words])
        return int(np.count_nonzero(is_missing[self.tokens]))


def corpus_of(words: Sequence[str], tokens: Tokens) -> Corpus:
    """`tokens`, which are positions in `words`, in a vocabulary of just the words that they use."""
    counts = np.bincount(tokens, minlength=len(words))
    order = np.argsort(-counts, kind="stable")
    kept = [number for number in order.tolist() if counts[number] or words[number] in (END_OF_LINE, UNKNOWN)]
    vocabulary = Vocabulary([words[number] for number in kept])
    return Corpus(vocabulary, vocabulary.encode(words)[tokens])


def read_corpus(path: PathArgument) -> Corpus:
    ids: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    end_of_line, _ = ids[END_OF_LINE], ids[UNKNOWN]
    stream = array("i")
    for line in read_lines(path):
        stream.extend(map(ids.__getitem__, words_in(line)))
        stream.append(end_of_line)
    tokens = np.frombuffer(stream, np.int32)
    if (tokens == end_of_line).all():
        raise FileFormatError(f"{os.fspath(path)}: the file is empty{', but for line ends' if len(tokens) else ''}.")
    return corpus_of(list(ids), tokens)
