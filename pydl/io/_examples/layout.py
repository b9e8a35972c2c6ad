"""What a reader of examples is told, and what it gives."""

import io
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import islice
from typing import NamedTuple

from pydl.errors import ArgumentError

FORMATS = ("auto", "fasttext", "csv", "tsv", "jsonl", "label-text", "lines")
FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")  # How a cell starts that a spreadsheet would run.


class Example(NamedTuple):
    """A text and its labels. `place` is `file:line`, or the file's path if the file is the example."""

    text: str
    labels: tuple[str, ...]
    place: str


@dataclass(frozen=True, kw_only=True)
class TextLayout:
    """How a file of examples is laid out, for when its content does not tell.

    A column is a name, or a position from 1. `header` says whether a table's first row holds names. `label_separator`
    splits a cell into several labels, and `quote` is the character that encloses a cell; either may be "none".
    `label_match` is "loose" if `Yes` and `yes` are one class, and "exact" if they are two.
    """

    format: str = "auto"
    text_column: str | int | None = None
    label_column: str | int | None = None
    header: bool | None = None
    label_separator: str | None = None
    label_match: str | None = None
    encoding: str | None = None
    quote: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise ArgumentError(f"`encoding` must be a name such as utf-8 or cp1251, not {self.encoding!r}.") from None
        if self.format not in FORMATS:
            raise ArgumentError(f"`format` must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.label_match not in (None, "loose", "exact"):
            raise ArgumentError(f"`label_match` must be 'loose' or 'exact', not {self.label_match!r}.")
        if self.label_separator == "":
            raise ArgumentError("`label_separator` must not be empty.")
        if self.quote not in (None, "none") and (len(str(self.quote)) != 1 or str(self.quote) in ",;|\t\n\r "):
            raise ArgumentError(f"`quote` must be 'none', or one character that parts no cells, not {self.quote!r}.")
        for column in (self.text_column, self.label_column):
            if column is not None and (str(column).strip() in ("", "0") or (isinstance(column, int) and column < 1)):
                raise ArgumentError(f"A column is a name or a position from 1, not {column!r}.")
        if self.text_column is not None and self.text_column == self.label_column:
            raise ArgumentError(f"The text and the label cannot both be column {self.text_column!r}.")
        if self._has_columns and self.format in ("fasttext", "label-text", "lines"):
            raise ArgumentError(f"The format {self.format!r} has no columns or header to choose.")

    def _given(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def _has_columns(self) -> bool:
        return (self.text_column, self.label_column, self.header) != (None, None, None)


def shown(values: Iterable[str]) -> str:
    """A few values, cut short, for a message."""
    quoted = [repr(value if len(value) <= 30 else value[:27] + "...") for value in map(str, islice(values, 9))]
    return ", ".join(quoted[:8] + ["..."] * (len(quoted) > 8))
