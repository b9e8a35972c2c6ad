"""From a user's files to what a language model trains on: a tokenizer, a vocabulary, and two runs of tokens."""

import logging
from importlib.util import find_spec
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydl._nested import digest
from pydl.errors import ArgumentError, FileFormatError
from pydl.io._streams import name_of
from pydl.tasks._lm import corpus, subword
from pydl.tasks._lm.codec import Codec
from pydl.tasks._lm.corpus import SPECIAL_WORDS, TOKENIZERS, Corpus, Text, Tokens, Vocabulary, corpus_of, read_spaced
from pydl.tasks._lm.prose import VERSION
from pydl.tasks._runs import check_choice, model_version, saved_facts

logger = logging.getLogger("pydl")

HELD_OUT_BLOCKS, BLOCKS = 5, 100
MOST_UNKNOWN = 0.05  # Of the held-out tokens. With more, "auto" takes pieces of words.
FEWEST_PIECES = 400  # 256 are bytes.


class TrainingText(NamedTuple):
    """`fingerprint` has what a run must find unchanged to go on."""

    codec: Codec
    tokens: Tokens
    valid_tokens: Tokens
    fingerprint: dict[str, object]


def hold_out(text: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Whole blocks from anywhere in the text, so that they keep their context and cover its range.

    The training part takes over the memory of `text`, which must not be used afterwards.
    """
    blocks = np.array_split(text.tokens, min(BLOCKS, len(text.tokens)))
    count = max(len(blocks) * HELD_OUT_BLOCKS // BLOCKS, 1)
    chosen = set(np.random.default_rng(seed).permutation(len(blocks))[:count])
    held_out, size = np.concatenate([blocks[number] for number in sorted(chosen)]), 0
    for block in (block for number, block in enumerate(blocks) if number not in chosen):
        text.tokens[size : size + len(block)] = block
        size += len(block)
    return corpus_of(text.vocabulary.words, text.tokens[:size]), corpus_of(text.vocabulary.words, held_out)


def _vocabulary_of_words(train: Corpus, most: int | None, old: Vocabulary | None) -> Vocabulary:
    """The commonest of the words that `old` lacks come after its own."""
    if old is None and (most is None or len(train.vocabulary) <= most):
        return train.vocabulary
    first = Vocabulary(SPECIAL_WORDS) if old is None else old
    new = (word for word in train.vocabulary.words if word not in first.ids)
    vocabulary = Vocabulary([*first.words, *islice(new, None if most is None else most - len(first))])
    return vocabulary if old is not None else corpus_of(vocabulary.words, train.in_terms_of(vocabulary)).vocabulary


def _in_spans(spaced: Corpus) -> Corpus:
    """A line of Chinese is one word. Cut into even spans, a part of it can be held out."""
    cuts = []
    for word in spaced.vocabulary.words:
        count = -(-len(word) // subword.LONGEST_SPAN)
        cuts.append([word[len(word) * part // count : len(word) * (part + 1) // count] for part in range(count)])
    return corpus.replaced(spaced.tokens, cuts)


def _in_pieces(
    train: Corpus, valid: Corpus, most: int | None, old: Vocabulary | None
) -> tuple[Corpus, Corpus, Vocabulary]:
    """Of two spaced texts. The pieces are learned from the first alone."""
    if old is not None:
        return corpus.in_pieces(train, old), corpus.in_pieces(valid, old), old
    counts = dict(zip(train.vocabulary.words, train.counts().tolist(), strict=True))
    words = [word for word, count in counts.items() if count and word not in SPECIAL_WORDS]
    pieces = subword.learn_pieces(words, [counts[word] for word in words], most and most - len(SPECIAL_WORDS))
    learned = Vocabulary([*SPECIAL_WORDS, *pieces])
    train, valid = corpus.in_pieces(train, learned), corpus.in_pieces(valid, learned)
    return train, valid, Vocabulary(list(dict.fromkeys([*train.vocabulary.words, *pieces])))


def _prefers_pieces(unknown: float, most: int | None) -> bool:
    if unknown <= MOST_UNKNOWN or (most or FEWEST_PIECES) < FEWEST_PIECES:
        return False
    if find_spec("sentencepiece") is not None:
        notice = "%.1f%% of the validation text would be unknown words, so words are cut into pieces."
        logger.info(notice, 100 * unknown)
        return True
    advice = "After `pip install sentencepiece`, a new run would cut words into pieces."
    logger.warning("%.1f%% of the validation text is unknown words. %s", 100 * unknown, advice)
    return False


def _check_options(tokenizer: str, max_words: int | None, base: Codec | None) -> None:
    check_choice("tokenizer", tokenizer, ("auto", *TOKENIZERS))
    if base is not None and tokenizer not in ("auto", base.tokenizer):
        raise ArgumentError(f"`tokenizer` is {tokenizer}, but the model to go on from keeps its own, {base.tokenizer}.")
    fewest, reason = len(SPECIAL_WORDS) + 1, ""
    if base is not None:
        fewest, reason = len(base.vocabulary), ", which the model to go on from has"
    elif tokenizer == "subword":
        fewest, reason = FEWEST_PIECES, " for pieces of words"
    if max_words is not None and not (isinstance(max_words, Integral) and fewest <= max_words < 1 << 31):
        raise ArgumentError(f"`max_words` must be whole, below 2^31 and at least {fewest}{reason}, not {max_words!r}.")


def read_training_text(
    train: Text,
    valid: Text | None,
    folder: Path,
    *,
    encoding: str | None,
    tokenizer: str,
    max_words: int | None,
    seed: int,
    base: Codec | None = None,
) -> TrainingText:
    """Each text is read once. A run that `folder` holds keeps its tokenizer.

    With `base`, an existing model's, its rules and ids stay and new words are appended. Pieces need no new ones.
    """
    _check_options(tokenizer, max_words, base)
    most, saved = max_words and int(max_words), saved_facts(folder)
    old, version = (None, model_version(saved, VERSION)) if base is None else (base.vocabulary, base.version)
    if tokenizer == "auto" and (kept := saved.get("tokenizer") if base is None else base.tokenizer) in TOKENIZERS:
        tokenizer = str(kept)
    spaced, own_valid = read_spaced(train, encoding), None if valid is None else read_spaced(valid, encoding)
    words = corpus.without_spaces(spaced)
    data, is_open = digest(["\n".join(words.vocabulary.words), words.tokens]), tokenizer == "auto"
    tokenizer = corpus.tokenizer_for(words) if is_open else tokenizer

    if tokenizer != "subword":
        words = corpus.retokenised(words, tokenizer, version)
        if own_valid is None:
            text, valid_text = hold_out(words, seed)
        else:
            text, valid_text = words, corpus.retokenised(corpus.without_spaces(own_valid), tokenizer, version)
        vocabulary = _vocabulary_of_words(text, most, old)
        unknown = valid_text.count_missing_from(vocabulary) / len(valid_text.tokens)
        if is_open and tokenizer == "prose" and _prefers_pieces(unknown, most):
            tokenizer = "subword"
    if tokenizer == "subword":
        spaced = _in_spans(corpus.paragraphs_of(spaced))
        parts = hold_out(spaced, seed) if own_valid is None else (spaced, corpus.paragraphs_of(own_valid))
        text, valid_text, vocabulary = _in_pieces(*parts, most, old)

    tokens, valid_tokens = text.tokens, valid_text.in_terms_of(vocabulary)
    if len(tokens) < 2:
        raise FileFormatError(f"{name_of(train)}: the text is too short to train on.")
    corpus.renumber(tokens, vocabulary.encode(text.vocabulary.words))
    facts: dict[str, object] = {"data": data, "model version": version, "seed": seed, "tokenizer": tokenizer}
    facts |= {"has own validation set": valid is not None} | ({} if most is None else {"max words": most})
    facts |= {"text": digest([vocabulary.words, tokens]), "validation text": digest(valid_tokens)}
    return TrainingText(Codec(vocabulary, tokenizer, version), tokens, valid_tokens, facts)
