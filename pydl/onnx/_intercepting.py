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

from pydl import linalg, special  # noqa: F401  # They are loaded on first use, but their ops must be found.
from pydl.onnx._dispatch import RULES, SUBSTITUTES, call, is_compiled
from pydl.onnx._methods import length
from pydl.onnx._sizes import Number, extreme
from pydl.onnx._trace import local

_LARGEST_TABLE = 32  # A global dict of up to this size may be a table of activations.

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
            if any(isinstance(item, Number) for item in items) and all(
                isinstance(x, Number | int | float) for x in items
            ):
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


def _holding(namespaces: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that have imported an op, or one of the packages that a model is written with."""
    ids = {*relays(), *(id(sys.modules[name]) for name in ("pydl", "pydl.nn", "pydl.nn.functional"))}
    return [each for each in namespaces if not ids.isdisjoint(map(id, list(each.values())))]


def _replace(replacements: dict[int, Any], namespaces: Iterable[dict[str, Any]]) -> None:
    for table in [table for namespace in namespaces for table in _tables(namespace)]:
        table.update({key: replacements[id(old)] for key, old in list(table.items()) if id(old) in replacements})


def _caches(classes: set[type], homes: list[dict[str, Any]]) -> list[Any]:
    """The user's functions under `functools.cache`."""
    tables = [*homes, *(vars(base) for each in classes for base in each.__mro__)]
    members = [each.__func__ if type(each) is staticmethod else each for table in tables for each in [*table.values()]]
    return [each for each in members if type(each) is type(relays) and not f"{each.__module__}".startswith("pydl.")]


@contextmanager
def intercepting(classes: set[type]) -> Iterator[None]:
    """`classes` are those of the model's layers."""
    with _lock:
        loaded = {id(each): each for each in _namespaces()}
        found = _homes(classes) + _namespaces("pydl._ops.", "pydl.nn") + _holding(loaded.values())
        exempt = set(map(id, _namespaces("pydl.onnx."))) - set(map(id, _namespaces("pydl.onnx._substitutes.")))
        homes = [each for key, each in {id(each): each for each in found}.items() if key not in exempt]
        lacking = [(home, name) for home in homes for name in _BUILT_INS if name not in home]
        caches = {each: each.cache_info().misses for each in _caches(classes, homes)}
        try:
            _replace(relays(), homes)
            for home, name in lacking:
                home[name] = _BUILT_INS[name]
            yield
        finally:
            # A module that was imported meanwhile has taken relays for the ops.
            originals = {id(relay): relay.__wrapped__ for relay in relays().values()}  # type: ignore[attr-defined]
            _replace(originals, homes + [each for each in _namespaces() if id(each) not in loaded])
            for home, name in lacking:
                if home.get(name) is _BUILT_INS[name]:
                    del home[name]
            for each, misses in caches.items():
                if each.cache_info().misses != misses:  # It may hold stand-ins now.
                    each.cache_clear()
