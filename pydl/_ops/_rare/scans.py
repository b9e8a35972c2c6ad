"""Running extremes, running log-sums and integrals along one dimension."""

from collections.abc import Callable

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.ops.creation import arange
from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor, method
from pydl._ops.arguments import as_floats, checked_dim, checked_number, checked_tensor
from pydl._ops.searching import Picked
from pydl.errors import ShapeError


def _running(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """After each round, an element combines twice as many of those up to it."""
    reach, size = 1, (x.shape or (1,))[axis]
    while reach < size:
        rest = size - reach
        x = cat([x.narrow(axis, 0, reach), combine(x.narrow(axis, 0, rest), x.narrow(axis, reach, rest))], axis)
        reach *= 2
    return x if size > 1 else x.clone()


def _last_marked(marks: Tensor, axis: int) -> Tensor:
    """For each place, the position along `axis` of the last true one up to it."""
    shape = (-1, *[1] * (marks.ndim - axis - 1)) if marks.ndim else ()
    positions = arange((marks.shape or (1,))[axis], device=marks.device).reshape(shape)
    return _running(Tensor.maximum, where(marks, positions, 0), axis)


def _running_extreme(op: str, combine: Callable[[Tensor, Tensor], Tensor], input: Tensor, dim: int) -> Picked:
    axis, x = checked_dim(op, dim, checked_tensor(op, "input", input).ndim), input.detach()
    positions = _last_marked((x == _running(combine, x, axis)) | x.isnan(), axis)
    return Picked(input.gather(axis, positions), positions)


@method
def cummax(input: Tensor, dim: int) -> Picked:
    """The largest element so far along `dim`, and its last position. From a NaN on, it is NaN."""
    return _running_extreme("cummax", Tensor.maximum, input, dim)


@method
def cummin(input: Tensor, dim: int) -> Picked:
    """The smallest element so far along `dim`, and its last position. From a NaN on, it is NaN."""
    return _running_extreme("cummin", Tensor.minimum, input, dim)


@method
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(input))) along `dim`, without overflow."""
    x = as_floats("logcumsumexp", "input", input)
    # Each round would add the rounding of its large sums to the gradient.
    return _running(Tensor.logaddexp, x.double(), checked_dim("logcumsumexp", dim, x.ndim)).to(x.dtype)


def _areas(op: str, y: Tensor, x: Tensor | None, dx: float, dim: int) -> tuple[Tensor, int]:
    """Of the trapezoids, and their axis, counted from the end."""
    axis = checked_dim(op, dim, checked_tensor(op, "y", y).ndim) - y.ndim
    if not y.ndim or (x is not None and checked_tensor(op, "x", x).ndim == 1 and x.size(0) != y.size(axis)):
        raise ShapeError(f"{op}: `y` of shape {tuple(y.shape)} needs a dimension, and `x` a point for each along it.")
    heights = y.movedim(axis, -1)
    heights = ((heights[..., :-1] + heights[..., 1:]) / 2).movedim(-1, axis)
    if x is None:
        return heights * checked_number(op, "dx", dx), axis
    points = x.reshape(x.numel(), *[1] * (-axis - 1)) if x.ndim == 1 else x[(None,) * (y.ndim - x.ndim)]
    return heights * points.diff(dim=axis), axis


@public_op
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """The integral of `y` along `dim` by the trapezoid rule, at the points `x`, or at points `dx` apart."""
    areas, axis = _areas("trapezoid", y, x, dx, dim)
    return areas.sum(axis)


@public_op
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """`trapezoid` up to each point but the first."""
    areas, axis = _areas("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(axis)


trapz = trapezoid
