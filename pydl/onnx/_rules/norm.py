"""Normalisation."""

import math
from typing import Any

import numpy as np

from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl.onnx._dispatch import rule
from pydl.onnx._graph import FLOAT32, Value, emit, filled, reduce
from pydl.onnx._sizes import shaped
from pydl.onnx._trace import current, refuse


def _in_range(x: Value, axes: Any) -> Value:
    """Sets of huge values, halved until their squares fit float32. Beside those, `eps` is still nothing."""
    if x.dtype != FLOAT32:
        return x
    peak = reduce("Max", emit("Abs", x), axes, True)
    halvings = emit("Ceil", emit("Log", emit("Max", peak * 2.0**-48, 1)) / math.log(2))
    return x * emit("Pow", 0.5, halvings)


def _scaled(x: Value, axes: Any, eps: float) -> Value:
    return x / emit("Sqrt", reduce("Mean", x * x, axes, True) + eps)


def _standardised(x: Value, axes: Any, eps: float) -> Value:
    x = _in_range(x, axes)
    rough = x - reduce("Mean", x, axes, True)
    return _scaled(rough - reduce("Mean", rough, axes, True), axes, eps)


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _by_channel(like: Value, *vectors: Value | None) -> list[Any]:
    return [None if each is None else each.reshape([-1] + [1] * (like.ndim - 2)) for each in vectors]


@rule("layer_norm")
def _layer_norm(out: Tensor, input: Value, normalized_shape: Any, weight: Any, bias: Any, eps: float) -> Value:
    axes = range(-len(list(leaves(normalized_shape))), 0)
    if current().opset < 17 or input.dtype != FLOAT32:
        return shaped(_affine(_standardised(input, axes, eps), weight, bias), input.shape)
    vectors = [weight or filled(input.shape[axes[0] :], 1, FLOAT32), *([] if bias is None else [bias])]
    result = emit("LayerNormalization", _in_range(input, axes), *vectors, axis=axes[0], epsilon=float(eps))
    return shaped(result, input.shape)


@rule("rms_norm")
def _rms_norm(out: Tensor, input: Value, normalized_shape: Any, weight: Any, eps: Any) -> Value:
    eps = float(np.finfo(input.dtype).eps) if eps is None else eps
    axes = range(-len(list(leaves(normalized_shape))), 0)
    return shaped(_affine(_scaled(_in_range(input, axes), axes, eps), weight, None), input.shape)


@rule("group_norm")
def _group_norm(out: Tensor, input: Value, num_groups: int, weight: Any, bias: Any, eps: float) -> Value:
    groups = input.reshape([input.shape[0], num_groups, math.prod(input.shape[1:]) // num_groups])
    result = _standardised(groups, [2], eps).reshape(input.shape)
    return shaped(_affine(result, *_by_channel(input, weight, bias)), input.shape)


def _refuse_learning(arguments: dict[str, Any]) -> None:
    if arguments["training"] and not (arguments["running_mean"] is None and arguments["running_var"] is None):
        refuse("`batch_norm` is in training mode, but a graph cannot update its running statistics.")


@rule("batch_norm", prepare=_refuse_learning)
def _batch_norm(out: Tensor, input: Value, running_mean: Any, running_var: Any, *settings: Any) -> Value:
    weight, bias, training, _, eps = settings
    if training:
        result = _standardised(input, [0, *range(2, input.ndim)], eps)
        return shaped(_affine(result, *_by_channel(input, weight, bias)), input.shape)
    weight, bias = (given or filled(input.shape[1:2], usual, input.dtype) for given, usual in ((weight, 1), (bias, 0)))
    result = emit("BatchNormalization", input, weight, bias, running_mean, running_var, epsilon=float(eps))
    return shaped(result, input.shape)
