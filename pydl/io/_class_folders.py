"""Examples that take a file each, in a folder for each class."""

import logging
import os
from collections.abc import Iterator

from pydl.errors import FileFormatError
from pydl.io._files import PathArgument, naming
from pydl.io._layout import Example, TextLayout, shown
from pydl.io._text import read_text

logger = logging.getLogger("pydl")

SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def _entries(folder: PathArgument) -> list[os.DirEntry[str]]:
    with naming(folder, "read"), os.scandir(folder) as entries:
        kept = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in SYSTEM_FILES]
    return sorted(kept, key=lambda entry: entry.name)


def _whole_file(entry: os.DirEntry[str]) -> str:
    if not entry.is_file():
        raise FileFormatError(f"{entry.path}: a class's folder may hold only files. Give the folder above the classes.")
    return read_text(entry.path).strip()


def folder_examples(folder: str, layout: TextLayout, needs_labels: bool) -> Iterator[Example]:
    if layout._has_columns or layout.format != "auto":
        raise FileFormatError(f"{folder}: it is a folder, so it has no format or columns to choose.")
    entries = _entries(folder)
    classes, loose = [entry for entry in entries if entry.is_dir()], [entry for entry in entries if not entry.is_dir()]
    if not classes and needs_labels:
        raise FileFormatError(f"{folder}: a folder needs a folder for each class, with a file for each example.")
    if not classes:
        yield from (Example(_whole_file(entry), (), entry.path) for entry in loose)
    elif loose:
        logger.warning("%s: skipped, as they are in no class's folder: %s.", folder, shown(file.name for file in loose))
    for entry in classes:
        try:
            labels = layout._labels_in([os.fsencode(entry.name).decode()])  # The same in any locale.
        except UnicodeDecodeError:
            raise FileFormatError(f"{entry.path!r}: the folder's name is not UTF-8.") from None
        if not (files := _entries(entry.path)):
            logger.warning("%s: skipped, as it is empty.", entry.path)
        yield from (Example(_whole_file(file), labels, file.path) for file in files)
