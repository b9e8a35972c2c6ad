"""What a model gets in place of tensors while it is exported.

A TracedTensor only claims to be a Tensor. Compiled code sees through that, so no op can compute with one unnoticed.
Each holds the `example` that an ordinary run would have had there, for its dtype and for the checks of the real ops.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pydl._core.tensor.tensor import Size, Tensor
from pydl.onnx._graph import Value, constant
from pydl.onnx._sizes import Symbol, is_free
from pydl.onnx._trace import current, refuse, tracing


class Storage:
    """What the views of one block of memory share."""

    def __init__(self, owner: str = "", is_lent: bool = False) -> None:
        self.owner = owner  # Who has the memory, if it outlives the call and so must not be written to.
        self.is_lent = is_lent  # Its owner may write to it unseen.
        self.writes = 0
        self.is_constant = True  # Nothing that depends on the inputs has been written to it.


class Origin(NamedTuple):
    """How to get and set a view's part of its `parent`, for as long as that has this `shape`."""

    parent: TracedTensor
    shape: Size
    part: Callable[[Value], Value]
    assigned: Callable[[Value, Value], Value]


class TracedTensor:
    """Without a `value` it is a constant. _methods.py gives it the rest of Tensor's members."""

    __array_ufunc__ = None
    requires_grad, grad, grad_fn = False, None, None

    def __init__(self, example: Tensor, value: Value | None = None, storage: Storage | None = None) -> None:
        self._example, self._storage = example, storage or Storage()
        self._kind: type = Tensor
        self._is_example, self._was_used = value is None, False
        self._value, self._writes = value, self._storage.writes
        self._shape = Size(example.shape if value is None else _with_hints(value.shape, example))
        self._made_from: Origin | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    @property
    def _is_constant(self) -> bool:
        return self._is_example and self._storage.is_constant

    @property
    def _origin(self) -> Origin | None:
        """Of a view that writes can be followed through. An op such as `transpose_` on the parent ends that."""
        origin = self._made_from
        return origin if origin is not None and origin.parent._shape is origin.shape else None

    def _is_known(self) -> bool:
        is_fresh = self._value is not None and self._writes == self._storage.writes
        return is_fresh or self._is_constant or (self._origin is not None and self._origin.parent._is_known())

    def _read(self) -> Value:
        self._was_used = True
        storage = self._storage
        if self._value is None or self._writes != storage.writes or storage.is_lent:
            if self._is_constant:
                with tracing(None):
                    array = self._example.numpy(force=True)
                self._value = constant(array if storage.owner and not storage.is_lent else array.copy())
            elif self._origin is not None:
                self._value = self._origin.part(self._origin.parent._read())
            else:
                refuse(
                    "a tensor is used after an in-place write to another view of its memory, and only views made by "
                    "indexing can be followed. Use the op that returns a new tensor, or clone() the view."
                )
            self._writes = storage.writes
        return self._value

    def _changes(self, value: Value) -> list[tuple[TracedTensor, Value]]:
        """The new value of this tensor and of each that it is a known part of."""
        if self._origin is None or not self._origin.parent._is_known():
            return [(self, value)]
        parent, _, _, assign = self._origin
        return [(self, value), *parent._changes(assign(parent._read(), value))]

    @property
    def shape(self) -> Size:
        return self._shape

    def size(self, dim: int | None = None) -> Any:
        self._example.size(dim)
        return self._shape if dim is None else self._shape[dim]

    def numel(self) -> Any:
        return math.prod(self._shape)

    nelement = numel

    def __len__(self) -> int:
        len(self._example)
        if is_free(self._shape[0]):
            refuse(f"`len(x)` can only give a fixed size, and `{self._shape[0]}` is free. Write `x.size(0)`.")
        return self._shape[0]

    def __hash__(self) -> int:
        return id(self)

    def _description(self) -> str:
        return f"traced tensor of shape {tuple(self._shape)} and {self._example.dtype}"


class FollowedTensor(Tensor):
    """A real tensor that has a stand-in, until the trace ends. A later write may make it depend on the inputs."""

    __slots__ = ()
    __hash__ = Tensor.__hash__


def _with_hints(shape: Any, example: Tensor) -> list[Any]:
    known = [size.hint if isinstance(size, Symbol) else size for size in shape]
    if len(known) != example.ndim or any(a not in (None, b) for a, b in zip(known, example.shape, strict=True)):
        refuse(f"the graph would give shape {tuple(known)} where pydl gives {tuple(example.shape)}. This is a bug.")
    pairs = zip(shape, example.shape, strict=True)
    return [Symbol(size.terms, hint) if isinstance(size, Symbol) else size for size, hint in pairs]


def is_traced(thing: Any) -> bool:
    return type(thing) is TracedTensor


def adopted(thing: Any) -> Any:
    """A real tensor's stand-in. One that the model found outside itself is a constant, with the values it has now."""
    if is_traced(thing) or not isinstance(thing, Tensor):
        return thing
    stand_ins = current().stand_ins
    if id(thing) not in stand_ins:
        stand_ins[id(thing)] = thing, TracedTensor(thing, storage=Storage("a tensor from outside the model", True))
    return stand_ins[id(thing)][1]


def handed_out(thing: Any) -> Any:
    """What is made from real tensors and plain numbers is real too, so that a cache may keep it."""
    if not is_traced(thing) or not thing._is_constant:
        return thing
    trace, real = current(), thing._example
    if id(real) not in trace.stand_ins:
        trace.stand_ins[id(real)], real.__class__ = (real, thing), FollowedTensor
        trace.followed.append(real)
    return real
