"""A copy of a model with traced tensors in place of its own, and what it keeps from one call to the next.

The export runs the copy, and leaves the model alone. A graph has no memory, and the model must not keep stand-ins.
"""

import hashlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from types import MethodType, ModuleType
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl.nn._module.members import Members
from pydl.nn._module.module import Module
from pydl.onnx._dispatch import dtype_of
from pydl.onnx._graph import Value, digest, sources_of
from pydl.onnx._sizes import Number
from pydl.onnx._tensors import FollowedTensor, Storage, TracedTensor, is_traced
from pydl.onnx._trace import current, refuse, tracing

ADVICE = "a graph keeps nothing between runs. Take the state as an argument, and return the new value."
_OPAQUE: tuple[type, ...] = (str, int, float, type, ModuleType, Module, Tensor)
_STAND_INS = TracedTensor, FollowedTensor, Number
_DEEPEST = 6  # Objects and containers within one another. An attribute may lead to a whole program.


class Mirror:
    """With `weights_are_inputs`, nothing is computed ahead from the tensors of the `state_dict`."""

    def __init__(self, model: Module, weights_are_inputs: bool) -> None:
        self._copies, self._weights_are_inputs = current().stand_ins, weights_are_inputs
        self._names = {id(each): name for name, each in (*model.named_buffers(), *model.named_parameters())}
        with tracing(None):
            self._saved = set(model.state_dict())
        self.weights: list[Value] = []
        self.modules: list[Module] = []
        self.shared: list[Any] = []  # The attributes that are not copied.
        self.model: Module = self._of(model)

    def _of(self, thing: Any) -> Any:
        if id(thing) in self._copies:
            return self._copies[id(thing)][1]
        if isinstance(thing, Tensor):
            return self._noted(thing, self._tensor(thing))
        if isinstance(thing, Module):
            return self._module(thing)
        if type(thing) in (dict, OrderedDict, defaultdict):
            result = self._noted(thing, copy(thing))
            result.update({key: self._of(item) for key, item in list(thing.items())})
            return result
        if type(thing) in (list, deque):
            result = self._noted(thing, copy(thing))
            result.clear()
            result.extend([self._of(item) for item in list(thing)])
            return result
        if type(thing) is tuple or (isinstance(thing, tuple) and hasattr(thing, "_make")):
            return tuple.__new__(type(thing), map(self._of, thing))
        if type(thing) is MethodType and isinstance(thing.__self__, Module):
            return MethodType(thing.__func__, self._of(thing.__self__))
        if type(thing) is set:
            return set(thing)
        self.shared.append(thing)
        return thing

    def _noted(self, original: Any, replacement: Any) -> Any:
        self._copies[id(original)] = original, replacement
        return replacement

    def _tensor(self, tensor: Tensor) -> TracedTensor:
        name = self._names.get(id(tensor), "")
        with tracing(None):
            example = tensor.detach()
        value = Value(dtype_of(example), tuple(example.shape), example.numpy(force=True), name)
        result = TracedTensor(example, value, Storage(f"the model's `{name}`" if name else "a tensor of the model's"))
        result._kind, result._is_example = type(tensor), not (self._weights_are_inputs and name in self._saved)
        if not result._is_example:
            value.is_replaceable = True
            self.weights.append(value)
        return result

    def _module(self, module: Module) -> Module:
        result: Module = self._noted(module, Module.__new__(type(module)))
        self.modules.append(result)
        for name, member in list(vars(module).items()):
            if isinstance(member, Members):
                vars(result)[name] = Members(result)
                vars(result)[name].update({key: self._of(item) for key, item in member.items()})
            else:
                vars(result)[name] = self._of(member)
        return result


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
