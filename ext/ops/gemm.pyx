"""Matrix products. A gradient is one more product, with an operand read transposed."""
cimport cython

from pydl._core.autograd.lazy cimport is_too_tall, partial_gradient, row_product
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, Context, Rule, new_rule, with_autocast
from pydl._core.dispatch.backend cimport Backend
from pydl._core.dispatch.checks cimport broadcast_shapes, require_floating, require_like, require_tensor
from pydl._core.tensor.dtypes cimport BOOLEAN, FLOATING
from pydl._core.tensor.shapes cimport shared_shape
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from math import prod

from pydl._core.dispatch.op import public_op
from pydl._core.tensor.layouts import Sparse
from pydl._core.tensor.tensor import attach, method
from pydl.errors import DTypeError, ShapeError


cdef object as_matrix(Backend backend, array):
    """(..., k) as (rows, k)."""
    cdef tuple shape = shared_shape(array)
    return array if len(shape) == 2 else backend.memory.reshape(array, (prod(shape[:-1]), shape[-1]))


cdef object like_rows_of(tuple shape, matrix):
    """Undo `as_matrix` of an array of `shape`, whatever the width now is."""
    return matrix if len(shape) == 2 else matrix.reshape(shape[:-1] + shared_shape(matrix)[1:])


@cython.final
@cython.no_gc
cdef class MatrixRule(Rule):
    """Of x (..., k) @ matrix (k, n), or of `linear`, whose matrix is transposed and which has a bias."""

    cdef Backend backend
    cdef object x, matrix  # Both are matrices. Each is None unless the other needs a gradient.
    cdef tuple x_shape
    cdef bint is_layer, for_bias

    cdef object backward(self, grad, Context context):
        gemm, grad = self.backend.gemm, as_matrix(self.backend, grad)
        x, weights = self.x, self.matrix if self.is_layer or self.matrix is None else self.matrix.T
        x_grad = matrix_grad = None
        if weights is not None and type(context.wanted_part) is slice:
            columns = <slice>context.wanted_part
            x_grad = partial_gradient(gemm.matmul_columns(grad, weights, columns.start, columns.stop), columns)
        elif weights is not None and x is not None and context.is_last_run and self.is_layer and is_too_tall(x):
            matrix_grad, x_grad = gemm.two_matmuls(grad.T, x, grad, weights)
            x_grad = like_rows_of(self.x_shape, x_grad)
        elif weights is not None:
            x_grad = like_rows_of(self.x_shape, gemm.matmul(grad, weights))
        if x is not None and matrix_grad is None:
            matrix_grad = row_product(grad, x, context) if self.is_layer else row_product(x, grad, context)
        if not self.is_layer:
            return x_grad, matrix_grad
        return x_grad, matrix_grad, gemm.column_sums(grad) if self.for_bias else None

    cdef object differentiate(self, grad, saved):
        (x, matrix), count = saved.inputs[:2], prod(self.x_shape[:-1])
        x_grad = matrix_grad = None
        if matrix is not None:
            x_grad = matmul(grad, matrix) if self.is_layer else linear(grad, matrix)
        if x is not None:
            rows, grads = x.reshape(count, self.x_shape[-1]), grad.reshape(count, grad.size(-1))
            matrix_grad = matmul(grads.T, rows) if self.is_layer else matmul(rows.T, grads)
        return (x_grad, matrix_grad, grad)[:len(saved.inputs)]


cdef Tensor times_matrix(str name, Tensor x, Tensor matrix, Tensor bias):
    rows, gemm = as_matrix(x.backend, x.array), x.backend.gemm
    cdef bint for_x = needs_grad(x), for_matrix = needs_grad(matrix)
    cdef MatrixRule rule = MatrixRule.__new__(MatrixRule)
    rule.backend, rule.x_shape, rule.returns = x.backend, shape_of(x), FRESH
    rule.x, rule.matrix = rows if for_matrix else None, matrix.array if for_x else None
    rule.is_layer, rule.for_bias = name == "linear", needs_grad(bias)
    reads = x if for_matrix else None, matrix if for_x else None
    if rule.is_layer:
        inputs, result = (x, matrix, bias), gemm.linear(rows, matrix.array, None if bias is None else bias.array)
    else:
        inputs, result = (x, matrix), gemm.matmul(rows, matrix.array)
    return record(name, inputs, like_rows_of(rule.x_shape, result), with_autocast(rule), reads)


@public_op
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
    return times_matrix("linear", x, w, b)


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
    if not isinstance(input, Tensor) and isinstance(input, Sparse):
        return input.__matmul__(other)
    if not isinstance(other, Tensor) and isinstance(other, Sparse):
        return other.__rmatmul__(input)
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
    return times_matrix("matmul", a, b, None) if len(b_shape) == 2 else times_stack(a, b)


cdef object left_grad(backend, left, right, grad):
    (m, k), n = left.shape[-2:], right.shape[-1]
    if left.ndim == 2 and n * (m + k) < m * k:  # The product itself sums over the batch.
        grad_columns, right_columns = [as_matrix(backend, each.swapaxes(-1, -2)) for each in (grad, right)]
        return product(backend, grad_columns.T, right_columns)
    return product(backend, grad, right.swapaxes(-1, -2))


def _stack_formula(grad, saved):
    a, b = saved.inputs
    return None if b is None else matmul(grad, b.mT), None if a is None else matmul(a.mT, grad)


cdef Tensor times_stack(Tensor a, Tensor b):
    """a (..., m, k) @ b (..., k, n), where `b` has leading dimensions."""
    backend, left, right, for_a, for_b = a.backend, a.array, b.array, needs_grad(a), needs_grad(b)

    def backward(grad):
        return (
            left_grad(backend, left, right, grad) if for_a else None,
            product(backend, left.swapaxes(-1, -2), grad) if for_b else None,
        )

    reads, rule = (a if for_b else None, b if for_a else None), with_autocast(new_rule(backward, FRESH, _stack_formula))
    return record("matmul", (a, b), product(backend, left, right), rule, reads)


attach("__matmul__", matmul)
