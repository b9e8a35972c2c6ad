"""Flags for the arguments of `pydl.tasks`. One that is not given is left out, so the defaults live there alone."""

import inspect
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from pydl.io import TextLayout
from pydl.io._examples.layout import FORMATS

ENCODING_HELP = "such as utf-8 or cp1251 (default: told from the content)"


def options_of(function: Callable[..., Any], parser: ArgumentParser) -> Callable[..., None]:
    """A way to add arguments and flags for `function`'s parameters, with its defaults shown in their help."""
    parameters = inspect.signature(function).parameters

    def add(flag: str, help: str, **settings: Any) -> None:
        default = parameters[flag.removeprefix("--").replace("-", "_")].default
        shown = help if default in (None, "", inspect.Parameter.empty) else f"{help} (default: {default})"
        parser.add_argument(flag, help=shown, **settings)

    return add


def add_layout_flags(parser: ArgumentParser, is_tagged: bool = False) -> None:
    """Tagged sentences have only those that come first."""
    add = parser.add_argument_group("labelled text, where its content does not tell")
    add.add_argument("--text-column", metavar="COLUMN", help="its name, or its position from 1")
    add.add_argument("--label-column", metavar="COLUMN", help="its name, or its position from 1")
    add.add_argument("--header", action=BooleanOptionalAction, help="whether a table's first row holds names")
    add.add_argument("--encoding", metavar="NAME", help=ENCODING_HELP)
    add.add_argument("--quote", metavar="CHAR", help="what encloses a cell of CSV or TSV, or none")
    if is_tagged:
        return
    add.add_argument("--format", choices=FORMATS, help="the file's format")
    add.add_argument("--label-separator", metavar="S", help="splits one cell into several labels; none never splits")
    add.add_argument("--label-match", choices=("loose", "exact"), help="whether Yes and yes are one class, or two")
    add.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")


def with_layout(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with any of those flags gathered under "layout" if `function` takes one."""
    names = [field.name for field in fields(TextLayout)] * ("layout" in inspect.signature(function).parameters)
    layout = {name: value for name, value in options.items() if name in names}
    others = {name: value for name, value in options.items() if name not in layout}
    return others | {"layout": TextLayout(**layout)} if layout else others
