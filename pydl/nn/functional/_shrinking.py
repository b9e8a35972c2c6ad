"""Activations that pull values towards 0."""

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.ops.pointwise import unary_with_numbers
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_floating, checked_number, checked_tensor, require

_hardshrink = unary_with_numbers("hardshrink", lambda g, x, u: where(x.abs() <= u, 0, g))


@public_op
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 where |x| <= lambd, and else x."""
    return _hardshrink(input, checked_number("hardshrink", "lambd", lambd))


@public_op
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x moved towards 0 by `lambd`, but not past it."""
    lambd = checked_number("softshrink", "lambd", lambd)
    require("softshrink", lambd >= 0, "lambd", lambd, "0 or more")
    return checked_floating("softshrink", "input", input) - input.clamp(-lambd, lambd)


@public_op
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return checked_tensor("tanhshrink", "input", input) - input.tanh()
