"""Examples that take a line each: fastText's, `label text` and JSON Lines."""

import json
import re
from collections.abc import Iterator
from itertools import chain

from pydl._core.delimited import unquoted
from pydl.io._examples.labels import LABEL_PREFIX
from pydl.io._examples.reading import Reading
from pydl.io._layout import Example

FASTTEXT_LABEL = re.compile(rf"({LABEL_PREFIX}(?<!\S{LABEL_PREFIX})\S*)")
# An object becomes an iterator of its pairs, so that a repeated key is seen. Numbers stay as spelled, but 1.0 is 1.
JSON = json.JSONDecoder(object_pairs_hook=iter, parse_int=str, parse_float=lambda x: x.removesuffix(".0"), strict=False)


def _fasttext(number: int, line: str, reading: Reading) -> Example:
    parts, split = FASTTEXT_LABEL.split(unquoted(line)), reading.labels.split
    if "__label__" in parts:
        raise reading.error(number, "__label__ has no name after it")
    labels = split(parts[1]) if len(parts) == 3 else tuple(dict.fromkeys(chain(*map(split, parts[1::2]))))
    return Example(" ".join(filter(None, map(str.strip, parts[::2]))), labels, f"{reading.name}:{number}")


def _label_text(number: int, line: str, reading: Reading) -> Example:
    label, *text = unquoted(line).strip().split(maxsplit=1) or [""]
    return reading.example(number, "".join(text), label)


def _json(number: int, line: str, reading: Reading) -> Example:
    try:
        if isinstance(pairs := JSON.decode(line), Iterator):
            return reading.keyed_example(number, *zip(*pairs, strict=True))
    except (json.JSONDecodeError, RecursionError):
        pass
    raise reading.error(number, "each line must be one whole JSON object, with the keys 'text' and 'label'")


LINE_FORMATS = {"fasttext": _fasttext, "label-text": _label_text, "jsonl": _json}
