"""How well a trained language model tells gibberish from words, and what scoring and generating with it cost.

A bare step is one call of a 2x200 LSTM on one vector, with no gradient. Times are medians of turns that alternate.
"""

import argparse
import random
import re
import string
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import pydl
from pydl.io import TextLayout, read_examples

SENTENCES, TURNS, WORDS = 1000, 9, 300
SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
WORD = re.compile(r"(?<![\w<])[^\W\d_]{2,}(?![\w>])")


def sentences_of(path: str) -> list[str]:
    lines = (example.text for example in read_examples(path, TextLayout(format="lines"), known_labels=()))
    found = [each for each in SENTENCE_END.split(" ".join(lines)) if 5 <= len(each.split()) <= 60 and WORD.search(each)]
    return random.Random(0).sample(found, min(SENTENCES, len(found)))


def gibberish_rate(model: Any, sentences: list[str], letters_for: Callable[[str], str]) -> float:
    """The share of sentences that score higher once a word has random letters, as many as it had."""
    choices, changed = random.Random(0), []
    for sentence in sentences:
        word = choices.choice(list(WORD.finditer(sentence)))
        gibberish = "".join(choices.choices(letters_for(sentence), k=len(word[0])))
        changed.append(sentence[: word.start()] + gibberish + sentence[word.end() :])
    pairs = zip(model.score(sentences), model.score(changed), strict=True)
    return sum(after > before + 1e-3 for before, after in pairs) / len(sentences)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@pydl.no_grad()
def bare_steps(lstm: pydl.nn.LSTM) -> None:
    x, state = pydl.randn(1, 1, 200), None
    for _ in range(WORDS):
        _, state = lstm(x, state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="the --out folder of `pydl train lm`")
    parser.add_argument("text", help="a text that the model was not trained on")
    arguments = parser.parse_args()
    model, sentences = pydl.tasks.load(arguments.folder), sentences_of(arguments.text)
    for name, letters_for in {
        "letters from a to z": lambda sentence: string.ascii_lowercase,
        "the sentence's own letters": lambda sentence: "".join(WORD.findall(sentence)).lower(),
    }.items():
        print(f"gibberish of {name} scores higher in {gibberish_rate(model, sentences, letters_for):.1%}", end=" ")
        print(f"of {len(sentences)} sentences")

    bare = partial(bare_steps, pydl.nn.LSTM(200, 200, 2).eval())
    for options in ({}, {"top_k": 40}, {"top_p": 0.9}, {"cache": True}):
        write = partial(model.generate, words=WORDS, temperature=0.8, **options)
        turns = [(seconds_of(write), seconds_of(bare)) for _ in range(TURNS)]
        word, ratio = median(own for own, _ in turns) / WORDS, median(own / step for own, step in turns)
        print(f"a word at temperature 0.8 {options or ''}: {1e6 * word:.0f} us, {ratio:.2f} bare steps")

    for cache in (False, True):
        start, results = time.perf_counter(), model.evaluate(arguments.text, cache=cache)
        speed = results["tokens"] / (time.perf_counter() - start)
        figures = f"perplexity {results['perplexity']:.1f}, {results['bits_per_character']:.3f} bits per character"
        print(f"eval{' --cache' * cache}: {figures}, {speed:,.0f} tokens/s")
    tokens = sum(len(model.encode(sentence)) + 1 for sentence in sentences)
    print(f"score: {tokens / seconds_of(partial(model.score, sentences)):,.0f} tokens/s")


if __name__ == "__main__":
    main()
