"""Products that come down to `matmul`."""

import math
from collections.abc import Sequence

from pydl._core.dispatch.op import public_op
from pydl._core.ops.gemm import matmul
from pydl._core.tensor.layouts import Sparse
from pydl._core.tensor.tensor import Tensor, method
from pydl._ops.arguments import checked_dims, checked_integer, checked_ndim, checked_number, checked_tensor
from pydl.errors import ArgumentError, DTypeError, ShapeError

__all__ = ["addmm", "baddbmm", "bmm", "dot", "mm", "mv", "outer", "tensordot"]


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """(n, k) times (k, m). One of them may be sparse."""
    try:
        return matmul(checked_ndim("mm", "input", input, 2), checked_ndim("mm", "mat2", mat2, 2))
    except DTypeError:  # So a dense product pays for no further test.
        if not any(isinstance(each, Sparse) for each in (input, mat2)):
            raise
    return matmul(input, mat2)


@method
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """(b, n, k) times (b, k, m)."""
    if checked_ndim("bmm", "input", input, 3).size(0) != checked_ndim("bmm", "mat2", mat2, 3).size(0):
        raise ShapeError(
            f"bmm: the batches have {input.size(0)} and {mat2.size(0)} matrices. To broadcast, use matmul."
        )
    return matmul(input, mat2)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix (n, k) times a vector (k,), giving (n,)."""
    return matmul(checked_ndim("mv", "input", input, 2), checked_ndim("mv", "vec", vec, 1))


@method
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors (n,), as a 0-d tensor."""
    return matmul(checked_ndim("dot", "input", input, 1), checked_ndim("dot", "tensor", tensor, 1))


@method
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """`result[i, j] = input[i] * vec2[j]`, from (n,) and (m,) to (n, m)."""
    return checked_ndim("outer", "input", input, 1).unsqueeze(1) * checked_ndim("outer", "vec2", vec2, 1)


def added(op: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    beta, alpha = checked_number(op, "beta", beta), checked_number(op, "alpha", alpha)
    if not product.is_floating_point():
        if beta % 1 or alpha % 1:
            raise ArgumentError(f"{op}: {product.dtype} needs a whole `beta` and `alpha`, not {beta} and {alpha}.")
        beta, alpha = int(beta), int(alpha)
    spread = checked_tensor(op, "input", input).expand(product.shape)
    scaled = product if alpha == 1 else product * alpha
    return scaled if beta == 0 else scaled.add(spread, alpha=beta)


@method
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta * input + alpha * mat1 @ mat2. A `beta` of 0 ignores `input`, even its NaNs."""
    return added("addmm", input, mm(mat1, mat2), beta, alpha)


@method
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for batches of matrices."""
    return added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


def contract(a: Tensor, b: Tensor, batch: int, summed: int) -> Tensor:
    """(batch..., left..., summed...) times (batch..., summed..., right...), given how many dimensions those are."""
    left, right = a.shape[batch : a.ndim - summed], b.shape[batch + summed :]
    inner = math.prod(b.shape[batch : batch + summed])
    product = matmul(
        a.reshape(*a.shape[:batch], math.prod(left), inner), b.reshape(*b.shape[:batch], inner, math.prod(right))
    )
    return product.reshape((*product.shape[:batch], *left, *right))


@public_op
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum over the last `dims` dimensions of `a` and the first of `b`, or over two lists of dimensions."""
    checked_tensor("tensordot", "a", a)
    checked_tensor("tensordot", "b", b)
    if isinstance(dims, Tensor):
        dims = dims.tolist()
    if not isinstance(dims, Sequence):
        dims = checked_integer("tensordot", "dims", dims)
    if isinstance(dims, int) and 0 <= dims <= min(a.ndim, b.ndim):
        dims = list(range(-dims, 0)), list(range(dims))
    if isinstance(dims, int) or len(dims) != 2:
        raise ArgumentError(f"tensordot: `dims` must be a count of dimensions or two lists of them, not {dims}.")
    of_a, of_b = checked_dims("tensordot", dims[0], a.ndim), checked_dims("tensordot", dims[1], b.ndim)
    if [a.size(axis) for axis in of_a] != [b.size(axis) for axis in of_b]:
        raise ShapeError(f"tensordot: dimensions {of_a} of {tuple(a.shape)} do not match {of_b} of {tuple(b.shape)}.")
    a = a.permute([axis for axis in range(a.ndim) if axis not in of_a] + of_a)
    return contract(a, b.permute(of_b + [axis for axis in range(b.ndim) if axis not in of_b]), 0, len(of_a))
