"""A model's parameters as one flat vector."""

from collections.abc import Iterable
from itertools import accumulate

from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_shape


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """A new vector of all their elements, in order. Gradients flow back through it."""
    return cat([parameter.reshape(parameter.numel()) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy `vec` into `parameters`, which keep their own memory and dtype."""
    targets = [parameter.detach() for parameter in parameters]
    sizes = [target.numel() for target in targets]
    values = checked_shape("vector_to_parameters", "vec", vec, (sum(sizes),)).detach()
    for target, end in zip(targets, accumulate(sizes), strict=True):
        target.copy_(values[end - target.numel() : end].reshape(target.shape))
