"""New tensors whose sizes or values depend on the inputs."""

from functools import partial
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl._ops.creation import eye
from pydl.nn import functional as F
from pydl.onnx._dispatch import dtype_of, rule
from pydl.onnx._graph import FLOAT64, INT64, Value, cast, count_to, emit
from pydl.onnx._rules.shapes import given_sizes
from pydl.onnx._sizes import Number, as_size, lowest, shaped
from pydl.onnx._trace import refuse


@rule("full")
def _full(out: Tensor, size: Any, fill_value: Any, **options: Any) -> Value:
    sizes = given_sizes(size)
    return shaped(emit("Expand", cast(fill_value, dtype_of(out)), sizes), sizes)


@rule("full_like")
def _full_like(out: Tensor, input: Value, fill_value: Any, **options: Any) -> Value:
    return _full(out, input.shape, fill_value)


def _by_shape(number: int, skipped: int, out: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Value:
    return _full(out, (sizes[skipped:], size), number)


for _name, _number in {"empty": 0, "zeros": 0, "ones": 1}.items():
    rule(_name)(partial(_by_shape, _number, 0))
    rule(f"new_{_name}")(partial(_by_shape, _number, 1))
    rule(f"{_name}_like")(partial(_full_like, fill_value=_number))


@rule("arange")
def _arange(out: Tensor, start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Value:
    bounds = [0, start, step] if end is None else [start, end, step]
    if all(each.dtype.kind in "iu" if isinstance(each, Value) else isinstance(each, int) for each in bounds):
        start, end, step = map(as_size, bounds)
        is_known = type(step) is int and step == 1 and lowest(end - start) >= 0
        result = emit("Range", *[cast(each, INT64) for each in (start, end, step)])
        return shaped(cast(result, dtype_of(out)), [end - start if is_known else None])
    start, end, step = (cast(each, FLOAT64).reshape([]) for each in bounds)
    places = cast(count_to(emit("Ceil", (end - start) / step)), FLOAT64)  # Range would add up rounding errors.
    return shaped(cast(places * step + start, dtype_of(out)), [None])


@rule(eye)
def _eye(out: Tensor, n: Any, m: Any = None, **options: Any) -> Value:
    rows, columns = given_sizes(n, n if m is None else m)
    return shaped(cast(count_to(rows).unsqueeze(1).equals(count_to(columns)), dtype_of(out)), [rows, columns])


@rule("tensor", "as_tensor")
def _tensor(out: Tensor, data: Any, *targets: Any, **options: Any) -> Value:
    if isinstance(data, Value):
        return shaped(cast(data, dtype_of(out)), data.shape)
    if not all(isinstance(each, Number) or getattr(each, "shape", ()) == () for each in leaves(data)):
        refuse("`tensor` can join only numbers and 0-d tensors. Use stack().")
    joined = emit("Concat", *[cast(each, dtype_of(out)).unsqueeze(0) for each in leaves(data)], axis=0)
    return shaped(joined.reshape(out.shape), out.shape)


@rule(F.one_hot)
def _one_hot(out: Tensor, tensor: Value, num_classes: Any = -1) -> Value:
    if type(num_classes) is int and num_classes == -1:
        refuse("`one_hot` needs `num_classes`, or its shape would depend on the inputs' values.")
    classes = as_size(num_classes)
    hits = cast(tensor, INT64).unsqueeze(-1).equals(count_to(classes))
    return shaped(cast(hits, INT64), (*tensor.shape, classes))
