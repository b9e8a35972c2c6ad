"""Telling the format of a file of examples from its first lines."""

import re
from collections.abc import Collection, Iterator, Sequence

from pydl.errors import FileFormatError
from pydl.io import _tables
from pydl.io._csv import Line
from pydl.io._layout import LABEL_PREFIX, TextLayout, column_key, shown
from pydl.io._line_formats import unquoted

SAMPLE_LINES, SAMPLE_CHARACTERS = 1000, 1 << 18  # What the format is told from.
MOST_SINGLES = 0.1  # With a larger share of labels that occur once, they are probably words.
FASTTEXT_LINE = re.compile(rf'(?<!\S){LABEL_PREFIX}[^\s,;"]*(?!\S)')
JSON_OBJECT = re.compile(r'\s*\{\s*("|$)')
JSON_ARRAY = re.compile(r"\s*\[\s*(\{|$)")
WEB_PAGE = re.compile(r"\s*<(!doctype html|html|\?xml)", re.IGNORECASE)


def take_sample(lines: Iterator[Line]) -> list[Line]:
    """From the first line that is not blank, and if possible not ending between two quotes."""
    sample: list[Line] = []
    size = quotes = 0
    for line in lines:
        if sample or line[1].strip():
            sample.append(line)
            size, quotes = size + len(line[1]) + 1, quotes + line[1].count('"')
        is_enough = len(sample) >= SAMPLE_LINES or (size > SAMPLE_CHARACTERS and len(sample) > _tables.MAX_TITLE_ROWS)
        if (is_enough and quotes % 2 == 0) or (size > 4 * SAMPLE_CHARACTERS and len(sample) > 2):
            break
    return sample


def _unnamed_format(
    sample: Sequence[Line], layout: TextLayout, name: str, known: Collection[str] | None
) -> str | _tables.Table:
    """Tell a table without a header from `label text` lines and from plain lines, any of which may hold commas."""
    grids, number = _tables.find_grids(sample, layout), sample[0][0]
    if layout.format != "auto" or layout._has_columns:
        if not grids:
            raise FileFormatError(f"{name}:{number}: no table is found: the rows do not have the same columns.")
        widest = max(grids, key=lambda grid: (grid.delimiter == "\t", grid.width))
        return _tables.without_names(widest, layout, name, known)
    if column_key(sample[0][1]) in ("label text", "labels text"):
        return "label-text with header"
    first_words = [line.split(maxsplit=1)[0] for _, line in unquoted(sample)]
    if known is not None:
        for grid in grids:
            if any(_tables.mostly_known(grid.column(at), layout, known) for at in grid.filled):
                return _tables.without_names(grid, layout, name, known)
        if _tables.mostly_known(first_words, layout, known):
            return "label-text"
        if table := next((grid for grid in grids if _tables.has_names(grid, sample[0][1])), None):
            raise FileFormatError(
                f"{name}:{number}: this looks like a table, but no column is named 'text' among "
                f"{shown(table.rows[0][1])}. Choose one with --text-column, or say --format lines."
            )
        return "lines"

    def singles(grid: _tables.Grid) -> float:
        return min((_tables.share_of_singles(grid.column(at)) for at in grid.filled), default=1)

    marks = ',;|"'.replace(layout.label_separator or " ", "")
    cut_words = 2 * sum(any(mark in word for mark in marks) for word in first_words) > len(first_words)
    single_words = _tables.share_of_singles(first_words)
    grids = [grid for grid in grids if grid.delimiter != layout.label_separator and len(grid.filled) > 1]
    if grids:
        grid = min(grids, key=lambda grid: (grid.delimiter != "\t", singles(grid)))
        # In "good fine, really" and "good well done, all", the cell before the comma is no label.
        first_cells = grid.column(grid.filled[0])
        extends_word = grid.delimiter != "\t" and len(set(first_cells)) > len(set(first_words)) > 1
        is_text = all(len(set(grid.column(at))) > len(set(first_words)) for at in grid.filled)
        if cut_words or not (extends_word and is_text and singles(grid) > MOST_SINGLES):
            return _tables.without_names(grid, layout, name, known)
    if cut_words:
        raise FileFormatError(
            f"{name}:{number}: this looks like a table, but its rows differ in their number of columns. "
            "Put cells that hold the delimiter in double quotes, or say --format label-text."
        )
    if single_words > MOST_SINGLES and single_words * len(first_words) >= _tables.FEWEST_TO_JUDGE:
        raise FileFormatError(
            f"{name}:{number}: no labels are found: there is no {LABEL_PREFIX} or header, and the lines' first words "
            f"({shown(dict.fromkeys(first_words))}) seldom repeat. If they are the labels, say --format label-text."
        )
    if _tables.first_is_odd(first_words) or (first_words[0] in ("#", "//") and first_words[-1] != first_words[0]):
        raise FileFormatError(
            f"{name}:{number}: {shown(first_words[:1])} is not like the other lines' labels, so this may be a title. "
            "Remove it, or say --format label-text."
        )
    return "label-text"


def tell_format(
    sample: Sequence[Line], layout: TextLayout, name: str, known: Collection[str] | None
) -> str | _tables.Table:
    number, first = sample[0]
    if layout.format not in _tables.DELIMITERS:
        return layout.format
    if layout.format == "auto":
        if JSON_OBJECT.match(first):
            return "jsonl"
        if JSON_ARRAY.match(first):
            raise FileFormatError(f"{name}:{number}: this is a JSON array. Save one object a line (JSON Lines).")
        if first.startswith("```"):
            raise FileFormatError(f"{name}:{number}: this is a Markdown fence. Remove it, and the one at the end.")
        if WEB_PAGE.match(first):
            raise FileFormatError(f"{name}:{number}: this is a web page or XML, perhaps from a failed download.")
    if table := _tables.find_header(sample, layout, name, known is None):
        return table
    if layout.format == "auto" and not layout._has_columns:
        marked = [FASTTEXT_LINE.search(line) is not None for _, line in unquoted(sample) if LABEL_PREFIX in line]
        if 2 * sum(marked) > len(marked):
            return "fasttext"
    return _unnamed_format(sample, layout, name, known)
