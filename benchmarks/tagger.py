"""`pydl train tag` with no flags beside CRFsuite: each whole command's processor time, and its accuracy on TEST.

The files have a word, a tab and its tag on each line, and may be compressed as .xz. It needs python-crfsuite.
"""

import argparse
import lzma
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# As in the tutorial of sklearn-crfsuite.
CRFSUITE_SETTINGS = {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "feature.possible_transitions": True}


def sentences_in(path: Path) -> list[tuple[tuple[str, ...], ...]]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as file:
        blocks = file.read().strip().split("\n\n")
    return [tuple(zip(*(line.split("\t") for line in block.split("\n")), strict=True)) for block in blocks]


def features_of(words: tuple[str, ...]) -> list[list[str]]:
    """A word with its affixes, and for it and its neighbours the lower case and the kind of spelling."""

    def spelling(word: str) -> list[str]:
        kinds = {"upper": word.isupper(), "title": word.istitle(), "digit": word.isdigit(), "hyphen": "-" in word}
        return [f"word={word.lower()}", *filter(kinds.get, kinds)]

    spellings = [["edge"], *map(spelling, words), ["edge"]]
    return [
        ["bias"]
        + [f"suffix{size}={word[-size:].lower()}" for size in (1, 2, 3, 4)]
        + [f"prefix{size}={word[:size].lower()}" for size in (1, 2, 3)]
        + [f"{offset}:{name}" for offset in range(3) for name in spellings[at + offset]]
        for at, word in enumerate(words)
    ]


def train_crfsuite(train: Path, out: str) -> None:
    import pycrfsuite

    trainer = pycrfsuite.Trainer("lbfgs", CRFSUITE_SETTINGS, verbose=False)
    for words, tags in sentences_in(train):
        trainer.append(features_of(words), tags)
    trainer.train(out)


def crfsuite_accuracy(model: str, test: Path) -> float:
    import pycrfsuite

    tagger = pycrfsuite.Tagger()
    tagger.open(model)
    pairs = (zip(tagger.tag(features_of(words)), tags, strict=True) for words, tags in sentences_in(test))
    hits = [found == tag for sentence in pairs for found, tag in sentence]
    return sum(hits) / len(hits)


def timed(*arguments: object, **environment: str) -> str:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | environment, check=True, stdout=sys.stderr)
    processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return f"{processor:6.1f} s of processor time, {time.perf_counter() - start:6.1f} s on the clock"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("test", type=Path, metavar="TEST")
    parser.add_argument("--threads", nargs="*", default=["1", "2"], help="pydl is run once with each")
    parser.add_argument("--no-crfsuite", action="store_true")
    parser.add_argument("--crfsuite-model", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.crfsuite_model:
        return train_crfsuite(arguments.train, arguments.crfsuite_model)
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.no_crfsuite:
            model = f"{folder}/crfsuite"
            times = timed(__file__, arguments.train, arguments.test, "--crfsuite-model", model)
            print(f"CRFsuite         {times}, accuracy {crfsuite_accuracy(model, arguments.test):.2%}")
        for threads in arguments.threads:
            import pydl

            out = f"{folder}/{threads}"
            times = timed("-m", "pydl", "train", "tag", arguments.train, "--out", out, PYDL_NUM_THREADS=threads)
            accuracy = pydl.tasks.load(out).evaluate(arguments.test)["accuracy"]
            print(f"pydl, {threads:>2} threads {times}, accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
