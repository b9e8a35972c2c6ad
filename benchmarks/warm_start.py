"""`pydl train text --init` with the linear model, beside training on either half of a set and on both.

python benchmarks/warm_start.py train.txt test.txt

By their ranks, a tenth of the labels is only in the first half and a tenth only in the second. Texts with one of each
are left out, and the other texts are dealt out at random.
"""

import argparse
import logging
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean

from pydl.io import read_examples
from pydl.tasks import train_text

Data = list[tuple[str, list[str]]]


def read(path: str) -> Data:
    return [(example.text, list(example.labels)) for example in read_examples(path)]


def halves(data: Data) -> tuple[Data, Data]:
    ranked = [label for label, _ in Counter(label for _, labels in data for label in labels).most_common()]
    early, late, choices = set(ranked[6::10]), set(ranked[3::10]), random.Random(0)
    parts: tuple[Data, Data] = [], []
    for text, labels in data:
        if allowed := [part for part, barred in zip(parts, (late, early), strict=True) if barred.isdisjoint(labels)]:
            choices.choice(allowed).append((text, labels))
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--parts", type=int, default=6, help="for the run that takes the second half bit by bit")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    (first, second), test = halves(read(arguments.train)), read(arguments.test)
    old, new = ({label for _, labels in half for label in labels} for half in (first, second))
    runs = {"first": [first], "second": [second], "both": [first + second], "init": [second]}
    runs["init, in parts"] = [second[start :: arguments.parts] for start in range(arguments.parts)]
    print(f"{len(first):,} and {len(second):,} texts\nrun: P@1; recall at 3 of old labels, of new ones; seconds")
    with tempfile.TemporaryDirectory() as root:
        for name, parts in runs.items():
            init, started = Path(root, "first 0") if name.startswith("init") else None, time.process_time()
            for number, part in enumerate(parts):
                model = train_text(part, folder := Path(root, f"{name} {number}"), init=init, progress=False)
                init = folder
            seconds = time.process_time() - started
            rows = list(zip(model.predict([text for text, _ in test], k=3), test, strict=True))
            figures = [mean(found[0][0] in labels for found, (_, labels) in rows)]
            for only in (old - new, new - old):
                hits = [label in dict(found) for found, (_, labels) in rows for label in labels if label in only]
                figures.append(mean(hits or [float("nan")]))
            print(f"{name}: {'; '.join(f'{100 * each:.1f}' for each in figures)}; {seconds:.1f}", flush=True)


if __name__ == "__main__":
    main()
