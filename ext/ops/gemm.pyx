"""Matrix products. A gradient is one more product, with an operand read transposed."""
from pydl._core.autograd.accumulator cimport is_too_tall, row_product
from pydl._core.autograd.record cimport (
    READS_FIRST, READS_SECOND, accepts_products, column_product, needs_grad, record, record_few, three, two,
)
from pydl._core.autograd.rule cimport Rule, new_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport broadcast_shapes, require_floating, require_like, require_tensor
from pydl._core.dispatch.observers cimport is_watching
from pydl._core.tensor.dtypes cimport BOOLEAN, FLOATING
from pydl._core.tensor.shapes cimport shared_shape
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from math import prod

from pydl._core.tensor.tensor import attach, method
from pydl.errors import DTypeError, ShapeError


cdef object as_matrix(backend, array):
    """(..., k) as (rows, k)."""
    cdef tuple shape = shared_shape(array)
    return array if len(shape) == 2 else backend.memory.reshape(array, (prod(shape[:-1]), shape[-1]))


cdef object like_rows_of(tuple shape, matrix):
    """Undo `as_matrix` of an array of `shape`, whatever the width now is."""
    return matrix if len(shape) == 2 else matrix.reshape(shape[:-1] + shared_shape(matrix)[1:])


cdef inline tuple shape_to_restore(Tensor x):
    return None if accepts_products(x) else shape_of(x)


cdef object input_grad(Backend backend, tuple shape, grad, weights):
    """`shape` is from shape_to_restore."""
    if shape is not None:
        return like_rows_of(shape, backend.matmul(grad, weights))
    return backend.matmul(grad, weights) if is_watching() else column_product(grad, weights)


cdef object linear_backward(Rule kept, grad):
    rows, weights, shape = kept.first, kept.second, <tuple>kept.third
    cdef bint for_bias = kept.number
    grad = as_matrix(kept.backend, grad)
    bias_grad = kept.backend.column_sums(grad) if for_bias else None
    if kept.is_last_run and shape is not None and rows is not None and weights is not None and is_too_tall(rows):
        weight_grad, rows_grad = kept.backend.gemm.two_matmuls(grad.T, rows, grad, weights)
        return like_rows_of(shape, rows_grad), weight_grad, bias_grad
    return (
        None if weights is None else input_grad(kept.backend, shape, grad, weights),
        None if rows is None else row_product(grad, rows),
        bias_grad,
    )


def linear(input, weight, bias=None):
    """input (..., in) @ weight (out, in).T + bias (out)."""
    cdef Tensor x = require_floating("linear", "input", input)
    cdef Tensor w = require_like("linear", "weight", weight, "input", x, None), b = None
    cdef tuple shape = shape_of(x), weight_shape = shape_of(w)
    if len(weight_shape) != 2 or not shape or shape[-1] != weight_shape[1]:
        raise ShapeError(
            f"linear: `input` has shape {shape} and `weight` has shape {weight_shape}; "
            "they must be (..., in_features) and (out_features, in_features)."
        )
    if bias is not None:
        b = require_like("linear", "bias", bias, "weight", w, (weight_shape[0],))
    cdef Backend backend = x.backend
    rows, weights = as_matrix(backend, x.array), w.array
    cdef bint for_x = needs_grad(x), for_weight = needs_grad(w)
    rule = new_rule(
        linear_backward, backend, rows if for_weight else None, weights if for_x else None, shape_to_restore(x),
        needs_grad(b),
    )
    result = like_rows_of(shape, backend.linear(rows, weights, None if b is None else b.array))
    return record_few("linear", three(x, w, b), result, rule, for_weight * READS_FIRST + for_x * READS_SECOND)


cdef object times_matrix_backward(Rule kept, grad):
    left, right, shape = kept.first, kept.second, <tuple>kept.third
    grad = as_matrix(kept.backend, grad)
    return (
        None if right is None else input_grad(kept.backend, shape, grad, right.T),
        None if left is None else row_product(as_matrix(kept.backend, left), grad),
    )


cdef Tensor times_matrix(Tensor a, Tensor b):
    """a (..., m, k) @ b (k, n)."""
    cdef Backend backend = a.backend
    shape, left, right = shape_of(a), a.array, b.array
    cdef bint for_a = needs_grad(a), for_b = needs_grad(b)
    rule = new_rule(
        times_matrix_backward, backend, left if for_b else None, right if for_a else None, shape_to_restore(a), 0
    )
    result = like_rows_of(shape, backend.matmul(as_matrix(backend, left), right))
    return record_few("matmul", two(a, b), result, rule, for_b * READS_FIRST + for_a * READS_SECOND)


cdef enum:
    MIN_STACKED_COLUMNS = 32  # Narrower products are quicker side by side, as one.


cdef object product(backend, a, b):
    """a (..., m, k) @ b (..., k, n), broadcasting the leading dimensions."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.ndim == 2:
        return backend.gemm.matmul(as_matrix(backend, a), b).reshape((*a.shape[:-1], n))
    if a.ndim == 2 and n < MIN_STACKED_COLUMNS <= min(m, k):
        flipped = backend.gemm.matmul(as_matrix(backend, b.swapaxes(-1, -2)), a.T)
        return backend.memory.contiguous(flipped.reshape((*b.shape[:-2], n, m)).swapaxes(-1, -2))
    if a.shape[:-2] != b.shape[:-2]:
        batch, broadcast_to = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), backend.xp.broadcast_to
        a, b = broadcast_to(a, (*batch, m, k)), broadcast_to(b, (*batch, k, n))
    return backend.stacks.matmul(a, b)


@method
def matmul(input, other):
    """The matrix product, with NumPy's rules for vectors and for batches."""
    cdef Tensor a = require_tensor("matmul", "input", input)
    cdef Tensor b = require_like("matmul", "other", other, "input", a, None)
    cdef tuple a_shape = shape_of(a), b_shape = shape_of(b)
    if not a_shape or not b_shape or a_shape[-1] != b_shape[-min(2, len(b_shape))]:
        raise ShapeError(f"matmul: the shapes {a_shape} and {b_shape} cannot be multiplied.")
    if len(b_shape) == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if len(a_shape) == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if a.dtype.kind == BOOLEAN:
        raise DTypeError("matmul: bool tensors cannot be multiplied. Use .float().")
    if a.dtype.kind != FLOATING:
        broadcast_shapes("matmul", a_shape[:-2], b_shape[:-2])
        return wrap(a.backend.xp.matmul(a.array, b.array), a.backend)
    return times_matrix(a, b) if len(b_shape) == 2 else times_stack(a, b)


cdef object left_grad(backend, left, right, grad):
    (m, k), n = left.shape[-2:], right.shape[-1]
    if left.ndim == 2 and n * (m + k) < m * k:  # The product itself sums over the batch.
        grad_columns, right_columns = [as_matrix(backend, each.swapaxes(-1, -2)) for each in (grad, right)]
        return product(backend, grad_columns.T, right_columns)
    return product(backend, grad, right.swapaxes(-1, -2))


cdef Tensor times_stack(Tensor a, Tensor b):
    """a (..., m, k) @ b (..., k, n), where `b` has leading dimensions."""
    backend, left, right, for_a, for_b = a.backend, a.array, b.array, needs_grad(a), needs_grad(b)

    def backward(grad):
        return (
            left_grad(backend, left, right, grad) if for_a else None,
            product(backend, left.swapaxes(-1, -2), grad) if for_b else None,
        )

    reads = (a if for_b else None, b if for_a else None)
    return record("matmul", (a, b), product(backend, left, right), backward, reads)


attach("__matmul__", matmul)
