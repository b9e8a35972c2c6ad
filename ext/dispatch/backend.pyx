"""The seam between ops and the kernels of each device."""
cimport cython

cimport pydl._core.cpu.gemm as gemm
cimport pydl._core.cpu.memory as memory
cimport pydl._core.cpu.pointwise as pointwise

import os
from importlib import import_module
from threading import RLock

# A child forked while another thread imports a family would wait for that import for ever.
loading = RLock()
os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)


@cython.final
cdef class Backend:
    """One device's kernels. `backend.rnn` is the module `ext/<device type>/rnn.pyx`, imported on first use.

    `backend.xp` is the device's array module, for the ops that are too rare to deserve a kernel.
    """

    def __init__(self, device, array_module):
        self.device = device
        self.is_host = device.type == "cpu"  # Elsewhere, reading an array's values waits for the device.
        self.is_direct = self.is_host
        self.xp = import_module(array_module)

    def __getattr__(self, family):
        if family.startswith("_"):
            raise AttributeError(family)
        with loading:
            kernels = import_module(f"pydl._core.{self.device.type}.{family}")
        setattr(self, family, kernels)
        return kernels

    cdef object unary(self, str name, x):
        return pointwise.unary(name, x) if self.is_direct else self.pointwise.unary(name, x)

    cdef object binary(self, str name, x, y, tuple shape=None, out=None):
        if self.is_direct:
            return pointwise.binary(name, x, y, shape, out)
        return self.pointwise.binary(name, x, y, shape, out)

    cdef object update(self, str name, x, y):
        return pointwise.update(name, x, y) if self.is_direct else self.pointwise.update(name, x, y)

    cdef object matmul(self, a, b):
        return gemm.matmul(a, b) if self.is_direct else self.gemm.matmul(a, b)

    cdef object linear(self, rows, weights, bias):
        return gemm.linear(rows, weights, bias) if self.is_direct else self.gemm.matmul(rows, weights.T, bias)

    cdef object matmul_columns(self, a, b, Py_ssize_t start, Py_ssize_t stop):
        return gemm.matmul_columns(a, b, start, stop) if self.is_direct else self.gemm.matmul(a, b[:, start:stop])

    cdef object column_sums(self, matrix):
        return gemm.column_sums(matrix) if self.is_direct else self.gemm.column_sums(matrix)

    cdef object contiguous(self, array):
        return memory.contiguous(array) if self.is_direct else self.memory.contiguous(array)

    cdef object concatenate(self, list parts, int axis, tuple shape, dtype):
        if self.is_direct:
            return memory.concatenate(parts, axis, shape, dtype)
        return self.memory.concatenate(parts, axis, shape, dtype)

    cdef list split(self, array, int axis, sizes):
        return memory.split(array, axis, sizes) if self.is_direct else self.memory.split(array, axis, sizes)

    cdef bint is_exclusive(self, array, Py_ssize_t references) except -1:
        return memory.is_exclusive(array, references) if self.is_direct else self.memory.is_exclusive(array, references)
