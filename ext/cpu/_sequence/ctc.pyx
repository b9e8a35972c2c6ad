"""The CTC loss and its gradient, with a task for each sequence.

Forward adds logarithms, and notes how each sum was shared between its two terms. Backward then only has to hand the
posterior probabilities back along those shares, so it needs no second recursion of logarithms.
"""
cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, exp, isfinite
from libc.stdint cimport int64_t
from libc.string cimport memset
from numpy cimport ndarray

from pydl._core.cpu._runtime.runtime cimport kernels_for, share_of
from pydl._core.cpu._runtime.workspace cimport run_with_workspace
from pydl._core.cpu._sequence.steps cimport CtcState, SequenceKernels, log_add, sequence_kernels
from pydl._core.cpu.memory cimport aligned, contiguous, data, empty, indices, length, new_indices, new_vector, stride

import numpy

cnp.import_array()

cdef cnp.dtype DOUBLE = numpy.dtype(numpy.float64)


cdef struct Job:
    const SequenceKernels* kernels
    bint is_double
    ptrdiff_t steps, batch, classes
    char* log_probs
    ptrdiff_t step_stride, sequence_stride
    int64_t blank
    int64_t* labels
    int64_t* starts
    int64_t* sizes
    int64_t* lengths
    char* shares  # For each sequence (length, 2, width), from its place. NULL if no gradient will be asked for.
    int64_t* places
    double* losses
    double* last_shares  # How much of each sequence's probability ends on its last label, and not on a blank.
    double* scales
    char* grads


cdef inline ptrdiff_t width_of(const Job* job, ptrdiff_t n) noexcept nogil:
    return share_of(job.sizes[n] + 1, 1, job.kernels.lanes)


cdef void find_loss(Job* job, ptrdiff_t n, int64_t* ids, floating* log_probs) noexcept nogil:
    cdef ptrdiff_t i, t, size = job.sizes[n], width = width_of(job, n)
    cdef floating* is_new = <floating*>(ids + width)
    cdef floating* blanks = is_new + width
    cdef floating* shares = blanks + width
    cdef floating* labels = shares + 3 * width
    for i in range(width):
        ids[i] = job.labels[job.starts[n] + i] if i < size else job.blank
        is_new[i], blanks[i], labels[i] = i == 0 or ids[i] != ids[i - 1], -INFINITY, -INFINITY
    blanks[0], labels[-1] = 0, -INFINITY
    cdef CtcState state = CtcState(size, width, job.blank, ids, is_new, blanks, labels)
    cdef double shift = 0, shifts = 0  # The variables are kept near 0, where float32 is finest.
    for t in range(job.lengths[n]):
        if job.shares:
            shares = <floating*>job.shares + job.places[n] + 2 * t * width
        shifts += shift
        shift = job.kernels.ctc_step(&state, shares, log_probs + t * job.step_stride + n * job.sequence_stride, shift)
        shift = shift if isfinite(shift) else 0
    cdef double total = log_add(blanks[size], labels[size - 1])
    job.losses[n], job.last_shares[n] = 0 - (shifts + total), exp(labels[size - 1] - total)


cdef void loss_task(void* job, ptrdiff_t n, void* workspace) noexcept nogil:
    if (<Job*>job).is_double:
        find_loss(<Job*>job, n, <int64_t*>workspace, <double*>(<Job*>job).log_probs)
    else:
        find_loss(<Job*>job, n, <int64_t*>workspace, <float*>(<Job*>job).log_probs)


cdef void find_gradient(Job* job, ptrdiff_t n, double* blanks, floating* log_probs) noexcept nogil:
    cdef ptrdiff_t i, t, size = job.sizes[n], width = width_of(job, n)
    cdef double scale = job.scales[n], on_blanks, begun, before, skipping, from_label, next_from_label
    cdef double* labels = blanks + size + 1  # Both hold posteriors, times `scale`.
    cdef const int64_t* ids = job.labels + job.starts[n]
    cdef floating* out
    cdef floating* shares
    memset(blanks, 0, (2 * size + 1) * sizeof(double))
    blanks[size] = scale * (1 - job.last_shares[n])
    if size:
        labels[size - 1] = scale * job.last_shares[n]
    for t in reversed(range(job.steps)):
        out = <floating*>job.grads + (t * job.batch + n) * job.classes
        if t >= job.lengths[n] or scale == 0:
            memset(out, 0, job.classes * sizeof(floating))
            continue
        job.kernels.scaled_exps(job.classes, out, log_probs + t * job.step_stride + n * job.sequence_stride, scale)
        shares = <floating*>job.shares + job.places[n] + 2 * t * width
        on_blanks, next_from_label = blanks[size], blanks[size] * shares[size]
        blanks[size] -= next_from_label
        for i in reversed(range(size)):
            out[ids[i]] -= <floating>labels[i]
            on_blanks += blanks[i]
            begun = labels[i] * shares[width + i]
            skipping = begun if i == 0 or ids[i] != ids[i - 1] else 0
            before = blanks[i] + skipping
            from_label = before * shares[i]
            blanks[i] = before - from_label + (begun - skipping)
            labels[i], next_from_label = labels[i] - begun + next_from_label, from_label
        out[job.blank] -= <floating>on_blanks


cdef void gradient_task(void* job, ptrdiff_t n, void* workspace) noexcept nogil:
    if (<Job*>job).is_double:
        find_gradient(<Job*>job, n, <double*>workspace, <double*>(<Job*>job).log_probs)
    else:
        find_gradient(<Job*>job, n, <double*>workspace, <float*>(<Job*>job).log_probs)


@cython.final
@cython.no_gc
cdef class Alignments:
    """All the ways to align each target with its frames of `log_probs` (steps, batch, classes). `losses` is float64.

    Target n is the sizes[n] `labels` from starts[n], and has lengths[n] frames. Those are checked int64 vectors.
    """

    cdef Job job
    cdef double cells, workspace
    cdef ndarray log_probs
    cdef tuple arrays  # What the job points into.
    cdef readonly ndarray losses

    def __init__(
        self, ndarray log_probs not None, ndarray labels not None, ndarray starts not None, ndarray sizes not None,
        ndarray lengths not None, int64_t blank, bint keeps_shares,
    ):
        cdef Job* job = &self.job
        log_probs = aligned(log_probs)
        self.log_probs = log_probs = log_probs if stride(log_probs, 2) == 1 else contiguous(log_probs)
        job.kernels, job.is_double = sequence_kernels(kernels_for(log_probs)), cnp.PyArray_ITEMSIZE(log_probs) == 8
        job.steps, job.batch, job.classes = length(log_probs, 0), length(log_probs, 1), length(log_probs, 2)
        job.log_probs = data(log_probs)
        job.step_stride, job.sequence_stride = stride(log_probs, 0), stride(log_probs, 1)
        job.labels, job.starts, job.sizes = indices(labels), indices(starts), indices(sizes)
        job.lengths, job.blank = indices(lengths), blank
        cdef ndarray places = new_indices(job.batch), last_shares = new_vector(job.batch, DOUBLE)
        cdef ptrdiff_t n
        for n in range(job.batch):
            indices(places)[n] = <int64_t>min(2 * self.cells, 2.0 ** 60)
            self.cells += <double>job.lengths[n] * width_of(job, n)
            self.workspace = max(self.workspace, 7.0 * sizeof(double) * width_of(job, n))
        cdef ndarray shares = empty((int(2 * self.cells),), log_probs.descr) if keeps_shares else None
        self.losses = new_vector(job.batch, DOUBLE)
        self.arrays = labels, starts, sizes, lengths, places, shares, last_shares
        job.shares, job.places = data(shares), indices(places)
        job.losses, job.last_shares = <double*>data(self.losses), <double*>data(last_shares)
        run_with_workspace(loss_task, job, job.batch, 15 * self.cells, self.workspace)

    def gradient(self, const double[::1] scales not None):
        """For each frame, its sequence's scale times (exp(log_probs) - the posterior of each class)."""
        cdef Job job = self.job
        cdef ndarray grads = empty((job.steps, job.batch, job.classes), self.log_probs.descr)
        if job.batch:
            job.scales, job.grads = <double*>&scales[0], data(grads)
            run_with_workspace(gradient_task, &job, job.batch, 8 * self.cells + 1.5 * grads.size, self.workspace)
        return grads
