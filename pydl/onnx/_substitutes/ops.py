"""Argument checks that let free sizes pass, and ops that come down to others."""

import operator
from inspect import unwrap
from typing import Any

from pydl._core.ops import tree
from pydl._core.ops.attention import attend
from pydl._core.ops.comparison import where
from pydl._core.ops.gathering import checked_vector
from pydl._core.ops.reductions import reduced_axes
from pydl._core.ops.softmax import reduced_losses, target_losses
from pydl._core.tensor.tensor import Size, Tensor
from pydl._ops import reductions as statistics
from pydl._ops import views as shapes
from pydl.errors import ArgumentError
from pydl.nn._layers import attention as _attention
from pydl.nn._layers import transformer as _transformer
from pydl.nn.functional import _element_losses
from pydl.onnx._dispatch import begin, run, substitute
from pydl.onnx._nested import leaves
from pydl.onnx._sizes import Symbol, as_size, broadcast
from pydl.onnx._tensors import is_traced


def _size(size: Any) -> Any:
    if is_traced(size) and not size._is_constant:
        return Symbol(as_size(size._read()).terms, run(operator.index, size))
    return as_size(size)


@substitute("checked_sizes")
def _checked_sizes(op: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(_size, leaves(arguments)))


@substitute(checked_vector)
def _checked_vector(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor]:
    return run(checked_vector, op, input, dim, index)[0], index.reshape(-1).long()


@substitute("reduced_axes")
def _reduced_axes(op: str, input: Tensor, dim: Any) -> Any:
    return run(reduced_axes, op, input, [operator.index(each) for each in leaves(dim)] if dim is not None else None)


@substitute(shapes.broadcast_shapes)
def _broadcast_shapes(*given: Any) -> Size:
    run(shapes.broadcast_shapes, *given)
    return Size(broadcast((), *map(leaves, given)))


@substitute(shapes.broadcast_tensors)
def _broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = _broadcast_shapes(*[each.shape for each in tensors])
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
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, False)[0]


@substitute(_transformer._is_causal)
def _is_causal(mask: Tensor | None, is_causal: bool | None) -> bool:
    """Recognising a causal mask only saves time."""
    return bool(is_causal)


@substitute(_attention._additive)
def _additive(name: str, mask: Tensor, shapes: list[Any], like: Tensor) -> Tensor:
    """Comparing shapes of unequal length would ask about sizes that do not matter."""
    run(unwrap(_attention._additive), name, mask, shapes, like)
    bias: Tensor = unwrap(_attention._additive)(name, mask, [each for each in shapes if len(each) == mask.ndim], like)
    return bias


@substitute(_element_losses._check_pair)
def _check_pair(*arguments: Any) -> None:
    """Its warning about broadcasting is for the examples' sizes alone."""
    run(unwrap(_element_losses._check_pair), *arguments)


@substitute("target_losses")
def _target_losses(op: str, input: Tensor, target: Tensor, ignore_index: int, from_logits: bool) -> tuple[Tensor, Any]:
    run(target_losses, op, input, target, ignore_index, from_logits)
    axis, is_kept = int(input.ndim > 1), target != ignore_index
    log_probs = input.log_softmax(axis) if from_logits else input
    picked = log_probs.gather(axis, where(is_kept, target.long(), 0).unsqueeze(axis)).squeeze(axis)
    return where(is_kept, -picked, 0), is_kept.sum()


@substitute("reduced_losses")
def _reduced_losses(op: str, losses: Tensor, reduction: str, count: Any) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{op}: `reduction` must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / count


@substitute(tree.reduce_log_probs)
def _reduce_log_probs(log_probs: Tensor, target: Tensor, ignore_index: int, reduction: str) -> Tensor:
    return reduced_losses("SoftmaxTree", 0 - log_probs, reduction, (target != ignore_index).sum())


@substitute(tree.sample)
def _sample(
    topology: Any,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    max_norm: float | None,
    exclude: Tensor | None,
    ignore_index: int,
    temperature: float,
    *options: Any,
) -> Tensor:
    if temperature != 0:
        begin("sample")
    return tree.topk(topology, input, 1, weight, bias, max_norm, exclude, ignore_index)[1].squeeze(-1)
