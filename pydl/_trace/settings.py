"""What a model and its loss compute with, read from their code and their attributes without calling them."""

import dis
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from inspect import getattr_static, isroutine
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pydl._core.dispatch.op import Op
from pydl._core.tensor.tensor import Tensor
from pydl._nested import digest
from pydl.nn import Module

CODE = f"code under Python {sys.version_info.major}.{sys.version_info.minor}"  # Each compiles a source in its own way.
OPERATORS = ("BINARY", "UNARY", "INPLACE", "COMPARE")
WORD = re.compile(r"(?!cpu$|cuda$)[A-Za-z_-]+\d?")
LONGEST_TUPLE, LONGEST_VECTOR, DEPTH = 8, 1 << 16, 3

Settings = Iterator[tuple[str, str]]


def _is_setting(value: Any) -> bool:
    """Numbers or a word. A path, a device or a clock's reading may differ from run to run."""
    if type(value) is tuple:
        return 0 < len(value) <= LONGEST_TUPLE and all(map(_is_setting, value))
    if isinstance(value, str):
        return bool(WORD.fullmatch(value))
    return isinstance(value, int | float | np.integer | np.floating) and not (value > 1 and len(f"{value}") >= 10)


def _is_users(function: object) -> bool:
    """A library's code changes with its version, not with what it is asked to do."""
    if not isinstance(function, FunctionType):
        return False
    return str(function.__module__).partition(".")[0] != "pydl" and "-packages" not in function.__code__.co_filename


@cache
def _read(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its names, constants and operators, which leave out comments, layout and local names. Then its globals."""
    instructions = list(dis.get_instructions(code))
    words = [*code.co_names, *(str(each).replace(" ", "") for each in code.co_consts if _is_setting(each))]
    words += [each.argrepr or each.opname for each in instructions if each.opname.startswith(OPERATORS)]
    names = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    for inner_words, inner_names in (_read(each) for each in code.co_consts if isinstance(each, CodeType)):
        words, names = [*words, *inner_words], [*names, *inner_names]
    return tuple(words), tuple(names)


def values_read_by(function: FunctionType) -> dict[str, Any]:
    """Its globals, defaults and free variables."""
    code, defaults = function.__code__, function.__defaults__ or ()
    values = {name: function.__globals__[name] for name in _read(code)[1] if name in function.__globals__}
    values |= dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values | (function.__kwdefaults__ or {})


def _attributes(thing: Any) -> Any:
    """Not by `getattr`, which a dict of options may answer with anything, or with a KeyError."""
    return thing if isinstance(thing, dict) else vars(thing) if type(thing).__dictoffset__ else {}


def _options_in(name: str, thing: Any, words: tuple[str, ...], depth: int = DEPTH) -> Settings:
    options = _attributes(thing)
    for key in dict.fromkeys(word for word in words if word in options):
        if (value := options[key]) is None or _is_setting(value):
            yield f"{name}.{key}", str(value)
        elif depth and not callable(value) and not isinstance(value, Tensor | ModuleType):
            yield from _options_in(f"{name}.{key}", value, words, depth - 1)


def settings_of(name: str, thing: Any, seen: set[int], words: tuple[str, ...] | None = None) -> Settings:
    """By dotted names, through all that it refers to. `words` are those of the code that has referred to `thing`."""
    if thing is None or _is_setting(thing):
        yield name, str(thing)
    elif isinstance(thing, Tensor):  # Such as the weights of the classes.
        is_constant = thing.ndim == 1 and len(thing) <= LONGEST_VECTOR and not thing.requires_grad
        yield from [(f"{name}'s digest", digest(thing))] if is_constant and name.startswith("loss") else []
    elif id(thing) in seen or isinstance(thing, type | ModuleType):
        return
    elif isinstance(thing, partial):
        for key, part in [("func", thing.func), *enumerate(thing.args), *thing.keywords.items()]:
            yield from settings_of(f"{name}.{key}", part, seen, ())
    elif isinstance(thing, MethodType):
        yield from settings_of(name, thing.__func__, seen, words)
        words = _read(thing.__code__)[0] if _is_users(thing.__func__) else ()
        yield from settings_of(f"{name}.self", thing.__self__, seen, words)
    elif _is_users(thing):
        seen.add(id(thing))
        yield f"{name}'s {CODE}", " ".join(words := _read(thing.__code__)[0])
        for key, value in values_read_by(thing).items():
            yield from settings_of(f"{name}.{key}", value, seen, words)
    elif isroutine(thing):
        yield from [] if words is None else [(name, getattr(thing, "__qualname__", ""))]
    elif callable(thing):
        seen.add(id(thing))
        yield f"{name}'s class", type(thing).__name__
        yield from settings_of(name, getattr(type(thing), "forward", type(thing).__call__), seen)
        for key, value in _attributes(thing).items():
            is_public = key != "training" and not str(key).startswith("_")
            if is_public and (value is None or _is_setting(value) or isinstance(value, FunctionType | Op | Tensor)):
                yield from settings_of(f"{name}.{key}", value, seen, ())
    else:
        yield from _options_in(name, thing, words or ())


def describe_experiment(model: Module, loss: Any) -> dict[str, str]:
    """A `fingerprint` of either takes the place of its settings and its code."""
    facts: dict[str, str] = {}
    seen: set[int] = set()
    layers = {f"model.{path}".rstrip("."): layer for path, layer in model.named_modules()}
    for title, parts in {"model": layers, "loss": {"loss": loss}}.items():
        if (fingerprint := getattr_static(parts[title], "fingerprint", None)) is not None:
            facts[f"{title}'s fingerprint"] = str(getattr(parts[title], "fingerprint", fingerprint))
            seen.update(map(id, parts.values()))
        for name, part in parts.items():
            facts.update(settings_of(name, part, seen))
    if "model's fingerprint" not in facts:  # The other methods that this code names, such as a `model.loss`.
        words = dict.fromkeys(word for name, fact in facts.items() if name.endswith(CODE) for word in fact.split())
        for kind, name in {type(layer): name for name, layer in reversed(layers.items())}.items():
            for word in (word for word in words if _is_users(getattr(kind, word, None))):
                facts.update(settings_of(f"{name}.{word}", getattr(kind, word), seen))
    facts.pop("model's class", None)
    return facts


def first_difference(saved: dict[str, Any], current: dict[str, Any], title: str = "{}") -> str | None:
    """Among the facts that both have. A count that is set for one sitting, such as a step to stop at, is none."""
    for name, fact in current.items():
        old = saved.get(name, fact)
        is_passing = name.startswith("loss") and re.fullmatch(r"None \d+|\d+ None", f"{old} {fact}")
        if old != fact and not is_passing:
            if name.endswith(CODE):
                words = Counter(old.split()), Counter(fact.split())
                old, fact = (" ".join(one - other) or "nothing more" for one, other in (words, words[::-1]))
            return f"the {title.format(name)}: {old} there, {fact} here"
    return None
