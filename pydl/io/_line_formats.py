"""Examples that take a line each: fastText's, `label text`, and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydl.errors import FileFormatError
from pydl.io import _tables
from pydl.io._csv import Line
from pydl.io._layout import LABEL_PREFIX, Example, TextLayout, column_key, shown

FASTTEXT_LABEL = re.compile(rf"{LABEL_PREFIX}(?<!\S{LABEL_PREFIX})(\S*)")
QUOTED_LINE = re.compile('"([^"]*(?:""[^"]*)*)"')
SURROGATE = re.compile("[\ud800-\udfff]")


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if line[1].strip())


def unquoted(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that are not blank. A spreadsheet saves one as a quoted cell if it has a comma or a quote in it."""
    for number, line in _filled(lines):
        cell = QUOTED_LINE.fullmatch(line) if line[0] == '"' else None
        yield number, cell[1].replace('""', '"') if cell and cell[1].strip() else line


def fasttext_examples(lines: Iterable[Line], layout: TextLayout, name: str) -> Iterator[Example]:
    for number, line in unquoted(lines):
        parts = FASTTEXT_LABEL.split(line)
        if "" in parts[1::2]:
            raise FileFormatError(f"{name}:{number}: {LABEL_PREFIX} has no name after it.")
        text = " ".join(filter(None, map(str.strip, parts[::2])))
        yield Example(text, layout._labels_in(parts[1::2]), f"{name}:{number}")


def label_text_examples(lines: Iterable[Line], layout: TextLayout, name: str) -> Iterator[Example]:
    for number, line in unquoted(lines):
        label, *text = line.strip().split(maxsplit=1)
        yield Example("".join(text), layout._labels_in([label]), f"{name}:{number}")


def _json_field(pairs: Sequence[tuple[str, Any]], names: tuple[str, ...], place: str, required: bool) -> Any:
    values = [value for key, value in pairs if column_key(key) in names]
    if len(values) > 1 or (required and not values):
        count, keys = "several keys are" if values else "no key is", shown(key for key, _ in pairs)
        raise FileFormatError(f"{place}: {count} named {names[0]!r} among {keys}. {_tables.CHOOSE}.")
    return values[0] if values else None


def _json_string(value: Any, what: str, place: str) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        raise FileFormatError(f"{place}: the {what} must be a string or a number.")
    if not value.isascii() and SURROGATE.search(value):
        raise FileFormatError(f"{place}: the {what} holds half of a surrogate pair, which is not a character.")
    return value


def json_examples(lines: Iterable[Line], layout: TextLayout, name: str, needs_labels: bool) -> Iterator[Example]:
    # Objects become tuples of pairs, so that a repeated key is seen. Numbers stay as they are spelled, but 1.0 is 1.
    decoder = json.JSONDecoder(
        object_pairs_hook=tuple, parse_int=str, parse_float=lambda text: text.removesuffix(".0"), strict=False
    )
    text_names, label_names = layout._text_names, layout._label_names
    for number, line in _filled(lines):
        place = f"{name}:{number}"
        try:
            pairs = decoder.decode(line)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "it is nested too deeply"
            raise FileFormatError(f"{place}: each line must be one whole JSON object: {cause}.") from None
        if not isinstance(pairs, tuple):
            raise FileFormatError(f"{place}: each line must be one JSON object, with the keys 'text' and 'label'.")
        text = _json_string(_json_field(pairs, text_names, place, True), "text", place)
        labels = _json_field(pairs, label_names, place, needs_labels)
        labels = labels if isinstance(labels, list) else [] if labels is None else [labels]
        yield Example(text.strip(), layout._labels_in(_json_string(label, "label", place) for label in labels), place)
