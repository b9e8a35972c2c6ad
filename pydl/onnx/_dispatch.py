"""What happens when a model that is being exported calls an op.

The op first runs for real on the examples. If only constants went in, that is the result. Otherwise its rule writes
the nodes, and an op without a rule is refused. Ops that are written in Python need none: they come down to others.
"""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pydl._core.tensor.tensor import Tensor
from pydl.onnx._graph import Value, cast
from pydl.onnx._nested import leaves, mapped
from pydl.onnx._sizes import Number
from pydl.onnx._tensors import Storage, TracedTensor, adopted, is_traced
from pydl.onnx._trace import Diverged, current, refuse, tracing

_Function = TypeVar("_Function", bound=Callable[..., Any])
Operation = Callable[..., Any]


class Rule(NamedTuple):
    lower: Operation
    prepare: Callable[[dict[str, Any]], None] | None


# A key is a function, or a compiled one's name.
RULES: dict[Any, Rule] = {}
SUBSTITUTES: dict[Any, Operation] = {}

# fmt: off
_VIEWS = {
    "reshape", "view", "view_as", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand",
    "expand_as", "diagonal", "unfold", "contiguous", "detach", "unbind", "split", "chunk",
}
_RANDOM = {
    "rand", "randn", "randint", "randperm", "multinomial", "sample", "sample_columns", "normal_", "uniform_",
    "manual_seed",
}
# fmt: on
_USUAL_NAMES = {"axis": "dim", "keepdims": "keepdim", "split_size": "split_size_or_sections"}


def rule(*keys: Any, prepare: Callable[[dict[str, Any]], None] | None = None) -> Callable[[_Function], _Function]:
    """Register `lower(out, *arguments)`, which gets the example's result, and Values for tensors, and returns Values.

    `prepare` may change or refuse the arguments, by name, before the op has run and changed anything.
    """

    def register(lower: _Function) -> _Function:
        RULES.update(dict.fromkeys(keys, Rule(lower, prepare)))
        return lower

    return register


def substitute(*keys: Any) -> Callable[[_Function], _Function]:
    """Register a function, written with other ops, that is traced instead."""

    def register(function: _Function) -> _Function:
        SUBSTITUTES.update(dict.fromkeys(keys, function))
        return function

    return register


def is_compiled(function: Any) -> bool:
    return not isinstance(inspect.unwrap(function), FunctionType)


def _registered(table: dict[Any, Any], function: Operation) -> Any:
    return table.get(function) or (table.get(function.__name__) if is_compiled(function) else None)


def example_of(thing: Any) -> Any:
    if is_traced(thing):
        thing._was_used = True
        return thing._example
    return thing.hint if isinstance(thing, Number) else thing


def value_of(thing: Any) -> Any:
    """An array is copied, since the model may write to it later."""
    return thing._read() if is_traced(thing) else thing.copy() if isinstance(thing, np.ndarray) else thing


def is_constant(nest: Any) -> bool:
    return all(each._is_constant if is_traced(each) else not isinstance(each, Number) for each in leaves(nest))


def run(function: Operation, *args: Any, **kwargs: Any) -> Any:
    """The real op, on the examples."""
    trace, (examples, named) = current(), mapped(example_of, (args, kwargs))
    try:
        with tracing(None):
            return function(*examples, **named)
    except Exception as error:
        if not is_constant((args, kwargs)):
            trace.failure = str(error)
        raise


def begin(name: str) -> None:
    if current().has_reversed:
        raise Diverged
    if name in _RANDOM:
        refuse(f"`{name}` draws random numbers, which a graph cannot repeat. Pass the noise as an input.")


def call(function: Operation, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped(adopted, (args, kwargs))
    if replacement := _registered(SUBSTITUTES, function):
        return replacement(*args, **kwargs)
    found = _registered(RULES, function)
    if found is None and not is_compiled(function):
        return function(*args, **kwargs)
    return lowered(function, found, args, kwargs)


def lowered(function: Operation, found: Rule | None, args: Any, kwargs: dict[str, Any]) -> Any:
    name, is_check = function.__name__, function.__name__.startswith("checked_")
    if not is_check:
        begin(name)
    kwargs = {_USUAL_NAMES.get(key, key): each for key, each in kwargs.items() if key != "device"}
    if found is not None and found.prepare is not None:
        bound = inspect.signature(found.lower).bind(None, *args, **kwargs)
        bound.apply_defaults()
        found.prepare(bound.arguments)
        args, kwargs = bound.args[1:], bound.kwargs
    tensors, is_folded = [each for each in leaves((args, kwargs)) if is_traced(each)], is_constant((args, kwargs))
    lack = f"`{args[0] if args and type(args[0]) is str else name}` has no ONNX form."  # A shared op is told its name.
    if found is None and not is_folded and not is_check:
        refuse(lack)
    out = run(function, *args, **kwargs)
    same = [each for each in tensors if each._example is out and name not in _VIEWS]
    if same and (is_folded or found is None):
        return same[0]

    def storage(result: Tensor) -> Storage | None:
        return tensors[0]._storage if name in _VIEWS else _storage_of(result, leaves((args, kwargs)))

    if is_folded:
        return mapped(lambda each: TracedTensor(each, None, storage(each)) if isinstance(each, Tensor) else each, out)
    if found is None:
        refuse(lack)
    values = leaves(found.lower(out, *mapped(value_of, args), **mapped(value_of, kwargs)))
    if same and values[0] is same[0]._read():  # Otherwise the op had nothing to do at the example's sizes only.
        return same[0]
    return mapped(lambda each: traced(each, values.pop(0), storage(each)), out)


def _storage_of(result: Tensor, arguments: list[Any]) -> Storage | None:
    """That of the argument whose memory `result` lies in."""
    for each in arguments:
        if is_traced(each) and np.may_share_memory(result.numpy(), each._example.numpy()):
            shared: Storage = each._storage
            return shared
        if isinstance(each, np.ndarray) and np.may_share_memory(result.numpy(), each):
            return Storage("the memory of a NumPy array", is_lent=True)
    return None


def dtype_of(example: Tensor) -> Any:
    return example.numpy().dtype


def traced(example: Any, value: Value, storage: Any = None) -> TracedTensor:
    return TracedTensor(example, cast(value, dtype_of(example)), storage)


def write(name: str, target: TracedTensor, update: Callable[[], Any], new: Callable[[], Value] | None) -> None:
    """Follow an in-place op. `update` does it to the example. `new` gives the result, unless only constants went in."""
    begin(name)
    storage = target._storage
    if storage.owner:
        refuse(f"`{name}` writes to {storage.owner}, which a graph cannot do. Write to a clone(), and return that.")
    changes = [] if new is None else target._changes(new())
    update()
    storage.writes += 1
    for tensor, value in changes:
        storage.is_constant, tensor._value, tensor._writes = False, value, storage.writes
