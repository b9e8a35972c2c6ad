"""cuBLAS's GEMM, on addresses, with matrices stored by columns."""

import ctypes

import numpy as np

from cupy._array import imitates, reachable
from cupy._device import GUARD_BYTES, KernelFault, gpu


def matrix_at(address, shape, lead, dtype):
    if min(shape) < 1 or not shape[0] <= lead < 2**31:
        raise KernelFault(f"gemm would refuse a matrix of shape {shape} whose leading dimension is {lead}")
    for words, _ in list(reachable.values()):
        memory = words.view("u1")[GUARD_BYTES:-GUARD_BYTES]
        offset = address - memory.ctypes.data
        if 0 <= offset <= len(memory) - ((shape[1] - 1) * lead + shape[0]) * dtype.itemsize:
            return np.ndarray(shape, dtype, memory, offset, (dtype.itemsize, lead * dtype.itemsize))
    raise KernelFault("gemm would reach outside an array")


def gemm_of(real):
    def gemm(handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
        dtype, (alpha, beta) = np.dtype(real), (real.from_address(number).value for number in (alpha, beta))
        a = matrix_at(A, (k, m), lda, dtype).T if transa else matrix_at(A, (m, k), lda, dtype)
        b = matrix_at(B, (n, k), ldb, dtype).T if transb else matrix_at(B, (k, n), ldb, dtype)
        c = matrix_at(C, (m, n), ldc, dtype)
        with np.errstate(all="ignore"):
            c[...] = alpha * (a @ b) + (beta * c if beta else 0)
        gpu.is_busy = True

    return gemm


sgemm = imitates("cuda.cublas.sgemm")(gemm_of(ctypes.c_float))
dgemm = imitates("cuda.cublas.dgemm")(gemm_of(ctypes.c_double))
