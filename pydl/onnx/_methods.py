"""A TracedTensor has Tensor's own methods and operators. These are the few that no rule can describe."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from pydl._core.tensor.tensor import Tensor
from pydl._nested import map_leaves
from pydl.onnx._dispatch import begin, example_of, is_constant, run, substitute, traced, value_of, write
from pydl.onnx._graph import Value
from pydl.onnx._rules.indexing import assigned, indexed, is_view
from pydl.onnx._sizes import Number
from pydl.onnx._tensors import FollowedTensor, Origin, TracedTensor, adopted
from pydl.onnx._trace import local, refuse

_FACTS = ("dtype", "device", "ndim", "dim", "ndimension", "is_floating_point", "element_size", "is_sparse", "is_leaf")
# fmt: off
_READERS = (
    "item", "tolist", "numpy", "data_ptr", "stride", "is_contiguous", "__array__", "__dlpack__", "__bool__", "__int__",
    "__float__", "__index__", "__reduce_ex__",
)
# fmt: on


@substitute("get_item")
def _get_item(self: TracedTensor, index: Any) -> TracedTensor:
    begin()
    example = run(Tensor.__getitem__, self, index)
    items = map_leaves(value_of, index)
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


@substitute("set_item")
def _set_item(self: TracedTensor, index: Any, source: Any) -> None:
    if isinstance(source, list | tuple) and not is_constant(source):
        refuse("a list of tensors cannot be assigned to an index. Use stack().")

    def new() -> Value:
        run(Tensor.__setitem__, run(Tensor.clone, self), index, source)  # For its errors.
        given = map_leaves(example_of, source) if isinstance(source, list | tuple) else value_of(source)
        return assigned(self._read(), map_leaves(value_of, index), given)

    update = partial(run, Tensor.__setitem__, self, index, source)
    write("index assignment", self, update, None if is_constant((self, index, source)) else new)


@substitute("detach")
def _detach(self: TracedTensor) -> TracedTensor:
    result = TracedTensor(run(Tensor.detach, self), None if self._is_constant else self._read(), self._storage)
    result._made_from = Origin(self, self.shape, lambda whole: whole, lambda whole, part: part)
    return result


def _reader(name: str) -> Callable[..., Any]:
    def read(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_constant((adopted(self), args)):
            what = {"__bool__": "a condition on a tensor", "__array__": "numpy"}.get(name, name.strip("_"))
            refuse(f"`{what}` takes a value that depends on the inputs out of the graph. Use tensor ops, like where().")
        result = run(getattr(Tensor, name), self, *args, **kwargs)
        if isinstance(result, np.ndarray):  # A write to it could not be followed.
            result = result.copy()
            result.flags.writeable = False
        return result

    return read


def _comparison(op: Callable[..., Any]) -> Callable[..., Any]:
    """Tensor's own would not take a stand-in for a tensor, and Python would then compare identities."""
    operands = Tensor, Number, int, float, np.ndarray, np.generic
    return lambda self, other: op(self, other) if isinstance(other, operands) else NotImplemented


def _while_tracing(member: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: (usual if local.trace is None else member)(*args, **kwargs)


def _attach_members() -> None:
    not_ops: dict[str, Any] = {name: _reader(name) for name in _READERS}
    not_ops |= {f"__{name}__": _comparison(getattr(Tensor, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    not_ops |= {"__copy__": lambda self: self.detach(), "__deepcopy__": lambda self, memo: self.clone()}
    not_ops["__repr__"] = lambda self: adopted(self)._description()
    not_ops["__format__"] = lambda self, spec: repr(self)
    members = {name: each for name, each in vars(Tensor).items() if name not in {"__new__", *vars(TracedTensor)}}
    members |= {name: property(attrgetter(f"_example.{name}")) for name in _FACTS}
    members |= dict.fromkeys(("requires_grad_", "detach_"), lambda self, *args, **kwargs: self)
    members["__iter__"] = lambda self: iter(self.unbind())
    members["data"] = property(Tensor.detach, lambda *given: refuse("assigning to a tensor's `data` has no ONNX form."))
    for name, member in (members | not_ops).items():
        setattr(TracedTensor, name, member)
    for name, member in not_ops.items():
        setattr(FollowedTensor, name, _while_tracing(member, getattr(Tensor, name)))
    FollowedTensor.data = members["data"]


_attach_members()
