"""Matrix products: small ones by products.cu, and the others by cuBLAS."""
from libc.limits cimport INT_MAX

from pydl._core.cuda import reductions
from pydl._core.cuda.driver import INSTALL
from pydl._core.cuda.launcher import load, per_row
from pydl._core.cuda.memory import assign, copy, empty
from pydl.errors import DeviceError, UnsupportedError

try:
    from cupy.cuda import cublas, get_cublas_handle
except ImportError as error:
    raise DeviceError(f"The device 'cuda' needs the cuBLAS library ({error}). {INSTALL}") from None

cdef enum:
    SIDE = 16  # As in products.cu.
    MAX_SMALL_DEPTH = 1024  # One block sums all the terms.
    AS_IS = 0  # Values of cublasOperation_t.
    TRANSPOSED = 1

KERNELS = load("products")
MAX_SMALL_TERMS = 1 << 24  # In all the sums, with each square counted as whole.

cdef float SINGLES[2]
cdef double DOUBLES[2]
SINGLES[:], DOUBLES[:] = [0, 1], [0, 1]


cdef inline Py_ssize_t squares_of(Py_ssize_t rows, Py_ssize_t columns) noexcept:
    return (rows + SIDE - 1) // SIDE * ((columns + SIDE - 1) // SIDE)


cdef bint is_small(double squares, Py_ssize_t depth) except -1:
    return depth <= MAX_SMALL_DEPTH and squares * SIDE * SIDE * max(depth, SIDE) <= MAX_SMALL_TERMS


def multiply_if_small(out, a, b, bias=None, bint accumulate=False):
    """Whether it has done out = a @ b + bias, or out += a @ b. The three may be stacks, of one shape."""
    cdef tuple shape = out.shape
    cdef Py_ssize_t rows = shape[-2], columns = shape[-1], size = out.size
    if size == 0:
        return True
    cdef Py_ssize_t stacked = size // (rows * columns), squares = stacked * squares_of(rows, columns)
    if not is_small(squares, a.shape[-1]):
        return False
    KERNELS.multiply(per_row(squares, SIDE * SIDE), 0, 0, rows, stacked, out, a, b, bias, accumulate)
    return True


cdef tuple operand(matrix):
    """The matrix, or a copy that cuBLAS can read; its transpose flag; and its leading dimension."""
    cdef Py_ssize_t rows, columns, row_step, column_step, itemsize = matrix.itemsize
    (rows, columns), (row_step, column_step) = matrix.shape, matrix.strides
    row_step = row_step // itemsize if rows > 1 else columns
    column_step = column_step // itemsize if columns > 1 else 1
    if column_step == 1 and columns <= row_step <= INT_MAX:
        return matrix, AS_IS, row_step
    if (row_step == 1 or rows == 1) and rows <= column_step <= INT_MAX:
        return matrix, TRANSPOSED, column_step
    return copy(matrix), AS_IS, columns


cdef object multiply_by_cublas(out, a, b, bint accumulate):
    (m, k), n = a.shape, b.shape[1]
    if k == 0:  # cuBLAS refuses a leading dimension of 0.
        if not accumulate:
            out.fill(0)
        return out
    if max(m, n, k) > INT_MAX:
        raise UnsupportedError(f"matmul: cuBLAS needs sizes below 2**31, but they are {a.shape} and {b.shape}.")
    (a, a_flag, a_lead), (b, b_flag, b_lead) = operand(a), operand(b)
    if out.itemsize == 4:
        gemm, alpha, beta = cublas.sgemm, <size_t>&SINGLES[1], <size_t>&SINGLES[accumulate]
    else:
        gemm, alpha, beta = cublas.dgemm, <size_t>&DOUBLES[1], <size_t>&DOUBLES[accumulate]
    # cuBLAS reads by columns, so to it this is out.T = b.T @ a.T.
    gemm(
        get_cublas_handle(), b_flag, a_flag, n, m, k, alpha, b.data.ptr, b_lead, a.data.ptr, a_lead, beta,
        out.data.ptr, n,
    )
    return out


def multiply_into(out, a, b, bint accumulate):
    """out = a @ b, or out += a @ b, for a contiguous `out`."""
    return out if multiply_if_small(out, a, b, None, accumulate) else multiply_by_cublas(out, a, b, accumulate)


def by_rows(out, a, b):
    """For a loop: a function of (i, j, count) that does out[i:i + count] = a[j:j + count] @ b."""
    cdef Py_ssize_t depth, columns
    depth, columns = b.shape
    small = KERNELS.multiply.bound(1, out, a, b, None, False)

    def multiply(i, j, Py_ssize_t count):
        cdef Py_ssize_t squares = squares_of(count, columns)
        if is_small(squares, depth):
            small(per_row(squares, SIDE * SIDE), i, j, count)
        else:
            multiply_by_cublas(out[i:i + count], a[j:j + count], b, False)

    return multiply


def matmul(a, b, bias=None):
    out = empty((a.shape[0], b.shape[1]), a.dtype)
    if multiply_if_small(out, a, b, bias):
        return out
    return multiply_by_cublas(out if bias is None else assign(out, bias), a, b, bias is not None)


def two_matmuls(a, b, c, d):
    return matmul(a, b), matmul(c, d)


def column_sums(matrix):
    return reductions.column_sums(matrix)
