"""A model's parameters as one flat vector."""

from collections.abc import Iterable

from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor
from pydl.errors import ShapeError


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """A new vector of all their elements, in order. Gradients flow back through it."""
    return cat([parameter.reshape(parameter.numel()) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy `vec` into `parameters`, which keep their own memory and dtype."""
    checked_tensor("vector_to_parameters", "vec", vec)
    targets = [parameter.detach() for parameter in parameters]
    total, start = sum(target.numel() for target in targets), 0
    if tuple(vec.shape) != (total,):
        raise ShapeError(f"vector_to_parameters: `vec` has shape {tuple(vec.shape)}, but must have ({total},).")
    for target in targets:
        target.copy_(vec.detach()[start : start + target.numel()].reshape(target.shape))
        start += target.numel()
