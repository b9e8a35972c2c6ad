"""The methods and operators of a TracedTensor: each of Tensor's is traced, answered from the example, or refused."""

import inspect
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import FunctionType
from typing import Any

import numpy as np

from pydl._core.ops.comparison import where
from pydl._core.tensor.device import device as Device
from pydl._core.tensor.dtypes import dtype as DType
from pydl._core.tensor.tensor import Tensor
from pydl.onnx._dispatch import begin, call, example_of, is_constant, run, traced, value_of, write
from pydl.onnx._graph import Value, cast
from pydl.onnx._nested import mapped
from pydl.onnx._rules.indexing import assigned, indexed, is_view
from pydl.onnx._sizes import Number, expanded
from pydl.onnx._tensors import Origin, TracedTensor, adopted, is_traced
from pydl.onnx._trace import refuse

# fmt: off
_FACTS = (
    "dtype", "device", "ndim", "dim", "ndimension", "is_floating_point", "element_size", "is_sparse", "is_cpu",
    "is_cuda", "is_leaf",
)
_READERS = (
    "item", "tolist", "numpy", "data_ptr", "stride", "is_contiguous", "__array__", "__dlpack__", "__bool__", "__int__",
    "__float__", "__index__", "__contains__", "__reduce_ex__",
)
_OPERATORS = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow", "mod": "remainder", "matmul": "matmul",
    "floordiv": "floor_divide", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}
_SYNONYMS = {
    "__neg__": "neg", "__abs__": "abs", "__invert__": "bitwise_not", "__deepcopy__": "clone", "__copy__": "detach",
}
# fmt: on
_SYMMETRIC = ("add", "mul", "and", "or", "xor")
_RESHAPING = ("squeeze_", "unsqueeze_", "t_", "transpose_")


def _reader(name: str) -> Callable[..., Any]:
    def read(self: TracedTensor, *args: Any, **kwargs: Any) -> Any:
        if not is_constant((self, args)):
            what = {"__bool__": "a condition on a tensor", "__array__": "numpy"}.get(name, name.strip("_"))
            refuse(f"`{what}` takes a value that depends on the inputs out of the graph. Use tensor ops, like where().")
        result = run(getattr(Tensor, name), self, *args, **kwargs)
        if isinstance(result, np.ndarray):  # A write to it could not be followed.
            result = result.copy()
            result.flags.writeable = False
        return result

    return read


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(self: TracedTensor, other: Any) -> Any:
        if not isinstance(other, Tensor | Number | int | float | np.ndarray | np.generic):
            return NotImplemented
        return call(getattr(Tensor, name), *((other, self) if is_reflected else (self, other)))

    return apply


def _in_place(name: str, self: TracedTensor, /, *args: Any, **kwargs: Any) -> TracedTensor:
    args, kwargs = mapped(adopted, (args, kwargs))
    if name in _RESHAPING and not self._storage.owner:
        vars(self).update(vars(getattr(self, name[:-1])(*args, **kwargs)))
        return self

    def new() -> Value:
        old = self._read()
        if name in ("copy_", "fill_", "zero_"):
            source = cast(value_of([*args, *kwargs.values(), 0][0]), old.dtype)
            return expanded(source, old.shape)
        if not hasattr(Tensor, name[:-1]):
            refuse(f"`{name}` has no ONNX form.")
        return cast(getattr(self, name[:-1])(*args, **kwargs)._read(), old.dtype)

    update = partial(run, getattr(Tensor, name), self, *args, **kwargs)
    write(name, self, update, None if is_constant((self, args, kwargs)) else new)
    return self


def _member(self: TracedTensor, name: str) -> Any:
    if name.startswith("_") or not hasattr(Tensor, name):
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")
    member = getattr(Tensor, name)
    if not callable(member):
        refuse(f"a tensor's `{name}` has no ONNX form.")
    if name.endswith("_") and not isinstance(inspect.unwrap(member), FunctionType):
        return partial(_in_place, name, self)
    return partial(call, member, self)


def _get_item(self: TracedTensor, index: Any) -> TracedTensor:
    begin("indexing")
    index = mapped(adopted, index)
    example = run(Tensor.__getitem__, self, index)
    items = mapped(value_of, index)
    storage = self._storage if is_view(items) else None
    if is_constant((self, index)):
        result = TracedTensor(example, None, storage)
    else:
        result = traced(example, indexed(self._read(), items), storage)
    if storage is not None:
        result._made_from = Origin(
            self, self.shape, lambda whole: indexed(whole, items), lambda whole, part: assigned(whole, items, part)
        )
    return result


def _set_item(self: TracedTensor, index: Any, source: Any) -> None:
    index, source = mapped(adopted, (index, source))
    if isinstance(source, list | tuple) and not is_constant(source):
        refuse("a list of tensors cannot be assigned to an index. Use stack().")

    def new() -> Value:
        run(Tensor.__setitem__, example_of(self).clone(), index, source)  # For its errors.
        given = mapped(example_of, source) if isinstance(source, list | tuple) else value_of(source)
        return assigned(self._read(), mapped(value_of, index), given)

    update = partial(run, Tensor.__setitem__, self, index, source)
    write("index assignment", self, update, None if is_constant((self, index, source)) else new)


def _detach(self: TracedTensor) -> TracedTensor:
    result = TracedTensor(example_of(self).detach(), None if self._is_constant else self._read(), self._storage)
    result._made_from = Origin(self, self.shape, lambda whole: whole, lambda whole, part: part)
    return result


def _to(self: Any, *targets: Any, dtype: Any = None, copy: bool = False, **placement: Any) -> Any:
    """A graph has no devices."""
    flags = [target for target in targets if isinstance(target, bool)]
    for target in targets:
        if not isinstance(target, str | int | Device | None):
            dtype = target if isinstance(target, DType | type) else target.dtype
    return call(Tensor.to, self, dtype=dtype, copy=copy or any(flags[1:]))


def _unchanged(self: TracedTensor, *args: Any, **kwargs: Any) -> TracedTensor:
    return self


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {name: _reader(name) for name in _READERS}
    members |= {name: property(attrgetter(f"_example.{name}")) for name in _FACTS}
    for short, name in _OPERATORS.items():
        members[f"__{short}__"], members[f"__r{short}__"] = _operator(name), _operator(name, short not in _SYMMETRIC)
        if short != "matmul":
            members[f"__i{short}__"] = lambda self, other, name=name: _in_place(f"{name}_", self, other)
    members |= {f"__{name}__": _operator(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    members |= {short: lambda self, *memo, name=name: getattr(self, name)() for short, name in _SYNONYMS.items()}
    members |= dict.fromkeys(("__pos__", "cpu", "cuda", "pin_memory", "requires_grad_", "detach_"), _unchanged)
    return members | {
        "__getattr__": _member,
        "__getitem__": _get_item,
        "__setitem__": _set_item,
        "__iter__": lambda self: iter(self.unbind()),
        "__reversed__": lambda self: self.flip(0),
        "where": lambda self, condition, other: call(where, condition, self, other),
        "detach": _detach,
        "data": property(_detach),
        "to": _to,
        "type_as": _to,
        "T": property(lambda self: self.permute(list(reversed(range(self.ndim))))),
        "mT": property(lambda self: self.transpose(-2, -1)),
    }


for _name, _each in _members().items():
    setattr(TracedTensor, _name, _each)


def length(sized: Any, /) -> Any:
    """`len`, which cannot itself return a free size."""
    return sized.shape[0] if is_traced(sized) and sized.ndim else len(sized)
