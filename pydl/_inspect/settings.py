"""What a function or a layer computes with, read from its code and its attributes without calling it."""

import dis
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pydl._core.tensor import Tensor

CODE = f"code under Python {sys.version_info.major}.{sys.version_info.minor}"  # Each compiles a source in its own way.
OPERATORS = ("BINARY", "UNARY", "INPLACE", "COMPARE")
TIME_STAMPS = 1.6e9, 4e9  # In seconds.

Settings = Iterator[tuple[str, str]]


def _is_setting(value: Any) -> bool:
    """A number or a word. A path, a device or a time stamp may differ from run to run."""
    if isinstance(value, str):
        return value.replace("_", "").isalpha() and value not in ("cpu", "cuda")
    is_number = isinstance(value, int | float | np.integer | np.floating)
    return is_number and not TIME_STAMPS[0] < value < TIME_STAMPS[1]


def _is_installed(function: FunctionType) -> bool:
    """A library's code changes with its version, not with what it is asked to do."""
    return str(function.__module__).partition(".")[0] == "pydl" or "-packages" in function.__code__.co_filename


@cache
def _words_of(code: CodeType) -> tuple[str, ...]:
    """Its names, constants and operators. Comments, layout and the names of local variables are not among them."""
    operators = [
        each.argrepr or each.opname for each in dis.get_instructions(code) if each.opname.startswith(OPERATORS)
    ]
    inner = [word for each in code.co_consts if isinstance(each, CodeType) for word in _words_of(each)]
    return (*code.co_names, *map(str, filter(_is_setting, code.co_consts)), *operators, *inner)


def _values_read_by(function: FunctionType) -> dict[str, Any]:
    code, defaults = function.__code__, function.__defaults__ or ()
    values = {name: function.__globals__[name] for name in _words_of(code) if name in function.__globals__}
    values |= dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values | (function.__kwdefaults__ or {})


def settings_of(name: str, thing: Any, seen: set[int], words: tuple[str, ...] | None = None) -> Settings:
    """By dotted names, through all that it refers to. `words` are those of the code that has referred to `thing`."""
    if _is_setting(thing):
        yield name, str(thing)
    elif id(thing) in seen or isinstance(thing, type | ModuleType | Tensor):
        return
    elif isinstance(thing, partial):
        for key, part in [("func", thing.func), *enumerate(thing.args), *thing.keywords.items()]:
            yield from settings_of(f"{name}.{key}", part, seen, ())
    elif isinstance(thing, MethodType):
        yield from settings_of(name, thing.__func__, seen, words)
        words = _words_of(thing.__code__) if isinstance(thing.__func__, FunctionType) else ()
        yield from settings_of(f"{name}.self", thing.__self__, seen, words)
    elif isinstance(thing, FunctionType) and not _is_installed(thing):
        seen.add(id(thing))
        yield f"{name}'s {CODE}", " ".join(_words_of(thing.__code__))
        for key, value in _values_read_by(thing).items():
            yield from settings_of(f"{name}.{key}", value, seen, _words_of(thing.__code__))
    elif hasattr(thing, "__qualname__"):
        yield from [] if words is None else [(name, thing.__qualname__)]
    elif callable(thing):
        seen.add(id(thing))
        yield f"{name}'s class", type(thing).__name__
        yield from settings_of(name, getattr(type(thing), "forward", type(thing).__call__), seen)
        public = {key: value for key, value in getattr(thing, "__dict__", {}).items() if key[0] != "_"}
        for key, value in public.items():
            if key != "training" and (_is_setting(value) or isinstance(value, FunctionType)):
                yield from settings_of(f"{name}.{key}", value, seen, ())
    else:  # Options in a dict or a namespace.
        options = thing if isinstance(thing, dict) else getattr(thing, "__dict__", {})
        yield from ((f"{name}.{key}", str(options[key])) for key in words or () if _is_setting(options.get(key)))


def differing_words(code: str, other: str) -> str:
    return " ".join(Counter(code.split()) - Counter(other.split())) or "nothing more"
