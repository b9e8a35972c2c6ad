"""The code blocks of the README and docs/, and the files that their commands name."""

import csv
import re
import shlex
import struct
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pydl.cli import main
from support.texts import labelled_texts, tagged_sentences, write_labelled, write_tagged, write_text

CHECKOUT = Path(__file__).parents[2]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md")))
}
FENCED = re.compile(r"^[ >]*(?P<fence>`{3,}|~{3,})(?P<language>.*)\n(?P<code>(?:.*\n)*?)[ >]*(?P=fence)$", re.M)


class Block(NamedTuple):
    language: str
    code: str
    is_adjacent: bool  # To the block before it, with no prose between them.


def blocks_in(text):
    prose = FENCED.sub("(block)", text)
    assert not re.search(r"```|~~~|<pre|\n\n(    |\t)", prose), "Code must stand in a closed fence, or no test sees it."
    end = 0
    for found in FENCED.finditer(text):
        yield Block(
            found["language"], textwrap.dedent(found["code"]), bool(end) and text[end : found.start()].isspace()
        )
        end = found.end()


def commands_in(code):
    """The words of each line of shell."""
    return list(filter(None, (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())))


def needs(words):
    """The tox environment that a command can run in, if it takes a special one."""
    if "cuda" in words:
        return "cuda-sim"
    is_shared = "--workers" in words or any(word.startswith("examples/fault_tolerant/") for word in words)
    return "cluster" if is_shared else None


def commands_that_need(environment):
    shown = [block.code for text in PAGES.values() for block in blocks_in(text) if block.language == "sh"]
    commands = [words for code in shown for words in commands_in(code) if words[0] == "pydl"]
    return [words for words in commands if needs(words) == environment]


def run_pydl(words):
    """As it is written, but a network is trained for one epoch."""
    assert not {"|", ">", "<", "&&", ";"} & set(words), "Teach run_pydl this piece of shell first."
    has_epochs = words[1] == "train" and (
        words[2] != "text" or bool({"bag", "cnn", "lstm", "--pretrained"} & set(words))
    )
    assert main([*words[1:], *(["--epochs", "1"] if has_epochs else [])]) == 0


def write_digits(folder, count):
    """The four IDX files. A digit is a bright row."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for split in ("train", "t10k"):
        labels, pixels = rng.integers(0, 4, count, np.uint8), rng.integers(0, 50, (count, 28, 28), np.uint8)
        pixels[np.arange(count), 6 + 4 * labels] = 255
        (folder / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels.tobytes())
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes())


def write_downloads(folder):
    """Made-up files, in the formats of those that the guides have their reader download."""
    several = [(f"{label} __label__l{at % 4}", text) for at, (label, text) in enumerate(labelled_texts())]
    write_labelled(folder / "cooking.stackexchange.txt", several)
    reviews = "".join(f"{int(label == 'pets')} {text}\n" for label, text in labelled_texts(40))
    treebank = ""
    for sentence in tagged_sentences(60):
        for at, (word, tag) in enumerate(zip(*sentence, strict=True), 1):
            treebank += "\t".join([str(at), word, "_", "X" if tag == "O" else "PROPN", *"______"]) + "\n"
        treebank += "\n"
    for part in ("dev", "test"):
        (folder / f"stsa.binary.{part}").write_text(reviews, encoding="utf-8")
        (folder / f"en_ewt-ud-{part}.conllu").write_text(treebank, encoding="utf-8")


def write_samples(folder):
    for name in ("train", "valid", "test", "corpus", "text", "book", "sequel", "new"):
        write_text(folder / f"{name}.txt", 200)
    for name in ("reviews", "new_reviews", "held-back"):
        with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("label", "text"), *labelled_texts()])
    for name in ("train", "test"):
        write_tagged(folder / f"{name}.conll", tagged_sentences(60))
    write_digits(folder / "mnist", 24)
    write_downloads(folder)
