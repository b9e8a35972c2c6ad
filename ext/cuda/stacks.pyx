"""Products of stacks of matrices, by cuBLAS's batched GEMM."""
import cupy

from pydl._core.cuda.memory import contiguous, zeros


def matmul(a, b):
    return contiguous(cupy.matmul(a, b)) if a.size and b.size else zeros(a.shape[:-1] + b.shape[-1:], a.dtype)


def has_unreported_singular(matrices):
    return matrices.size and (cupy.linalg.slogdet(matrices)[0] == 0).any()
