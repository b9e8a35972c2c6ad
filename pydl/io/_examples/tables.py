"""Examples in rows of cells, from any source: finding the header and the two columns from the first rows."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from pydl.io._examples.labels import label_key
from pydl.io._examples.layout import Example, shown
from pydl.io._examples.reading import CHOOSE, Reading, column_key, position

logger = logging.getLogger("pydl")

Row: TypeAlias = tuple[int, list[Any]]  # With the number of its first line.
Columns: TypeAlias = tuple[int, int | None]  # The text's position and the label's.
Start: TypeAlias = tuple[list[Row], Row | None]  # The first rows that are not blank, and one known to hold names.

SAMPLE_ROWS, MAX_TITLE_ROWS, MAX_COLUMNS, FEWEST_TO_JUDGE = 1000, 20, 100, 20
COLUMN_NAME = re.compile(r"([^\W\d]\S{0,39}( \S{1,20}){0,2}|#)?")
ROW_NUMBER = re.compile(r"|(\w+_)?id|idx|index|unnamed: 0", re.IGNORECASE)
QUOTE = "Put each cell that holds the delimiter in quotes"


def usual_width(rows: Sequence[Row]) -> int:
    """The number of cells that nearly all rows have, or 0."""
    width, count = max(Counter(len(cells) for _, cells in rows).items(), key=lambda pair: pair[::-1], default=(0, 0))
    return width if count >= min(0.8 * len(rows), max(len(rows) - 1, 2)) else 0


def column(rows: Sequence[Row], at: int | None) -> list[Any]:
    return [cells[at] for _, cells in rows if at is not None and at < len(cells)]


def count_singles(values: Sequence[Any]) -> int:
    return list(Counter(values).values()).count(1)


def first_stands_out(labels: Sequence[Any]) -> bool:
    """Among labels that repeat, one that comes first and never again is likely a title or a name."""
    return len(labels) > 4 and labels[0] not in labels[1:] and count_singles(labels) <= max(2, len(labels) / 50)


def find_header(rows: Sequence[Row], reading: Reading) -> Row | None:
    """The row that names both columns. One name alone needs more proof: "text" can be a class, or a word in a line."""
    for index, (number, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1] if reading.layout.header is not False else ()):
        text, label = (reading.find(role, cells, number) for role in range(2))
        if (at := label if text is None else text) is None:
            continue
        below = [row for row in rows[index + 1 :] if row[1] != cells]
        is_first = all(len(above) < len(cells) or not all(above) for _, above in rows[:index])
        has_rows = len(below) >= 3 * index and (not below or usual_width(below) > 1)
        is_table = len(cells) > 1 and (reading.needs_labels or has_rows)
        is_list = len(cells) == 1 and text == index == 0 and not reading.needs_labels
        is_named = all(map(COLUMN_NAME.fullmatch, cells)) or column_key(cells[at]) not in ("text", "label")
        recurs = cells[at] in column(below, at)
        if None not in (text, label) or (is_first and (is_table or is_list) and is_named and not recurs):
            return number, cells
    return None


def remembered_columns(rows: Sequence[Row], reading: Reading) -> Columns | None:
    """Those of training, if they went by position and the labels are where they were."""
    text, label = map(position, reading.remembered)
    if text is None or label is None or max(text, label) >= usual_width(rows):
        return None
    share = reading.labels.share_known(column(rows[bool(reading.trained.header) :], label))
    return (text, label) if share >= (0.5 if reading.needs_labels else 0.8) else None


def _holds_labels(cells: list[Any], texts: list[Any], reading: Reading) -> bool:
    kinds, others, is_shorter = len(set(cells)), len(set(texts)), sum(map(len, cells)) < sum(map(len, texts))
    repeats = kinds < len(cells) and (2 * kinds <= others or (kinds <= others and is_shorter))
    return (repeats and reading.needs_labels) or reading.labels.share_known(cells) >= 0.5


def _is_header(rows: Sequence[Row], top: Row, text: int, label: int | None, reading: Reading) -> bool:
    """Whether `top`, the first full row, holds names, though not the usual ones."""
    labels, names = column(rows, label), top[1]
    if label in range(len(rows[0][1])) and (labels[0] in labels[1:] or reading.labels.share_known(labels[:1])):
        return False
    stands_out = first_stands_out(labels := list(map(label_key, column(rows[rows.index(top) :], label))))
    are_short = all(re.fullmatch(r"(?s)\W*[^\W\d].{0,59}", names[at]) for at in (text, label or 0))
    if stands_out and are_short and len(labels) > FEWEST_TO_JUDGE and labels[1] in labels[2:]:
        logger.warning("%s:%d: taken for the header: %s.", reading.name, top[0], shown(names))
        return True
    is_table = len(names) > 1 if label is None else count_singles(labels) < len(labels)
    if stands_out or top is not rows[0] or (is_table and rows[1:] and all(map(COLUMN_NAME.fullmatch, names))):
        advice = f"Remove a title. {CHOOSE}, by name, or say --header or --no-header"
        raise reading.error(rows[0][0], f"{shown(rows[0][1])} may be a title, a header or an example. {advice}")
    return False


def _columns_left(data: Sequence[Row], top: Row, text: int | None, label: int | None, reading: Reading) -> Columns:
    """For columns that nothing names: no other may be left that could be meant."""
    number, names = top
    filled = {at: column(data, at) for at in range(min(len(names), MAX_COLUMNS)) if at not in (text, label)}
    free = [at for at, cells in filled.items() if 2 * sum(map(bool, cells)) >= len(data)]
    free = [at for at in free if (len(names) < 3 and not names[at]) or not ROW_NUMBER.fullmatch(names[at])]
    if label is None and len(free) == 1 + (text is None):
        pairs = zip(free, free[::-1] if text is None else [text], strict=True)
        label = next((at for at, other in pairs if _holds_labels(filled[at], column(data, other), reading)), None)
    text = left[0] if text is None and len(left := [at for at in free if at != label]) == 1 else text
    if text is None or (label is None and reading.needs_labels):
        raise reading.error(number, f"the columns cannot be told among {shown(names)}. {CHOOSE}, by name or from 1")
    return text, label


def _layout(rows: Sequence[Row], header: Row | None, reading: Reading) -> tuple[Row, int, Columns]:
    """The header, which is (0, []) if there is none, the number of columns, and the two that are read."""
    data = [row for row in rows if header is None or row[0] > header[0]]
    width = len(header[1]) if header else usual_width(rows) or max(len(cells) for _, cells in rows)
    number, names = top = header or max(rows, key=lambda row: (len(row[1]) == width, sum(map(bool, row[1])) > 1))
    text, label = map(position, reading.chosen)
    if header:
        text, label = (reading.find(role, names, number) if at is None else at for role, at in enumerate((text, label)))
    for chosen, at in zip(reading.chosen, (text, label), strict=True):
        if chosen is not None and (at not in range(width) or text == label):
            raise reading.error(number, f"{chosen!r} is no column of its own among {shown(names)}. {CHOOSE}")
    if (same := remembered_columns(data, reading)) and text in (None, same[0]) and label in (None, same[1]):
        text, label = same
    if text is None or (label is None and (reading.needs_labels or not header)):
        text, label = _columns_left(data, top, text, label, reading)
        if header:
            taken = shown(column([top], text) + column([top], label))
            logger.warning("%s: taken for the text and its label: %s.", reading.name, taken)
    has_header = True if header else reading.layout.header
    has_header = _is_header(rows, top, text, label, reading) if has_header is None else has_header
    # A model remembers columns by their names if it can, since later files may have others around them.
    keys = [column_key(name) if has_header else "" for name in names]
    if label is not None:
        is_named = all(keys[at] and not keys[at].isdecimal() and keys.count(keys[at]) == 1 for at in (text, label))
        kept = [keys[at] if is_named else at + 1 for at in (text, label)]
        reading.found = replace(reading.found, text_column=kept[0], label_column=kept[1], header=has_header)
    return top if has_header else (0, []), width, (text, label)


def table_examples(rows: Iterable[Row], start: Start, reading: Reading, delimiter: str = "") -> Iterator[Example]:
    (first, names), width, (text, label) = _layout(*start, reading)
    needs_labels, last, number, has_warned = reading.needs_labels, max(text, label or 0), 0, False
    used = max([last, *(at for at, name in enumerate(names) if name)]) + 1 if names else width  # The rest have no name.
    for number, cells in rows:
        if number <= first or ((cells == names or not any(cells)) if needs_labels else cells == [""] and width > 1):
            if number != first and any(cells):
                logger.warning("%s:%d: skipped, as it is a title or the header again.", reading.name, number)
            continue
        if len(cells) != used:
            is_cut = delimiter == "\t" and '"' in "".join(cells)
            if any(cells[width:]) or (is_cut and len(cells) < used) or (needs_labels and len(cells) <= last):
                advice = "If quotes join cells or lines, say --quote '\"'" if is_cut else QUOTE
                raise reading.error(number, f"the table has {width} columns, but this row has {len(cells)}. {advice}")
            if any(cells[used:]) and not has_warned:
                problem, has_warned = f"no column's name is above {shown(filter(None, cells[used:]))}", True
                if not reading.chosen[0] and reading.remembered[0] in (None, "text"):
                    flags = f"--text-column {text + 1}" + ("" if label is None else f" --label-column {label + 1}")
                    raise reading.error(number, f"{problem}. {QUOTE}, or say {flags} --header to leave such cells out")
                logger.warning("%s:%d: %s. Such cells are left out.", reading.name, number, problem)
            cells += [""] * (used - len(cells))
        yield reading.example(number, cells[text], "" if label is None else cells[label])
    if delimiter and width == 1 and number == first:  # With nothing under it, the word "text" is one.
        yield reading.example(number, names[0], "")
