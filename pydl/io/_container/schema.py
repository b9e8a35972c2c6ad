"""Checking what a file holds against type annotations, before anything relies on it."""

import dataclasses
import functools
import reprlib
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

# What follows the type in an annotation is a test that the value must pass.
Count = Annotated[int, lambda value: 0 <= value < 2**63]
STAND_INS: dict[type, Any] = {float: int | float, bool: int}


def require_type(value: Any, hint: Any, place: str) -> None:
    """Raise ValueError unless `value` fits `hint`.

    A dataclass, like a TypedDict, stands for a dict of its fields. A list will do for a tuple of fixed length.
    """
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if hasattr(kind, "__value__"):  # An alias made by a `type` statement, as NDArray is in the newest NumPy.
        return require_type(value, kind.__value__, place)
    if hint is Any:
        return
    if kind is Annotated:
        require_type(value, arguments[0], place)
        try:
            is_sound = arguments[1](value)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            is_sound = False
        _require(is_sound, value, place)
    elif kind in (Union, UnionType):
        _require_any(value, arguments, place)
    elif is_typeddict(hint) or dataclasses.is_dataclass(hint):
        _require_fields(value, hint, place)
    elif kind in (list, tuple) and arguments:
        is_fixed = kind is tuple and arguments[-1] is not ...
        _require(isinstance(value, list | tuple if is_fixed else kind), value, place)
        _require(not is_fixed or len(value) == len(arguments), value, place)
        for position, item in enumerate(value):
            require_type(item, arguments[position if is_fixed else 0], f"{place}.{position}")
    elif kind is dict and arguments:
        _require(isinstance(value, dict), value, place)
        for key, item in value.items():
            require_type(key, arguments[0], f"{place}.{key}")
            require_type(item, arguments[1], f"{place}.{key}")
    else:
        _require(type(value) is int if kind is int else isinstance(value, STAND_INS.get(kind, kind)), value, place)


def _require(condition: bool, value: object, place: str) -> None:
    if not condition:
        raise ValueError(f"`{place}` cannot be {reprlib.repr(value)}")


def _require_any(value: object, hints: tuple[Any, ...], place: str) -> None:
    failures = []
    for hint in hints:
        try:
            return require_type(value, hint, place)
        except ValueError as failure:
            failures.append(failure)
    raise failures[0]


@functools.cache
def _fields(record: Any) -> tuple[dict[str, Any], set[str]]:
    """The type of each, and which are required."""
    hints = get_type_hints(record, include_extras=True)
    if is_typeddict(record):
        return hints, set(record.__required_keys__)
    fields = dataclasses.fields(record)
    required = {each.name for each in fields if each.default is dataclasses.MISSING}
    return {each.name: hints[each.name] for each in fields}, required


def _require_fields(value: Any, record: Any, place: str) -> None:
    _require(isinstance(value, dict), value, place)
    hints, required = _fields(record)
    if missing := sorted(required - value.keys()):
        raise ValueError(f"`{place}` has no `{missing[0]}`")
    for name, item in value.items():
        if name not in hints:
            raise ValueError(f"`{place}` has the unknown key {name!r}")
        require_type(item, hints[name], f"{place}.{name}")
