"""Argument checks that let free sizes pass, and ops that come down to others."""

import operator
from typing import Any

from pydl._core.ops import tree
from pydl._core.ops.attention import attend
from pydl._core.ops.gathering import checked_vector
from pydl._core.ops.reductions import reduced_axes
from pydl._core.tensor.tensor import Size, Tensor
from pydl._nested import leaves
from pydl._ops import reductions as statistics
from pydl._ops import views as shapes
from pydl._ops.arguments import sym_max, sym_min
from pydl.nn import functional as F
from pydl.nn._layers import transformer as _transformer
from pydl.onnx._dispatch import refuse_drawing, run, substitute
from pydl.onnx._sizes import Symbol, as_size, broadcast, extreme, is_free
from pydl.onnx._tensors import is_traced


def _size(size: Any) -> Any:
    if is_traced(size) and not size._is_constant:
        return Symbol(as_size(size._read()).terms, run(operator.index, size))
    return as_size(size)


@substitute("checked_sizes")
def _checked_sizes(op: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(_size, leaves(arguments)))


substitute(sym_min)(lambda a, b: extreme(min, a, b) if is_free(a) or is_free(b) else min(a, b))
substitute(sym_max)(lambda a, b: extreme(max, a, b) if is_free(a) or is_free(b) else max(a, b))
substitute(F.hardtanh, checks=True)(lambda input, low, high: input.clamp(low, high).to(input.dtype))
substitute(F.threshold, checks=True)(lambda input, threshold, value: input.masked_fill(input <= threshold, value))


@substitute(checked_vector)
def _checked_vector(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    return run(checked_vector, op, input, dim, index)[0], index.reshape(-1).long()


@substitute("reduced_axes")
def _reduced_axes(op: str, input: Tensor, dim: Any) -> Any:
    return run(reduced_axes, op, input, [operator.index(each) for each in leaves(dim)] if dim is not None else None)


@substitute(shapes.broadcast_shapes, checks=True)
def _broadcast_shapes(*given: Any) -> Size:
    return Size(broadcast((), *[list(leaves(each)) for each in given]))


@substitute(shapes.broadcast_tensors)
def _broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = shapes.broadcast_shapes(*[each.shape for each in tensors])
    return tuple(each.expand(shape) for each in tensors)


@substitute(statistics._has_elements)
def _has_elements(x: Tensor) -> bool:
    """A graph can take the extreme of no elements, so only the example matters."""
    return bool(run(Tensor.numel, x))


@substitute("record_function")
def _record_function(name: str, arguments: Any, results: list[Any], *rest: Any) -> list[Any]:
    """A Function's `forward` has been traced like any other code, and a graph has no gradients."""
    given = {id(each._storage) for each in arguments if is_traced(each)}
    return [each.clone() if is_traced(each) and id(each._storage) in given else each for each in results]


@substitute("rewrite_history")
def _rewrite_history(name: str, target: Tensor, written: Tensor) -> Tensor:
    return target


@substitute("intercept_gradients")
def _intercept_gradients(name: str, values: Any, intercept: Any) -> Any:
    return values


@substitute("scaled_dot_product_attention")
def _attend(query: Tensor, key: Tensor, value: Tensor, *settings: Any, scale: Any, enable_gqa: bool) -> Tensor:
    mask, dropout_p, is_causal = settings
    if enable_gqa:
        key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    return attend(query, key, value, mask, dropout_p, is_causal, scale, False)[0]


@substitute(_transformer._is_causal)
def _is_causal(mask: Tensor | None, is_causal: bool | None) -> bool:
    """Recognising a causal mask only saves time."""
    return bool(is_causal)


@substitute(tree.sample)
def _sample(topology: Any, input: Tensor, *settings: Any) -> Tensor:
    weight, bias, max_norm, exclude, ignore_index, temperature, *_ = settings
    if temperature != 0:
        refuse_drawing("sample")
    return tree.topk(topology, input, 1, weight, bias, max_norm, exclude, ignore_index)[1].squeeze(-1)
