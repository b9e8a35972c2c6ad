"""Texts with their labels, from any of the formats that people keep them in."""

import os
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain

from pydl.errors import ArgumentError, FileFormatError
from pydl.io import _tables
from pydl.io._class_folders import folder_examples
from pydl.io._detection import take_sample, tell_format
from pydl.io._files import PathArgument
from pydl.io._layout import Example, TextLayout, column_key, shown
from pydl.io._line_formats import fasttext_examples, json_examples, label_text_examples
from pydl.io._text import read_lines


def _file_examples(name: str, layout: TextLayout, known: Collection[str] | None) -> Iterator[Example]:
    with closing(read_lines(name)) as source:
        rest = enumerate(source, 1)
        if not (sample := take_sample(rest)):
            return
        lines, kind = chain(sample, rest), tell_format(sample, layout, name, known)
        if isinstance(kind, _tables.Table):
            yield from _tables.table_examples(lines, kind, layout, name)
        elif kind == "fasttext":
            yield from fasttext_examples(lines, layout, name)
        elif kind == "jsonl":
            yield from json_examples(lines, layout, name, known is None)
        elif kind == "lines":  # Blank ones too, so that the results line up with the file.
            lines = chain(((number, "") for number in range(1, sample[0][0])), lines)
            yield from (Example(line.strip(), (), f"{name}:{number}") for number, line in lines)
        else:
            if kind == "label-text with header":
                next(lines)
            yield from label_text_examples(lines, layout, name)


def read_examples(
    path: PathArgument, layout: TextLayout | None = None, *, known_labels: Collection[str] | None = None
) -> Generator[Example, None, None]:
    """Stream the examples in a file, or in a folder that has a folder for each class.

    Every example must have a label, unless `known_labels` is given, as for prediction. Then labels are optional, a
    plain line is a text, and a first word or an unnamed column is taken for the label only if it mostly holds those.
    """
    if not isinstance(layout, TextLayout | None):
        raise ArgumentError(f"`layout` must be a pydl.io.TextLayout or None, not {type(layout).__name__}.")
    name, layout, has_text = os.fspath(path), layout or TextLayout(), False
    if os.path.isdir(name):
        examples = folder_examples(name, layout, known_labels is None)
    else:
        examples = _file_examples(name, layout, known_labels)
    example = None
    for example in examples:
        if not example.labels and known_labels is None:
            raise FileFormatError(f"{example.place}: the example has no label. Give it one, or remove it.")
        has_text = has_text or bool(example.text)
        yield example
    if example is None:
        raise FileFormatError(f"{name}: there are no examples in it.")
    if not has_text and known_labels is None:
        raise FileFormatError(f"{name}: it has labels, such as {shown(example.labels)}, but no words of text.")


def with_column_names(path: PathArgument, layout: TextLayout) -> TextLayout:
    """`layout`, with the names that the two columns have in this file: later files may have others around them."""
    if not os.path.isfile(path):  # A pipe cannot be read twice.
        return layout
    with closing(read_lines(path)) as lines:
        sample = take_sample(enumerate(lines, 1))
    table = tell_format(sample, layout, os.fspath(path), None)
    if not isinstance(table, _tables.Table) or table.header is None or table.label is None:
        return layout
    keys = list(map(column_key, table.header))
    text, label = keys[table.text], keys[table.label]
    if any(not key or key.isdecimal() or keys.count(key) > 1 for key in (text, label)):
        return layout
    usual = TextLayout()
    return replace(
        layout,
        text_column=None if text in usual._text_names else text,
        label_column=None if label in usual._label_names else label,
        header=None,
    )
