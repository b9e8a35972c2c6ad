"""What a model keeps from one call to the next. A graph has no such memory, and the model must not keep stand-ins."""

import hashlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl.nn._module.members import Members
from pydl.nn._module.module import Module
from pydl.onnx._graph import Value, digest, sources_of
from pydl.onnx._sizes import Number
from pydl.onnx._tensors import FollowedTensor, TracedTensor, is_traced
from pydl.onnx._trace import refuse

ADVICE = "a graph keeps nothing between runs. Take the state as an argument, and return the new value."
_OPAQUE: tuple[type, ...] = (str, int, float, type, ModuleType, Module, Tensor)
_STAND_INS = TracedTensor, FollowedTensor, Number
_DEEPEST = 6  # Objects and containers within one another. An attribute may lead to a whole program.


@contextmanager
def refusing_replaced_tensors(modules: list[Module]) -> Iterator[None]:
    """A tensor that `forward` uses and also replaces would make the next call differ."""
    held = [
        (module, name, tensor)
        for module in modules
        for name, member in vars(module).items()
        if not isinstance(member, Members)
        for tensor in filter(is_traced, leaves(member))
    ]
    for _, _, tensor in held:
        tensor._was_used = False
    yield
    for module, name, tensor in held:
        if tensor._was_used and not any(each is tensor for each in leaves(vars(module).get(name))):
            refuse(f"{type(module).__name__} carries `{name}` from one call to the next, but {ADVICE}")


def fingerprint(inputs: list[Value], outputs: list[Value]) -> list[bytes]:
    """Equal for two calls if they compute the same from their own inputs, in whatever order."""
    marks = {value: b"input %d" % at for at, value in enumerate(inputs)}
    for value in sources_of(outputs):
        if value.node is not None:
            op, operands, results, attributes = value.node
            parts: Any = op, attributes, results.index(value), [each and marks[each] for each in operands]
        else:
            parts = value.serial if value.name or value.array is None else digest(value.array)
        marks.setdefault(value, hashlib.sha256(repr(parts).encode()).digest())
    return [marks[each] for each in outputs]


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _containers(things: list[Any], within_objects: bool) -> Iterator[Any]:
    """An object's attributes count as a dict."""
    seen = {}
    for _ in range(_DEEPEST):
        inner: list[Any] = []
        for thing in things:
            kind = type(thing)
            if id(thing) in seen or issubclass(kind, _OPAQUE):
                continue
            seen[id(thing)] = thing
            if issubclass(kind, dict | list | deque | tuple):
                yield thing
                inner += _items(thing)
            elif within_objects and kind.__dictoffset__:
                inner.append(vars(thing))
        things = inner


def _holds_stand_ins(container: Any) -> bool:
    inner = _containers([container], within_objects=False)
    return any(issubclass(type(item), _STAND_INS) for each in inner for item in _items(each))


@contextmanager
def restoring(shared: list[Any]) -> Iterator[None]:
    """Undo the storing of stand-ins within objects that the model shares with its copy."""
    saved = [
        (each, list(each.items() if isinstance(each, dict) else each))
        for each in _containers(shared, within_objects=True)
        if not isinstance(each, tuple)
    ]
    try:
        yield
    finally:
        for container, old in reversed(saved):
            if _holds_stand_ins(container):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(old)
