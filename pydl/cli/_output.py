"""Printing users' text so that it stays text, a classifier's predictions, and measurements."""

import csv
import json
import re
import sys
from collections.abc import Iterable
from typing import Any

from pydl.io import Example
from pydl.io._examples.layout import FORMULA

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def inert(text: str, keep: str = "") -> str:
    """`text`, with each control character but those to `keep` spelled as in a Python string."""
    if text.isprintable():
        return text
    return CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def _csv_cell(text: str) -> str:
    """After an apostrophe if a spreadsheet would take it for a formula. Its quotes keep tabs and line feeds inert."""
    return "'" * bool(FORMULA.match(text) and not NEGATIVE_NUMBER.fullmatch(text)) + inert(text, keep="\t\n")


def _csv_writer() -> Any:
    """Every string is quoted, since a spreadsheet that splits on semicolons would otherwise find cells inside it."""
    return csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


def print_predictions(
    rows: Iterable[tuple[Example | None, list[tuple[str, float]]]], style: str, flushes: bool
) -> None:
    """A line for each example. Only a text has an Example."""
    writer = _csv_writer()
    for number, (example, pairs) in enumerate(rows):
        if style == "json":
            print(json.dumps({"labels": [pair[0] for pair in pairs], "probabilities": [pair[1] for pair in pairs]}))
        elif style == "csv":
            if not number:
                ranks = [f"_{rank + 1}" if rank else "" for rank in range(len(pairs))]
                names = [name + rank for rank in ranks for name in ("label", "probability")]
                has_labels = bool(example and example.labels)
                writer.writerow(names + ["text", "source"] * (example is not None) + ["true_labels"] * has_labels)
            cells = [cell for label, chance in pairs for cell in (_csv_cell(label), round(chance, 6))]
            own = [example.text, example.place] + [", ".join(example.labels)] * has_labels if example else []
            writer.writerow(cells + list(map(_csv_cell, own)))
        else:
            print("\t".join(f"{inert(label)}\t{chance:.4f}" for label, chance in pairs))
        if flushes:
            sys.stdout.flush()


def print_tags(sentences: Iterable[tuple[list[str], list[str]]], style: str, flushes: bool) -> None:
    """Without a `style`, CoNLL columns that can be trained on."""
    writer = _csv_writer()
    for number, (words, tags) in enumerate(sentences, 1):
        pairs = zip(words, tags, strict=True)
        if style == "json":
            print(json.dumps({"words": words, "tags": tags}))
        elif style == "csv":
            writer.writerows([["sentence", "word", "tag"]] * (number == 1))
            writer.writerows([number, *map(_csv_cell, pair)] for pair in pairs)
        else:
            print("".join(f"{inert(word)}\t{inert(tag)}\n" for word, tag in pairs))
        if flushes:
            sys.stdout.flush()


def print_results(results: dict[str, Any]) -> None:
    """A line for each number, and a table with tabs between its cells for each list of rows."""
    for name, value in results.items():
        if not isinstance(value, list):
            print(f"{name}: {round(value, 3)}")
        elif value:
            print(f"\n{name}:", "\t".join(value[0]), sep="\n")
            for row in value:
                print(*(inert(cell) if isinstance(cell, str) else round(cell, 3) for cell in row.values()), sep="\t")
