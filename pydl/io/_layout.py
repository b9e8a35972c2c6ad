"""What a reader of examples is told, and what it gives."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pydl.errors import ArgumentError

FORMATS = ("auto", "fasttext", "csv", "tsv", "jsonl", "label-text", "lines")
LABEL_PREFIX = "__label__"


class Example(NamedTuple):
    """A text and its labels. `place` is `file:line`, or the file's path if the file is the example."""

    text: str
    labels: tuple[str, ...]
    place: str


@dataclass(frozen=True, kw_only=True)
class TextLayout:
    """How a file of examples is laid out, for when its content does not tell.

    A column is a name, or a position from 1. `header` says whether a table's first row holds names.
    `label_separator` splits a cell or a word into several labels.
    """

    format: str = "auto"
    text_column: str | int | None = None
    label_column: str | int | None = None
    header: bool | None = None
    label_separator: str | None = None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ArgumentError(f"`format` must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.label_separator == "":
            raise ArgumentError("`label_separator` must not be empty.")
        for column in (self.text_column, self.label_column):
            if column is not None and (str(column).strip() in ("", "0") or (isinstance(column, int) and column < 1)):
                raise ArgumentError(f"A column is a name or a position from 1, not {column!r}.")
        if self.text_column is not None and self.text_column == self.label_column:
            raise ArgumentError(f"The text and the label cannot both be column {self.text_column!r}.")
        if self._has_columns and self.format in ("fasttext", "label-text", "lines"):
            raise ArgumentError(f"The format {self.format!r} has no columns or header to choose.")

    @property
    def _has_columns(self) -> bool:
        return (self.text_column, self.label_column, self.header) != (None, None, None)

    @property
    def _text_names(self) -> tuple[str, ...]:
        return ("text",) if self.text_column is None else (column_key(str(self.text_column)),)

    @property
    def _label_names(self) -> tuple[str, ...]:
        return ("label", "labels") if self.label_column is None else (column_key(str(self.label_column)),)

    def _labels_in(self, cells: Iterable[str]) -> tuple[str, ...]:
        """The distinct labels in `cells`, in order, with their accents and spaces spelled one way."""
        labels = []
        for cell in cells:
            for part in cell.split(LABEL_PREFIX) if cell.startswith(LABEL_PREFIX) else (cell,):
                labels += part.split(self.label_separator) if self.label_separator else [part]
        cleaned = (" ".join(unicodedata.normalize("NFC", label).split()) for label in labels)
        return tuple(dict.fromkeys(filter(None, cleaned)))


def column_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def shown(values: Iterable[str]) -> str:
    """A few values, cut short, for a message."""
    quoted = [repr(value if len(value) <= 30 else value[:27] + "...") for value in values]
    return ", ".join(quoted[:8] + ["..."] * (len(quoted) > 8))
