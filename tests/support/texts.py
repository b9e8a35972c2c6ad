"""A small language whose perplexity is known."""

import random
from itertools import chain

import numpy as np

from pydl.io._streams import open_bytes
from pydl.io._text import lines_in, read_blocks
from pydl.tasks._lm.corpus import read_spaced, retokenised, without_spaces

# Each line is one of four sentences, told apart by its first word, and has five tokens with its end.
SENTENCES = ["cats chase small mice", "dogs chase big cats", "café is very hot", "rain is very cold"]
BEST_PERPLEXITY = 4 ** (1 / 5)


def write_text(path, lines=1500, seed=0):
    path.write_text("".join(f"{line}\n" for line in random.Random(seed).choices(SENTENCES, k=lines)), encoding="utf-8")
    return path


def read_corpus(text, tokenizer="whitespace"):
    return retokenised(without_spaces(read_spaced(text)), tokenizer)


TOPICS = {"pets": "cat dog hamster", "food": "café bread soup", "=sky": "rain cloud sun"}


def labelled_texts(count=120, seed=0):
    """(label, text), where one word of the text gives its label away."""
    choices, fillers = random.Random(seed), ["the", "a", "very,", "don't", '"my"']
    labels = choices.choices(list(TOPICS), k=count)
    texts = [[*choices.choices(fillers, k=3), choices.choice(TOPICS[label].split())] for label in labels]
    return [(label, " ".join(choices.sample(text, 4))) for label, text in zip(labels, texts, strict=True)]


def write_labelled(path, rows):
    path.write_text("".join(f"__label__{label} {text}\n" for label, text in rows), encoding="utf-8")
    return path


def read_lines(path, encoding=None):
    with open_bytes(path) as stream:
        yield from chain.from_iterable(lines_in(read_blocks(stream, str(path), encoding), str(path)))


def tagged(count, labels, seed=0, most=3, noise=0.0):
    """Each label of a text has a word in it, or with the chance `noise` another label's. Few labels are common,
    but two are equally so."""
    rng, examples = np.random.default_rng(seed), []
    for _ in range(count):
        own = np.unique((labels * rng.random(rng.integers(1, most + 1)) ** (1 if labels == 2 else 2)).astype(int))
        shown = np.where(rng.random(len(own)) < noise, rng.integers(labels, size=len(own)), own)
        words = [*(f"t{each}x" for each in shown), *(f"w{each}" for each in rng.integers(30, size=2))]
        examples.append((" ".join(rng.permutation(words)), [f"l{each}" for each in own]))
    return examples


def tagged_sentences(count=200, seed=0):
    """(words, tags). Each name is made up, and only the word before it says if it is a person or a place."""
    rng, sentences = np.random.default_rng(seed), []
    for _ in range(count):
        words, tags = [], []
        for verb, kind in rng.permutation([("met", "PER"), ("in", "LOC"), ("then", "")])[: rng.integers(1, 4)].tolist():
            name = ["".join(rng.choice([*"aeiklmno"], 5)).title() for _ in range(rng.integers(1, 3) * bool(kind))]
            words += [verb, *name]
            tags += ["O", f"B-{kind}", f"I-{kind}"][: 1 + len(name)]
        sentences.append((words, tags))
    return sentences


def write_tagged(path, sentences):
    blocks = ("".join(f"{word}\t{tag}\n" for word, tag in zip(*sentence, strict=True)) for sentence in sentences)
    path.write_text("".join(block + "\n" for block in blocks), encoding="utf-8")
    return path
