"""`pydl train tag` with no flags beside CRFsuite: each whole command's processor time, and its accuracy on TEST.

It needs python-crfsuite.
"""

import argparse
import re
import resource
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pydl
from pydl.io import TextLayout
from pydl.io._conll import Sentences
from pydl.tasks._tag.spans import Spans, has_spans
from pydl.tasks._text.metrics import f1_figures

# As in the tutorial of sklearn-crfsuite.
CRFSUITE_SETTINGS = {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "feature.possible_transitions": True}
SHAPES = str.maketrans(string.ascii_letters + string.digits, "a" * 26 + "A" * 26 + "0" * 10)


def features_of(words: list[str]) -> list[list[str]]:
    """A word with its affixes, the words and shapes up to two places away, and pairs of neighbouring words."""
    lower = ["<s>", "<s>", *map(str.lower, words), "</s>", "</s>"]
    shapes = ["", "", *(re.sub(r"(.)\1+", r"\1", word.translate(SHAPES)) for word in words), "", ""]
    return [
        ["bias", f"exact={word}", f"left={lower[at - 1]} {lower[at]}", f"right={lower[at]} {lower[at + 1]}"]
        + [f"suffix{size}={lower[at][-size:]}" for size in (1, 2, 3, 4)]
        + [f"prefix{size}={lower[at][:size]}" for size in (1, 2, 3, 4)]
        + [f"word{offset}={lower[at + offset]}" for offset in range(-2, 3)]
        + [f"shape{offset}={shapes[at + offset]}" for offset in range(-1, 2)]
        + [f"ending{offset}={lower[at + offset][-3:]}" for offset in (-1, 1)]
        for at, word in enumerate(words, 2)
    ]


def sentences_in(path: Path) -> Sentences:
    return Sentences(path, None, True, (), TextLayout())


def train_crfsuite(train: Path, out: str) -> None:
    import pycrfsuite

    trainer = pycrfsuite.Trainer("lbfgs", CRFSUITE_SETTINGS, verbose=False)
    for words, tags in sentences_in(train):
        trainer.append(features_of(words), tags)
    trainer.train(out)


def crfsuite_figures(model: str, test: Path) -> dict[str, float]:
    import pycrfsuite

    tagger, sentences = pycrfsuite.Tagger(), list(sentences_in(test))
    tagger.open(model)
    pairs = [pair for words, tags in sentences for pair in zip(tags, tagger.tag(features_of(words)), strict=True)]
    names, ids = np.unique(np.ravel(pairs), return_inverse=True)
    right, found, lengths = ids[::2], ids[1::2], np.array([len(words) for words, _ in sentences])
    spans = f1_figures(*Spans(names.tolist()).counts(right, found, lengths).sum(1)) if has_spans([*names]) else {}
    return {"accuracy": float(np.mean(right == found))} | spans


def shown(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {figures[name]:.2%}" for name in ("accuracy", "f1") if name in figures)


def timed(*arguments: object) -> str:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr)
    processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return f"{processor:6.1f} s of processor time, {time.perf_counter() - start:6.1f} s on the clock"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("test", type=Path, metavar="TEST")
    parser.add_argument("--no-crfsuite", action="store_true")
    parser.add_argument("--crfsuite-model", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.crfsuite_model:
        return train_crfsuite(arguments.train, arguments.crfsuite_model)
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.no_crfsuite:
            model = f"{folder}/crfsuite"
            times = timed(__file__, arguments.train, arguments.test, "--crfsuite-model", model)
            print(f"CRFsuite {times}, {shown(crfsuite_figures(model, arguments.test))}")
        times = timed("-m", "pydl", "train", "tag", arguments.train, "--out", out := f"{folder}/run")
        print(f"pydl     {times}, {shown(pydl.tasks.load(out).evaluate(arguments.test))}")


if __name__ == "__main__":
    main()
