"""Printing a classifier's predictions."""

import json
import sys
from collections.abc import Iterable

from pydl.io import Example
from pydl.io._csv import write_csv


def print_predictions(rows: Iterable[tuple[Example | None, list[tuple[str, float]]]], style: str) -> None:
    """A line for each example. Only a text has an Example."""
    for number, (example, pairs) in enumerate(rows):
        if style == "json":
            print(json.dumps({"labels": [pair[0] for pair in pairs], "probabilities": [pair[1] for pair in pairs]}))
        elif style == "csv":
            if not number:
                ranks = [f"_{rank + 1}" if rank else "" for rank in range(len(pairs))]
                names = [name + rank for rank in ranks for name in ("label", "probability")]
                write_csv(sys.stdout, [names + ["text", "source"] * (example is not None)])
            cells: list[object] = [cell for label, chance in pairs for cell in (label, round(chance, 6))]
            write_csv(sys.stdout, [cells + ([] if example is None else [example.text, example.place])])
        else:
            print("\t".join(f"{label}\t{chance:.4f}" for label, chance in pairs))
