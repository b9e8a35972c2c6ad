"""The element-wise functions that have no vector kernel: those of native/special.c, and else NumPy's."""
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, read_real, write_real
from pydl._core.cpu._runtime.runtime cimport kernels_for, run_spans
from pydl._core.cpu.memory cimport contiguous, data, shape_of

import numpy

cnp.import_array()


cdef extern from "special.h" nogil:
    ctypedef struct SpecialFunction:
        const char* name
        double (*of)(double, double) noexcept nogil

    const SpecialFunction* special_functions


cdef dict POSITIONS = {}
while special_functions[<int>len(POSITIONS)].name != NULL:
    POSITIONS[special_functions[<int>len(POSITIONS)].name.decode()] = len(POSITIONS)


cdef struct Job:
    const Kernels* kernels
    const SpecialFunction* function
    char* out
    char* x
    char* y


cdef void apply_span(void* context, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef ptrdiff_t i
    for i in range(start, stop):
        value = job.function.of(read_real(job.kernels, job.x, i), read_real(job.kernels, job.y, i))
        write_real(job.kernels, job.out, i, value)


def apply(ndarray out not None, str name, ndarray x not None, ndarray y not None):
    """out = name(x, y), with broadcasting. A function of one array is handed that array twice."""
    if name not in POSITIONS:
        function = getattr(numpy, name)
        with numpy.errstate(all="ignore"):
            function(*(x, y)[:function.nin], out=out)
        return
    x, y = [contiguous(numpy.broadcast_to(operand, shape_of(out))) for operand in (x, y)]
    cdef Job job = Job(kernels_for(out), &special_functions[<int>POSITIONS[name]], data(out), data(x), data(y))
    run_spans(apply_span, &job, cnp.PyArray_SIZE(out), 100.0 * cnp.PyArray_SIZE(out))
