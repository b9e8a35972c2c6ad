"""Making the ops' names lead to the exporter, for the length of an export, so that the ops need not know of it.

Methods need nothing of the kind. Functions are replaced wherever a module has them as a global, by relays that pass
any other thread's calls straight on. A reference that is missed fails on a traced tensor, and cannot go unseen.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, reduce, wraps
from types import FunctionType, ModuleType
from typing import Any

from pydl.onnx._dispatch import RULES, SUBSTITUTES, call, is_compiled
from pydl.onnx._methods import length
from pydl.onnx._sizes import Number, extreme
from pydl.onnx._trace import local

_LARGEST_TABLE = 32  # A global dict of up to this size may be a table of activations.
_ABSENT = object()

_lock = threading.RLock()


def _relay(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def relay(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if local.trace is None else call(function, *args, **kwargs)

    return relay


def _of_sizes(pick: Callable[..., Any]) -> Callable[..., Any]:
    def picked(*args: Any, **kwargs: Any) -> Any:
        if local.trace is not None and "key" not in kwargs and args:
            items = list(args[0] if len(args) == 1 else args)
            if any(isinstance(item, Number) for item in items) and all(isinstance(x, Number | int | float) for x in items):
                return reduce(lambda a, b: extreme(pick, a, b), items)
            args = (items,)
        return pick(*args, **kwargs)

    return picked


_BUILT_INS = {"len": length, "min": _of_sizes(min), "max": _of_sizes(max)}


def _namespaces(*prefixes: str) -> list[dict[str, Any]]:
    # Not by attribute, which would wake a module that loads lazily.
    modules = [each for name, each in sys.modules.copy().items() if name.startswith(prefixes or "")]
    return [object.__getattribute__(each, "__dict__") for each in modules if issubclass(type(each), ModuleType)]


def _tables(namespace: dict[str, Any]) -> list[dict[Any, Any]]:
    small = [each for each in list(namespace.values()) if type(each) is dict and len(each) <= _LARGEST_TABLE]
    return [namespace, *small]


@cache
def relays() -> dict[int, Callable[..., Any]]:
    """By the id of each compiled op, and of each other function that has a rule."""
    functions = [key for key in (*RULES, *SUBSTITUTES) if callable(key)]
    for namespace in _namespaces("pydl._core.ops.", "pydl._ops.", "pydl.nn.functional.", "pydl.special"):
        for each in [each for table in _tables(namespace) for each in table.values()]:
            is_op = str(getattr(each, "__module__", "")).startswith("pydl._core.ops.") and not isinstance(each, type)
            if is_op and callable(each) and hasattr(each, "__name__") and is_compiled(each):
                functions.append(each)
    return {id(function): _relay(function) for function in functions}


def _homes(classes: Iterable[type]) -> list[dict[str, Any]]:
    """The globals of their methods, which need not be those of any module."""
    members = [member for each in classes for base in each.__mro__ for member in vars(base).values()]
    return [member.__globals__ for member in members if type(member) is FunctionType]


@contextmanager
def intercepting(classes: Iterable[type]) -> Iterator[None]:
    """`classes` are those of the model's layers."""
    with _lock:
        found, changes = relays(), []
        homes = _homes(classes) + _namespaces("pydl._ops.", "pydl.nn.", "pydl.models.")
        homes += [each for each in _namespaces() if not found.keys().isdisjoint(map(id, list(each.values())))]
        for namespace in {id(each): each for each in homes}.values():
            name = str(namespace.get("__name__"))
            if name.startswith("pydl.onnx.") and not name.startswith("pydl.onnx._substitutes"):
                continue
            for table in _tables(namespace):
                changes += [(table, key, old, found[id(old)]) for key, old in list(table.items()) if id(old) in found]
            if not name.startswith("pydl._core"):
                changes += [(namespace, key, _ABSENT, new) for key, new in _BUILT_INS.items() if key not in namespace]
        try:
            for table, key, _, new in changes:
                table[key] = new
            yield
        finally:
            for table, key, old, new in changes:
                if table.get(key) is new and old is _ABSENT:
                    del table[key]
                elif table.get(key) is new:
                    table[key] = old
