"""The instruction set in use, and the way from Cython loops onto the thread pool."""
cimport numpy as cnp

from pydl._core.cpu._memory.array_cache cimport reclaim_recent
from pydl._core.cpu._memory.poison cimport GUARD_BYTES
from pydl._core.cpu._runtime.native cimport (
    MAX_INSTRUCTION_SETS, POOL_MAX_THREADS, InstructionSet, pool_run, pool_set_threads, pool_threads,
    usable_instruction_sets,
)
from pydl._core.tensor.autocast cimport ROUNDS_ON_CPU, autocast_devices

from pydl.errors import ArgumentError, DTypeError

cnp.import_array()

cdef enum:
    MIN_COST_PER_THREAD = 20000  # Below this, moving the data to another core's cache costs more than it saves.
    SPANS_PER_THREAD = 4  # Spare spans let the other threads cover for a slow one.

MAX_THREADS = POOL_MAX_THREADS

cdef InstructionSet usable[MAX_INSTRUCTION_SETS]
cdef int usable_count = usable_instruction_sets(usable)
cdef InstructionSet* active = &usable[usable_count - 1]


def instruction_sets():
    """The names of those that this processor can run, slowest first."""
    return [usable[i].name.decode() for i in range(usable_count)]


def instruction_set():
    return active.name.decode()


def has_bfloat16():
    return active.bfloat16 != active.float32


def use_instruction_set(str name not None):
    global active
    names = instruction_sets()
    if name not in names:
        raise ArgumentError(f"PYDL_ISA is {name!r}, but this processor can run only {', '.join(names)}.")
    active = &usable[<int>names.index(name)]


def thread_count():
    return pool_threads()


def set_thread_count(int threads):
    with nogil:
        pool_set_threads(max(1, min(threads, <int>POOL_MAX_THREADS)))


cdef const Kernels* kernels_for(ndarray array) except NULL:
    if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32:
        return active.float32
    if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64:
        return active.float64
    raise DTypeError(f"There are no CPU kernels for {array.dtype}.")


cdef const Kernels* product_kernels_for(ndarray array) except NULL:
    cdef const Kernels* kernels = kernels_for(array)
    return active.bfloat16 if kernels == active.float32 and autocast_devices() & ROUNDS_ON_CPU else kernels


cdef bint has_tuned_kernels() noexcept nogil:
    return active.is_tuned


cdef ptrdiff_t threads_for(double cost) noexcept nogil:
    return <ptrdiff_t>max(1.0, min(cost / <double>MIN_COST_PER_THREAD, <double>pool_threads()))


cdef int run_tasks(Task task, void* job, ptrdiff_t count, double cost) except -1:
    cdef int status
    if GUARD_BYTES:  # Under the sanitizer, which then sees a task use an array that its caller has let go.
        reclaim_recent()
    if count <= 1 and cost < MIN_COST_PER_THREAD:
        status = pool_run(task, job, count)
    else:
        with nogil:
            status = pool_run(task, job, count)
    return check_status(status)


cdef struct Spans:
    SpanTask task
    void* job
    ptrdiff_t size, span


cdef void run_span(void* job, ptrdiff_t index, void* scratch) noexcept nogil:
    cdef Spans* spans = <Spans*>job
    spans.task(spans.job, index * spans.span, min((index + 1) * spans.span, spans.size), scratch)


cdef int run_spans(SpanTask task, void* job, ptrdiff_t size, double cost) except -1:
    if size == 0:
        return 0
    cdef ptrdiff_t threads = threads_for(cost)
    cdef ptrdiff_t count = threads
    if threads > 1 and cost > threads * SPANS_PER_THREAD * MIN_COST_PER_THREAD:
        count *= SPANS_PER_THREAD
    cdef Spans spans = Spans(task, job, size, ceil_divide(size, count))
    return run_tasks(run_span, &spans, ceil_divide(size, spans.span), cost)
