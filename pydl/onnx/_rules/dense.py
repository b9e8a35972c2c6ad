"""Products, attention, embeddings and bags."""

import math
from string import ascii_lowercase
from typing import Any

from pydl._core.tensor.layouts import Sparse
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl._ops.einsum import einsum
from pydl.onnx._dispatch import dtype_of, rule
from pydl.onnx._graph import BOOL, INT64, Value, cast, choose, count_to, emit, filled, reduce, roomy
from pydl.onnx._rules.indexing import scattered
from pydl.onnx._sizes import broadcast, expanded, shaped
from pydl.onnx._trace import refuse


@rule("matmul")
def _matmul(out: Tensor, input: Value, other: Value) -> Value:
    if isinstance(input, Sparse) or isinstance(other, Sparse):
        refuse("a product with a sparse matrix has no counterpart in ONNX. Use to_dense().")
    product = emit("MatMul", *[cast(each, roomy(dtype_of(out))) for each in (input, other)])
    columns = other.shape[-1:] if other.ndim > 1 else ()
    shape = [*broadcast(input.shape[:-2], other.shape[:-2]), *input.shape[-2:-1], *columns]
    return shaped(cast(product, dtype_of(out)), shape)


@rule("linear")
def _linear(out: Tensor, input: Value, weight: Value, bias: Value | None) -> Value:
    if input.ndim == weight.ndim == 2 and input.dtype.kind == "f":
        result = emit("Gemm", input, weight, *([] if bias is None else [bias]), transB=1)
    else:
        result = emit("MatMul", input, weight.transpose(reversed(range(weight.ndim))))
        result = result if bias is None else result + bias
    return shaped(result, (*input.shape[:-1], *weight.shape[:-1]))


@rule(einsum)
def _einsum(out: Tensor, equation: str, *operands: Any) -> Value:
    """The node gets a small letter for every axis, and operands that need no broadcasting."""
    tensors, (terms, arrow, output) = list(leaves(operands)), equation.replace(" ", "").partition("->")
    spare = [letter for letter in ascii_lowercase if letter not in equation]
    if not arrow:
        output = "..." + "".join(sorted(each for each in terms if each.isalpha() and terms.count(each) == 1))
    *spelled, output = [
        term.replace("...", "".join(reversed(spare[: x.ndim - len(term.replace("...", ""))])))
        for term, x in zip([*terms.split(","), output], [*tensors, out], strict=True)
    ]
    sizes: dict[str, Any] = {}
    for term, x in zip(spelled, tensors, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            (sizes[letter],) = broadcast([sizes.get(letter, 1)], [size])
    spread = [
        expanded(cast(x, roomy(dtype_of(out))), [sizes[letter] for letter in term])
        for term, x in zip(spelled, tensors, strict=True)
    ]
    small = str.maketrans(dict(zip(sizes, ascii_lowercase, strict=False)))
    result = emit("Einsum", *spread, equation=f"{','.join(spelled)}->{output}".translate(small))
    return shaped(cast(result, dtype_of(out)), [sizes[letter] for letter in output])


def _refuse_dropout(arguments: dict[str, Any]) -> None:
    if arguments["dropout_p"]:
        refuse("attention has `dropout` in training mode, and a graph cannot repeat its draws.")


def _masked_blend(weights: Value, values: Value) -> Value:
    """weights @ values. A value that is not finite makes NaN of the queries that see it, and leaves the others be."""
    is_finite = emit("Abs", values) < math.inf
    faults = reduce("Sum", cast(~is_finite, values.dtype), [-1], True)
    return choose(emit("MatMul", weights, faults) > 0, math.nan, emit("MatMul", weights, choose(is_finite, values, 0)))


@rule("attend", prepare=_refuse_dropout)
def _attend(out: Any, q: Value, k: Value, v: Value, mask: Value | None, dropout_p: float, *settings: Any) -> Any:
    is_causal, scale, with_weights = settings
    batch, (rows, width), keys = broadcast(*[x.shape[:-2] for x in (q, k, v)]), q.shape[-2:], k.shape[-2]
    scores = emit("MatMul", q, k.transpose([*range(k.ndim - 2), k.ndim - 1, k.ndim - 2]))
    scores = scores * cast(width**-0.5 if scale is None else scale, q.dtype)
    if mask is not None:
        if mask.dtype == BOOL:
            scores = choose(mask, scores, -math.inf)
        else:
            scores = choose(mask.equals(-math.inf), -math.inf, scores + cast(mask, q.dtype))
    if is_causal:
        scores = choose(count_to(keys) > count_to(rows).unsqueeze(1), -math.inf, scores)
    weights = emit("Softmax", scores, axis=-1)
    if mask is not None:  # A query that sees no key gives zeros.
        weights = choose(reduce("Max", scores, [-1], True).equals(-math.inf), 0, weights)
    blend = emit("MatMul", weights, v) if mask is None and not is_causal else _masked_blend(weights, v)
    result = shaped(blend, (*batch, rows, v.shape[-1]))
    return [result, expanded(weights, (*batch, rows, keys))] if with_weights else [result]


def limit_norms(arguments: dict[str, Any]) -> None:
    """`max_norm` shortens a row, in place, before it is used. The graph gets a table in which all rows are short."""
    if (limit := arguments["max_norm"]) is not None:
        norms = arguments["weight"].norm(arguments.get("norm_type", 2), 1, True)
        arguments["weight"] = arguments["weight"] * (limit / (norms + 1e-7)).masked_fill(norms <= limit, 1)
        arguments["max_norm"] = None


@rule("embedding", prepare=limit_norms)
def _embedding(out: Tensor, input: Value, weight: Value, *settings: Any) -> Value:
    return shaped(weight.take(input), (*input.shape, weight.shape[1]))


def by_group(rows: Value, groups: Value, start: Value, reduction: str) -> Value:
    """`start`, with each of the `rows` added to the row that `groups` names, or with "max" compared to it."""
    return scattered(start, 0, emit("Expand", groups.unsqueeze(1), rows.sizes()), rows, reduction)


@rule("embedding_bag", prepare=limit_norms)
def _embedding_bag(out: Tensor, input: Value, weight: Value, offsets: Value | None, *settings: Any) -> Value:
    *_, mode, _, per_sample_weights, include_last_offset, padding_idx = settings
    ids, (table_rows, width), dtype = cast(input, INT64), weight.shape, weight.dtype
    rows, neutral = weight.take(ids), -math.inf if mode == "max" else 0
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(-1)
    counts = filled([*input.shape, 1], 1, dtype)
    if padding_idx is not None:
        is_padding = ids.equals(padding_idx % table_rows).unsqueeze(-1)
        rows, counts = choose(is_padding, neutral, rows), cast(~is_padding, dtype)
    if offsets is None:
        bags, counts = input.shape[0], reduce("Sum", counts, [1])
        result = reduce("Max" if mode == "max" else "Sum", rows, [1])
    else:  # An id's bag is the number of offsets that it has reached, less one.
        (total,), (bags,) = input.shape, offsets.shape
        marks = scattered(filled([total + 1], 0, INT64), 0, cast(offsets, INT64), filled([bags], 1, INT64), "add")
        owners = emit("Slice", emit("CumSum", marks, cast(0, INT64)), [0], [total]) - 1
        result = by_group(rows, owners, filled([bags, width], neutral, dtype), "max" if mode == "max" else "add")
        counts = by_group(counts, owners, filled([bags, 1], 0, dtype), "add")
        if include_last_offset:
            bags, result, counts = bags - 1, emit("Slice", result, [0], [-1]), emit("Slice", counts, [0], [-1])
    if mode != "sum":
        result = result / emit("Max", counts, 1) if mode == "mean" else choose(counts > 0, result, 0)
    return shaped(result, (bags, width))
