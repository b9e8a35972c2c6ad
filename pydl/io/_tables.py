"""Examples in a table: finding its delimiter, its header and its two columns from its first lines."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydl.errors import FileFormatError
from pydl.io._csv import Line, Row, as_written, read_rows
from pydl.io._layout import Example, TextLayout, column_key, shown

logger = logging.getLogger("pydl")

DELIMITERS = {"auto": "\t,;|", "csv": ",;|\t", "tsv": "\t"}
MAX_TITLE_ROWS = 20
FEWEST_TO_JUDGE = 20
LONGEST_NAME = 60
COLUMN_NAME = re.compile(r"[^\W\d][\w.-]*( [\w.()-]+){0,2}|")
ROW_NUMBER = re.compile(r"|(\w+_)?id|idx|index|unnamed: 0", re.IGNORECASE)
EXCEL_HINT = re.compile("sep=.")
CHOOSE = "Choose with --text-column and --label-column"


class Table(NamedTuple):
    delimiter: str
    first_line: int  # Of the header if there is one, else of the data.
    header: list[str] | None
    width: int
    text: int
    label: int | None
    is_guess: bool = False  # Of the header, which may be an example with a label of its own.
    is_text_a_guess: bool = False


def _sample_rows(sample: Sequence[Line], delimiter: str) -> list[Row]:
    """As far as they can be read: the sample may end inside a quoted cell."""
    rows: list[Row] = []
    with suppress(FileFormatError):
        rows.extend(read_rows((line for line in sample if not EXCEL_HINT.fullmatch(line[1])), delimiter, ""))
    return rows


def _find(cells: list[str], names: tuple[str, ...], place: str) -> int | None:
    found = [position for position, cell in enumerate(cells) if len(cell) < 200 and column_key(cell) in names]
    if len(found) > 1:
        raise FileFormatError(f"{place}: several columns are named {shown(cells[at] for at in found)}. {CHOOSE}.")
    return found[0] if found else None


def _position(column: str | int | None) -> int | None:
    return int(column) - 1 if str(column).isdecimal() and column is not None else None


def _named_columns(row: Row, layout: TextLayout, name: str) -> list[int | None]:
    wanted = ((layout.text_column, layout._text_names), (layout.label_column, layout._label_names))
    return [_find(row[1], names, f"{name}:{row[0]}") if _position(column) is None else None for column, names in wanted]


def _with_header(delimiter: str, header: Row, layout: TextLayout, name: str, needs_labels: bool) -> Table:
    (number, cells), (text, label) = header, _named_columns(header, layout, name)
    text = _position(layout.text_column) if text is None else text
    label = _position(layout.label_column) if label is None else label
    others = [at for at, cell in enumerate(cells) if at not in (text, label) and not ROW_NUMBER.fullmatch(cell)]
    if is_guess := text is None and label is not None and layout.text_column is None and len(others) == 1:
        (text,) = others
    if text is None or (label is None and (needs_labels or layout.label_column is not None)):
        missing = layout._text_names[0] if text is None else layout._label_names[0]
        raise FileFormatError(f"{name}:{number}: no column is named {missing!r} among {shown(cells)}. {CHOOSE}.")
    return Table(delimiter, number, cells, len(cells), text, label, is_text_a_guess=is_guess)


def find_header(sample: Sequence[Line], layout: TextLayout, name: str, needs_labels: bool) -> Table | None:
    """The table under a row that names the text column or the label column."""
    if layout.header is False:
        return None
    candidates = []
    for delimiter in DELIMITERS[layout.format]:
        rows = _sample_rows(sample, delimiter)
        for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
            if not any(
                len(cell) < 200 and column_key(cell) in layout._text_names + layout._label_names for cell in row[1]
            ):
                continue
            found = [position for position in _named_columns(row, layout, name) if position is not None]
            # One name alone may be a datum: "text" can be a class, and "label" a word between commas.
            is_first = all(len(above) < len(row[1]) or not all(above) for _, above in rows[:index])
            below = [cells for _, cells in rows[index + 1 :] if cells != row[1]]
            recurs = any(cells[at : at + 1] == [row[1][at]] for cells in below for at in found)
            all_names = all(COLUMN_NAME.fullmatch(cell) for cell in row[1]) or layout._has_columns
            is_table = len(row[1]) > 1 or (index == 0 and not needs_labels)
            if len(found) == 2 or (found and is_first and is_table and all_names and not recurs):
                candidates.append(((len(found), len(row[1]), delimiter == "\t", -index), delimiter, row))
    if not candidates:
        return None
    _, delimiter, row = max(candidates, key=lambda candidate: candidate[0])
    return _with_header(delimiter, row, layout, name, needs_labels)


class Grid(NamedTuple):
    """Sample rows, most of which have `width` cells."""

    delimiter: str
    rows: list[Row]
    width: int

    def column(self, position: int) -> list[str]:
        return [cells[position] for _, cells in self.rows if len(cells) >= self.width]

    @property
    def filled(self) -> list[int]:
        return [position for position in range(min(self.width, 100)) if any(self.column(position))]


def find_grids(sample: Sequence[Line], layout: TextLayout) -> list[Grid]:
    """One for each delimiter that cuts nearly all rows into the same number of cells."""
    grids = []
    for delimiter in DELIMITERS[layout.format]:
        if rows := _sample_rows(sample, delimiter):
            ((width, count),) = Counter(len(cells) for _, cells in rows).most_common(1)
            if width > 1 and count >= min(0.8 * len(rows), max(len(rows) - 1, 2)):
                grids.append(Grid(delimiter, rows, width))
    # A wrong delimiter soon trips over the quotes, and may well fit the few rows before that.
    reach = max((grid.rows[-1][0] for grid in grids), default=0) - sample[0][0]
    return [grid for grid in grids if 2 * (grid.rows[-1][0] - sample[0][0]) >= reach]


def share_of_singles(values: Sequence[str]) -> float:
    """Labels repeat and texts do not, so this is near 0 for labels and near 1 for texts."""
    return sum(count == 1 for count in Counter(values).values()) / max(len(values), 1)


def first_is_odd(labels: Sequence[str]) -> bool:
    """Among a few labels that each come often, one that comes first and never again is likely a title or a name."""
    return len(labels) >= max(FEWEST_TO_JUDGE, 5 * len(set(labels))) and labels.count(labels[0]) == 1


def _starts_with_name(labels: Sequence[str], known: Collection[str] | None) -> bool:
    """The second must be an ordinary label, or the first could be a title and the second the name."""
    return first_is_odd(labels) and labels[0] not in ("", *(known or ())) and labels.count(labels[1]) > 1


def mostly_known(values: Sequence[str], layout: TextLayout, known: Collection[str]) -> bool:
    return 2 * sum(any(label in known for label in layout._labels_in([value])) for value in values) >= len(values) > 0


def _label_of_two(grid: Grid, first: int, second: int, name: str) -> int:
    """The column whose cells are both shorter and less varied."""
    columns = grid.column(first), grid.column(second)
    lengths, kinds = [sum(map(len, cells)) for cells in columns], [len(set(cells)) for cells in columns]
    if (lengths[0] < lengths[1] and kinds[0] <= kinds[1]) or 2 * kinds[0] <= kinds[1]:
        return first
    if (lengths[1] < lengths[0] and kinds[1] <= kinds[0]) or 2 * kinds[1] <= kinds[0]:
        return second
    raise FileFormatError(f"{name}:{grid.rows[0][0]}: either column could be the label. {CHOOSE}, counting from 1.")


def _likeliest_columns(grid: Grid) -> str:
    """Flags to suggest. They are not taken unasked: a rating and a topic would both do for a label."""
    text = max(grid.filled, key=lambda at: sum(map(len, grid.column(at))), default=0)
    kinds = {at: len(set(grid.column(at)[1:])) for at in grid.filled if at != text}
    label = min(kinds, key=lambda at: (kinds[at] < 2, kinds[at]), default=None)
    return "" if label is None else f": perhaps --text-column {text + 1} --label-column {label + 1}"


def _below_titles(grid: Grid) -> Grid:
    """A title fills only its first cell, and has a row of names below it: words that their columns never hold again."""
    start = next((at for at, (_, cells) in enumerate(grid.rows[: MAX_TITLE_ROWS + 1]) if any(cells[1:])), 0)
    rest = grid._replace(rows=grid.rows[start:])
    if not start or len(names := rest.rows[0][1]) < grid.width:
        return grid
    is_name = (
        len(names[at]) <= LONGEST_NAME and any(map(str.isalpha, names[at])) and rest.column(at).count(names[at]) == 1
        for at in rest.filled
        if names[at]
    )
    return rest if all(is_name) else grid


def has_names(grid: Grid, first_line: str) -> bool:
    """Whether the first row is surely a header, and not a text such as "Dull, slow"."""
    is_tight = f"{grid.delimiter} " not in first_line and len(grid.rows) > 1 and len(grid.filled) > 1
    return is_tight and len(grid.rows[0][1]) == grid.width and all(map(COLUMN_NAME.fullmatch, grid.rows[0][1]))


def without_names(grid: Grid, layout: TextLayout, name: str, known: Collection[str] | None) -> Table:
    """The table in `grid`, in which no column has a name that was looked for."""
    top = grid.rows[0][0]
    # Of two columns, one filled cell may also be a label without its text.
    if layout.header or (layout.header is None and len(grid.filled) > 2):
        grid = _below_titles(grid)
    number, first = next(row for row in grid.rows if len(row[1]) >= grid.width)
    for column in (layout.text_column, layout.label_column):
        if column is not None and _position(column) is None:
            raise FileFormatError(f"{name}:{number}: no column is named {column!r} among {shown(first)}. {CHOOSE}.")
    text, label = _position(layout.text_column), _position(layout.label_column)
    if max(text or 0, label or 0) >= grid.width:
        raise FileFormatError(f"{name}:{number}: there are only {grid.width} columns.")
    free = [position for position in grid.filled if position not in (text, label)]
    if label is None and known is not None:
        label = next((at for at in free if mostly_known(grid.column(at), layout, known)), None)
    elif label is None and len(free) == 1 + (text is None):
        label = free[0] if text is not None else _label_of_two(grid, free[0], free[1], name)
    free = [position for position in free if position != label]
    if text is None and len(free) == 1:
        (text,) = free
    if text is None or (label is None and known is None):
        raise FileFormatError(
            f"{name}:{number}: no columns are named 'text' and 'label' among {shown(first)}. "
            f"{CHOOSE}, by name or counting from 1{_likeliest_columns(grid)}."
        )
    if layout.header:
        return Table(grid.delimiter, number, first, grid.width, text, label)
    labels = [] if label is None else grid.column(label)
    if layout.header is None and _starts_with_name(labels, known) and 0 < len(first[text]) <= LONGEST_NAME:
        return Table(grid.delimiter, number, first, grid.width, text, label, is_guess=True)
    if layout.header is None and (all(COLUMN_NAME.fullmatch(cell) for cell in first) or first_is_odd(labels)):
        is_known = label is not None and first[label] in (known or labels[1:])
        if not is_known and len(grid.rows) > 1 and (label is None or share_of_singles(labels[1:]) < 1):
            raise FileFormatError(
                f"{name}:{number}: {shown(first)} may be a title, a header or an example. {CHOOSE}, by name, "
                "or say --header or --no-header."
            )
    return Table(grid.delimiter, top, None, grid.width, text, label)


def table_examples(lines: Iterable[Line], table: Table, layout: TextLayout, name: str) -> Iterator[Example]:
    last = max(table.text, table.label or 0)
    if last >= table.width:
        raise FileFormatError(f"{name}:{table.first_line}: there are only {table.width} columns.")
    if table.text == table.label:
        raise FileFormatError(f"{name}:{table.first_line}: the text and the label are the same column.")
    if table.is_guess and table.header:
        logger.warning("%s:%d: taken for the header: %s.", name, table.first_line, shown(table.header))
    if table.is_text_a_guess and table.header:
        logger.warning("%s:%d: taken for the text: %s.", name, table.first_line, shown([table.header[table.text]]))
    # A cell under no name, after the last named one, is the rest of a text that was not quoted.
    width = max(last + 1, *(at + 1 for at, cell in enumerate(table.header) if cell)) if table.header else table.width
    for number, cells in read_rows(lines, table.delimiter, name):
        if number < table.first_line or cells == table.header:
            if number != table.first_line and not cells[0].startswith("sep="):
                where = "above the header" if number < table.first_line else "the header again"
                logger.warning("%s:%d: skipped, as it is %s.", name, number, where)
            continue
        if len(cells) <= last or any(cells[width:]):
            fix = f" Put a cell that holds {table.delimiter!r} in double quotes." if len(cells) > width else ""
            if width < len(cells) <= table.width:
                fix += " If the last cell is meant, give its column a name."
            raise FileFormatError(
                f"{name}:{number}: the table has {width} columns, but this row has {len(cells)}.{fix}"
            )
        labels = () if table.label is None else layout._labels_in([as_written(cells[table.label])])
        yield Example(as_written(cells[table.text]), labels, f"{name}:{number}")
