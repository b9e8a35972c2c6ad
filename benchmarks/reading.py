"""Processor time and memory to read a corpus and hold part of it out, at its own size and at ten times that.

python benchmarks/reading.py wiki.train.tokens.xz
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from isolation import in_fresh_process


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def write_copies(source: str, path: Path, copies: int, labelled: bool) -> None:
    from pydl.io import TextLayout, read_examples

    with open(path, "w", encoding="utf-8") as file:
        for _ in range(copies):
            for number, (line, _, _) in enumerate(read_examples(source, TextLayout(format="lines"), known_labels=())):
                file.write(f"__label__{number % 5} {line}\n" if labelled else f"{line}\n")


def read(path: Path, labelled: bool) -> tuple[int, float, float]:
    from pydl.io import read_examples
    from pydl.tasks._lm import corpus, training_text
    from pydl.tasks._text import texts

    before, start = peak_mib(), time.process_time()
    if labelled:
        count = len(texts.tokenised(read_examples(path)).words.values)
    else:
        words = corpus.without_spaces(corpus.read_spaced(path))
        count = sum(len(part.tokens) for part in training_text.hold_out(words, 0))
    return count, time.process_time() - start, peak_mib() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text")
    source = parser.parse_args().text
    with tempfile.TemporaryDirectory() as folder:
        for command, labelled in (("train lm", False), ("train text", True)):
            for copies in (1, 10):
                in_fresh_process(write_copies, source, Path(folder, "text"), copies, labelled)
                count, seconds, mib = in_fresh_process(read, Path(folder, "text"), labelled)
                print(f"{command}, {copies}x: {count:,} tokens in {seconds:.2f} s and {mib:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
