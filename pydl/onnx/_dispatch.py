"""The observer that sees each op of a model that is being exported.

The op first runs for real on the examples. If only constants went in, that is the result. Otherwise its rule writes
the nodes, and an op without a rule is refused. Ops that are written in Python need none: they come down to others.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pydl._core.dispatch.observers import Kind, add_observer, remove_observer
from pydl._core.dispatch.op import Op
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves, map_leaves
from pydl._ops.limits import numpy_name
from pydl.onnx._graph import Value, cast
from pydl.onnx._sizes import Number, expanded
from pydl.onnx._tensors import FollowedTensor, Storage, TracedTensor, adopted, handed_out, is_traced
from pydl.onnx._trace import Diverged, Trace, current, local, refuse, tracing

_Function = TypeVar("_Function", bound=Callable[..., Any])
Operation = Callable[..., Any]


class Rule(NamedTuple):
    lower: Operation
    prepare: Callable[[dict[str, Any]], None] | None


# A key is an op, or a compiled one's name. Its function gets all the op's arguments but `inplace`, with their defaults.
RULES: dict[Any, Rule] = {}
SUBSTITUTES: dict[Any, Operation] = {}

_signature = cache(inspect.signature)


def rule(*keys: Any, prepare: Callable[[dict[str, Any]], None] | None = None) -> Callable[[_Function], _Function]:
    """Register `lower(out, *arguments)`, which gets the example's result, and Values for tensors, and returns Values.

    `prepare` may change or refuse the arguments, by name, before the op has run and changed anything.
    """

    def register(lower: _Function) -> _Function:
        RULES.update(dict.fromkeys(keys, Rule(lower, prepare)))
        return lower

    return register


def substitute(key: Any, *, checks: bool = False) -> Callable[[_Function], _Function]:
    """Register a function, written with other ops, that is traced instead. With `checks`, the op's errors are kept."""

    def register(function: _Function) -> _Function:
        def checked(*args: Any, **kwargs: Any) -> Any:
            run(key, *args, **kwargs)
            return function(*args, **kwargs)

        SUBSTITUTES[key] = checked if checks else function
        return function

    return register


def example_of(thing: Any) -> Any:
    if is_traced(thing):
        thing._was_used = True
        return thing._example
    return thing.hint if isinstance(thing, Number) else thing


def value_of(thing: Any) -> Any:
    """An array is copied, since the model may write to it later."""
    return thing._read() if is_traced(thing) else thing.copy() if isinstance(thing, np.ndarray) else thing


def is_constant(nest: Any) -> bool:
    parts: list[Any] = []
    map_leaves(parts.append, nest)  # Unlike `leaves`, it looks into slices.
    return all(each._is_constant if is_traced(each) else not isinstance(each, Number) for each in parts)


def run(function: Operation, /, *args: Any, **kwargs: Any) -> Any:
    """The real op, on the examples."""
    trace, (examples, named) = current(), map_leaves(example_of, (args, kwargs))
    try:
        with tracing(None):
            return function(*examples, **named)
    except Exception as error:
        if not is_constant((args, kwargs)):
            trace.failure = str(error)
        raise


def begin() -> None:
    if current().has_reversed:
        raise Diverged


def refuse_drawing(name: str) -> None:
    refuse(f"`{name}` draws random numbers, which a graph cannot repeat. Pass the noise as an input.")


class _Exporter:
    kinds = Kind.PUBLIC | Kind.LAYER | Kind.HELPER

    def __call__(self, op: Op, proceed: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if local.trace is None:
            return proceed(*args, **kwargs)
        result = _call(op, *map_leaves(adopted, (args, kwargs)))
        return result if any(map(is_traced, leaves((args, kwargs)))) else map_leaves(handed_out, result)


@contextmanager
def exporting(trace: Trace) -> Iterator[None]:
    """Follow this thread's ops."""
    add_observer(observer := _Exporter())
    try:
        with tracing(trace):
            yield
    finally:
        remove_observer(observer)
        for tensor in trace.followed:
            tensor.__class__ = Tensor


def _call(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_composite = isinstance(op.function, FunctionType)
    key = op if is_composite or op in RULES or op in SUBSTITUTES else op.__name__
    if key not in RULES and key not in SUBSTITUTES:
        if op.is_random:
            refuse_drawing(op.label(args))
        if is_composite:
            return op.function(*args, **kwargs)
        return _in_place(op, *args, **kwargs) if op.__name__.endswith("_") else _lowered(op, None, args, kwargs)
    bound, found = _signature(op).bind(*args, **kwargs), RULES.get(key)
    bound.apply_defaults()
    is_in_place = bound.arguments.pop("inplace", False)
    if found is not None and found.prepare is not None:
        found.prepare(bound.arguments)
    args, kwargs = bound.args, bound.kwargs
    result = SUBSTITUTES[key](*args, **kwargs) if found is None else _lowered(op, found.lower, args, kwargs)
    return args[0].copy_(result) if is_in_place and result is not args[0] else result


def _lowered(op: Op, lower: Operation | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_check, operands = op.__name__.startswith("checked_"), list(leaves((args, kwargs)))
    if not is_check:
        begin()
    tensors, is_folded = list(filter(is_traced, operands)), is_constant((args, kwargs))
    lack = f"`{args[0] if args and type(args[0]) is str else op.label(args)}` has no ONNX form."  # A helper is told it.
    if lower is None and not is_folded and not is_check:
        refuse(lack)
    out = run(op, *args, **kwargs)
    same = [each for each in tensors if each._example is out and not op.is_view]
    if same and (is_folded or lower is None):
        return same[0]

    def storage(result: Tensor) -> Storage | None:
        return tensors[0]._storage if op.is_view else _storage_of(result, operands)

    if is_folded:
        return map_leaves(lambda x: TracedTensor(x, None, storage(x)) if isinstance(x, Tensor) else x, out)
    if lower is None:
        refuse(lack)
    values = list(leaves(lower(out, *map_leaves(value_of, args), **map_leaves(value_of, kwargs))))
    if same and values[0] is same[0]._read():  # Otherwise the op had nothing to do at the example's sizes only.
        return same[0]
    return map_leaves(lambda each: traced(each, values.pop(0), storage(each)), out)


def _storage_of(result: Tensor, operands: list[Any]) -> Storage | None:
    """That of the operand whose memory `result` lies in, as it may after einsum or as_tensor."""
    with tracing(None):
        for each in operands if result.numel() else ():
            if is_traced(each) and result.data_ptr() == each._example.data_ptr():
                shared: Storage = each._storage
                return shared
            if isinstance(each, np.ndarray) and np.may_share_memory(result.numpy(force=True), each):
                return Storage("the memory of a NumPy array", is_lent=True)
    return None


def dtype_of(example: Tensor) -> Any:
    return np.dtype(numpy_name(example.dtype))


def traced(example: Any, value: Value, storage: Any = None) -> TracedTensor:
    return TracedTensor(example, cast(value, dtype_of(example)), storage)


def write(name: str, target: TracedTensor, update: Callable[[], Any], new: Callable[[], Value] | None) -> None:
    """Follow an in-place op. `update` does it to the example. `new` gives the result, unless only constants went in."""
    begin()
    storage = target._storage
    if storage.owner:
        refuse(f"`{name}` writes to {storage.owner}, which a graph cannot do. Write to a clone(), and return that.")
    changes = [] if new is None else target._changes(new())
    update()
    storage.writes += 1
    for tensor, value in changes:
        storage.is_constant, tensor._value, tensor._writes = False, value, storage.writes


def _in_place(op: Op, target: TracedTensor, /, *args: Any, **kwargs: Any) -> TracedTensor:
    name, update = op.__name__, partial(run, op, target, *args, **kwargs)
    if op.is_view and not target._storage.owner:
        view = getattr(target, name[:-1])(*args, **kwargs)
        vars(target).update(vars(view), _example=update() if type(target._example) is FollowedTensor else view._example)
        return target

    def new() -> Value:
        old = target._read()
        if name in ("copy_", "fill_", "zero_"):
            return expanded(cast(value_of([*args, *kwargs.values(), 0][0]), old.dtype), old.shape)
        if not hasattr(Tensor, name[:-1]):
            refuse(f"`{name}` has no ONNX form.")
        return cast(getattr(target, name[:-1])(*args, **kwargs)._read(), old.dtype)

    write(name, target, update, None if is_constant((target, args, kwargs)) else new)
    return target
