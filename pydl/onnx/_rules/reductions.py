"""Reductions, scans, softmax and sorting."""

import math
from functools import partial
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl.onnx._dispatch import dtype_of, rule
from pydl.onnx._graph import BOOL, INT64, Value, cast, choose, emit, emit_several, reduce, roomy
from pydl.onnx._rules.shapes import axis_of, given_sizes, replaced
from pydl.onnx._sizes import as_size, lowest, shaped
from pydl.onnx._trace import refuse

_KINDS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "logsumexp": "LogSumExp"}
_KINDS |= {"amax": "Max", "amin": "Min"}


def _reduced_shape(x: Value, axes: list[int], keepdim: bool) -> list[Any]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]


def _reduction(kind: str, out: Any, input: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    x = cast(cast(input, dtype_of(out)), roomy(dtype_of(out)))
    axes = [axis_of(each, input.ndim) for each in given_sizes(dim)] or list(range(input.ndim))
    if not input.ndim:
        result = x
    elif dtype_of(out) == BOOL and kind in ("Max", "Min"):  # Counting also gives the right answer for no elements.
        result = reduce("Sum", x, axes, keepdim) > 0 if kind == "Max" else reduce("Sum", 1 - x, axes, keepdim).equals(0)
    elif kind == "Mean" and lowest(count := math.prod(input.shape[axis] for axis in axes), 1) < 1:
        result = reduce("Sum", x, axes, keepdim) / count  # ReduceMean may give 0 for no elements, and not NaN.
    else:
        result = reduce(kind, x, axes, keepdim)
    return shaped(cast(result, dtype_of(out)), _reduced_shape(input, axes, keepdim))


for _name, _kind in _KINDS.items():
    rule(_name)(partial(_reduction, _kind))


@rule("squares_over")
def _squares_over(out: Tensor, op: str, x: Value, axes: Any, keepdim: bool, divisor: Any, is_root: bool) -> Value:
    """In units of the largest element, where no square overflows."""
    peak = reduce("Max", emit("Abs", x), axes, True)
    unit = choose((peak > 0) & (peak < math.inf), peak, 1)
    total = reduce("Sum", (x / unit) * (x / unit), axes, True) / divisor
    shape = _reduced_shape(x, list(axes), keepdim)
    return shaped((emit("Sqrt", total) * unit if is_root else total * unit * unit).reshape(shape), shape)


def _truth(kind: str, out: Any, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    is_kept_whole = dim is not None and not given_sizes(dim)
    return shaped(cast(input, BOOL), input.shape) if is_kept_whole else _reduction(kind, out, input, dim, keepdim)


rule("any")(partial(_truth, "Max"))
rule("all")(partial(_truth, "Min"))


def _position(op: str, out: Tensor, input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    x = cast(input, roomy(input.dtype))
    if dim is None or not input.ndim:
        return shaped(emit(op, x.reshape([-1]), dtype=INT64).reshape(out.shape), out.shape)
    axis = axis_of(dim, input.ndim)
    return shaped(emit(op, x, dtype=INT64, axis=axis, keepdims=int(keepdim)), _reduced_shape(input, [axis], keepdim))


rule("argmax")(partial(_position, "ArgMax"))
rule("argmin")(partial(_position, "ArgMin"))


@rule("cumsum")
def _cumsum(out: Tensor, input: Value, dim: int, *, dtype: Any = None) -> Value:
    x = cast(cast(input, dtype_of(out)), roomy(dtype_of(out)))
    sums = emit("CumSum", x, cast(axis_of(dim, input.ndim), INT64)) if input.ndim else x
    return shaped(cast(sums, dtype_of(out)), input.shape)


def _softmax(op: str, out: Tensor, input: Value, dim: int, dtype: Any = None) -> Value:
    x = cast(input, dtype_of(out))
    result = emit(op, x, axis=axis_of(dim, input.ndim)) if input.ndim else emit(op, x.reshape([1])).reshape([])
    return shaped(result, input.shape)


rule("softmax")(partial(_softmax, "Softmax"))
rule("log_softmax")(partial(_softmax, "LogSoftmax"))


def leading(x: Value, k: Any, axis: int, largest: bool = True) -> list[Value]:
    """The values and the positions. Of equal elements, the first comes first."""
    return emit_several("TopK", [x, [k]], [x.dtype, INT64], axis=axis, largest=int(largest))


@rule("leading_positions")
def _leading_positions(out: Tensor, op: str, input: Value, k: Any, dim: int, largest: bool) -> Value:
    if not input.ndim:
        refuse(f"`{op}` of a 0-d tensor has no ONNX form.")
    axis, count = axis_of(dim, input.ndim), as_size(k)
    return shaped(leading(cast(input, roomy(input.dtype)), count, axis, largest)[1], replaced(input.shape, axis, count))


@rule("unique")
def _unique(out: Any, input: Value, is_sorted: bool, return_inverse: bool, return_counts: bool, dim: Any) -> Any:
    if dim is not None or input.dtype.kind == "f":  # ONNX does not say whether NaNs are distinct.
        refuse("`unique` is exported only for integers, and without `dim`.")
    values, _, slots, counts = emit_several("Unique", [cast(input, INT64).reshape([-1])], [INT64] * 4)
    inverse, shape = shaped(slots.reshape(input.shape), input.shape), shaped(values, [None]).shape
    return values, [inverse] * bool(return_inverse), [shaped(counts, shape)] * bool(return_counts)


@rule("argsort")
def _argsort(out: Tensor, input: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return _leading_positions(out, "argsort", input, (input.shape or (1,))[dim], dim, descending)
