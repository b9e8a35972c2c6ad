"""Tasks whose working memory depends on their input, and may outgrow the pool's scratch."""
from libc.string cimport memset
from numpy cimport ndarray

from pydl._core.cpu._memory.poison cimport GUARD_BYTES, poison, unpoison
from pydl._core.cpu._runtime.native cimport POOL_MAX_THREADS, POOL_SCRATCH_BYTES, pool_threads
from pydl._core.cpu._runtime.runtime cimport run_tasks, threads_for
from pydl._core.cpu.memory cimport data, empty

import numpy


cdef extern from * nogil:
    """
    #define try_to_take(flag) (!__atomic_test_and_set(flag, __ATOMIC_ACQUIRE))
    #define give_back(flag) __atomic_clear(flag, __ATOMIC_RELEASE)
    """
    bint try_to_take(char* flag)
    void give_back(char* flag)


BYTE = numpy.dtype("uint8")

cdef enum:
    TASKS_PER_THREAD = 8  # Spare tasks let the other threads cover for a slow one.
    LEAST_TASK_COST = 100000


cdef struct Batch:
    Task task
    void* job
    ptrdiff_t count, share  # The pool sees one task for each `share` of them.
    char* slots  # NULL if the scratch is enough, else a workspace for each thread.
    ptrdiff_t slot_count, slot_size, size
    char is_taken[POOL_MAX_THREADS]


cdef void run_share(void* job, ptrdiff_t index, void* workspace) noexcept nogil:
    cdef Batch* batch = <Batch*>job
    cdef ptrdiff_t task, slot = 0, spare = (batch.slot_size if batch.slots else POOL_SCRATCH_BYTES) - batch.size
    if batch.slots != NULL:
        while not try_to_take(&batch.is_taken[slot]):
            slot = (slot + 1) % batch.slot_count
        workspace = batch.slots + slot * batch.slot_size
    poison(<char*>workspace + batch.size, spare)
    for task in range(index * batch.share, min((index + 1) * batch.share, batch.count)):
        batch.task(batch.job, task, workspace)
    unpoison(<char*>workspace + batch.size, spare)
    if batch.slots != NULL:
        give_back(&batch.is_taken[slot])


cdef ptrdiff_t tasks_for(double cost) noexcept:
    cdef ptrdiff_t threads = threads_for(cost)
    if threads == 1:
        return 1
    return threads * <ptrdiff_t>max(1.0, min(cost / threads / <double>LEAST_TASK_COST, <double>TASKS_PER_THREAD))


cdef int run_with_workspace(Task task, void* job, ptrdiff_t count, double cost, double size) except -1:
    cdef ptrdiff_t wanted = tasks_for(cost)
    cdef ptrdiff_t share = max(1, count if wanted == 1 else count // (2 * wanted))
    cdef ptrdiff_t shares = (count + share - 1) // share
    cdef ndarray slots
    cdef Batch batch
    memset(&batch, 0, sizeof(batch))
    batch.task, batch.job, batch.count, batch.share = task, job, count, share
    batch.size = <ptrdiff_t>min(size, 2.0 ** 60)
    if size > POOL_SCRATCH_BYTES:
        batch.slot_count, batch.slot_size = min(shares, pool_threads()), (batch.size | 63) + 1 + GUARD_BYTES
        slots = empty((batch.slot_count, batch.slot_size), BYTE)
        batch.slots = data(slots)
    return run_tasks(run_share, &batch, shares, cost)
