"""A program that turns a workbook or a Parquet file on its standard input into lines of JSON, each a list of rows.

It has a process and a memory limit of its own, since two cells far apart make calamine allocate all those between them,
and abort if it cannot. It imports nothing from pydl, to start quickly.
"""

import json
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any


def _sheet_rows(choice: str | None, names: list[str]) -> Iterator[list[Any]]:
    book = import_module("python_calamine").CalamineWorkbook.from_filelike(sys.stdin.buffer)
    shown = [each.name for each in book.sheets_metadata if "Hid" not in str(each.visible) and "Work" in str(each.typ)]
    wanted = shown if choice is None else [name for name in book.sheet_names if name.casefold() == choice.casefold()]
    sheets = {name: rows for name in wanted if (rows := book.get_sheet_by_name(name).to_python(skip_empty_area=False))}
    named = [name for name in sheets if any(str(c).strip().casefold() in names for r in sheets[name][:21] for c in r)]
    tables = [name for name in sheets if len(sheets[name][0]) > 1]  # After a first one, other sheets hold notes.
    if len(found := named or (tables if tables == list(sheets)[:1] else list(sheets))) > 1 or not wanted:
        sys.exit(f"its sheets are {', '.join(map(repr, shown[:20]))}. Choose one with --sheet")
    return (sheets[name][start : start + 256] for name in found for start in range(0, len(sheets[name]), 256))


def _parquet_rows() -> Iterator[list[Any]]:
    file = import_module("pyarrow.parquet").ParquetFile(sys.stdin.buffer)
    # Pictures, vectors and the like are no texts or labels, and would take far longer than those to convert.
    skipped, schema = ("struct", "map", "binary", ": float", ": double"), file.schema_arrow
    kept = [field.name for field in schema if not any(kind in str(field.type) for kind in skipped)]
    yield [schema.names]
    for batch in file.iter_batches(256, columns=kept, use_threads=False):
        yield [[row.get(name, {}) for name in schema.names] for row in batch.to_pylist()]


if __name__ == "__main__":
    is_parquet, memory, *choices = json.loads(sys.argv[1])
    with suppress(ValueError, OSError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    for rows in _parquet_rows() if is_parquet else _sheet_rows(*choices):
        print(json.dumps(rows, default=str))
