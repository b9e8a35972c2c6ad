"""The linear-chain CRF: its normaliser, its gradients and its best paths, with a task for each sequence.

The forward variables are logarithms, but a step sums their exponentials by one product with those of the transitions.
A sum so small that its terms may have underflowed is taken again from the logarithms, so the result is right for any
scores. Backward hands the marginals back through the same sums.
"""
cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t
from libc.string cimport memset
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Task
from pydl._core.cpu._runtime.runtime cimport kernels_for, share_of
from pydl._core.cpu._runtime.workspace cimport run_with_workspace
from pydl._core.cpu._sequence.steps cimport SequenceKernels, log_add, sequence_kernels
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length, new_indices, zeros

import numpy

from pydl._core.cpu.gemm import matmul

cnp.import_array()

cdef cnp.dtype DOUBLE = numpy.dtype(numpy.float64)
cdef double SMALLEST_SUM = 1e-18  # What float32 can have lost from it is 1e-20 of it, and dividing by it is safe.


cdef struct Job:
    const SequenceKernels* kernels
    bint is_double
    ptrdiff_t count, tags, width  # Of sequences and of tags. Rows are padded to `width`, except those of `emissions`.
    int64_t* bounds
    char* emissions
    char* transitions  # (tags + 2, width): from each tag, then from the start, and then to the end.
    char* peaks  # Of each column of the transitions.
    char* factors  # exp(transitions - peaks), or for backward its transpose.
    # These have a row for each token.
    char* alphas  # The forward variables, less their peak.
    char* exps  # Of those.
    char* sums  # exps @ factors, for the next token. Infinity marks one that was taken from the logarithms.
    char* marginals
    char* ratios  # The next token's marginals over `sums`.
    int64_t* path
    double* totals  # For each sequence.


cdef double exact_sum(const Job* job, const floating* alphas, ptrdiff_t tag) noexcept nogil:
    """The logarithm of the sum over all the ways into `tag`."""
    cdef double total = -INFINITY
    cdef ptrdiff_t i
    for i in range(job.tags):
        total = log_add(total, <double>alphas[i] + (<floating*>job.transitions)[i * job.width + tag])
    return total


cdef void share_exactly(
    const Job* job, const floating* alphas, ptrdiff_t tag, double amount, floating* out, ptrdiff_t step
) noexcept nogil:
    """Add to out[i * step] the part of `amount` that came into `tag` from tag i."""
    cdef double total = exact_sum(job, alphas, tag)
    cdef ptrdiff_t i
    for i in range(job.tags):
        out[i * step] += amount * exp(<double>alphas[i] + (<floating*>job.transitions)[i * job.width + tag] - total)


cdef inline void add_emissions(const Job* job, floating* out, const floating* scores, ptrdiff_t token) noexcept nogil:
    cdef ptrdiff_t j
    for j in range(job.tags):
        out[j] = scores[j] + (<floating*>job.emissions)[token * job.tags + j]
    for j in range(job.tags, job.width):
        out[j] = -INFINITY


cdef void sum_paths(Job* job, ptrdiff_t n, floating* alphas) noexcept nogil:
    """It leaves the marginals of the last token in its row of `sums`."""
    cdef ptrdiff_t j, t, width = job.width, last = job.bounds[n + 1] - 1
    cdef const floating* starts = <floating*>job.transitions + job.tags * width
    cdef floating* row
    cdef floating* sums
    cdef double total = 0, ending = 0
    if last >= job.bounds[n]:
        add_emissions(job, alphas + job.bounds[n] * width, starts, job.bounds[n])
    for t in range(job.bounds[n], last + 1):
        row, sums = alphas + t * width, <floating*>job.sums + t * width
        total += job.kernels.normalise(width, row, <floating*>job.exps + t * width)
        if t == last:
            for j in range(width):
                sums[j] = row[j] + starts[width + j]
            total += job.kernels.normalise(width, sums, sums)
            for j in range(job.tags):
                ending += sums[j]
            for j in range(job.tags if ending else 0):
                sums[j] /= ending
            total += log(ending)
            break
        job.kernels.sum_products(job.tags, width, sums, <floating*>job.exps + t * width, job.factors)
        job.kernels.shifted_logs(width, row + width, sums, job.peaks)
        for j in range(job.tags):
            if sums[j] < SMALLEST_SUM:
                sums[j], row[width + j] = INFINITY, exact_sum(job, row, j)
        add_emissions(job, row + width, row + width, t + 1)
    job.totals[n] = total


cdef void find_marginals(Job* job, ptrdiff_t n, floating* marginals) noexcept nogil:
    cdef ptrdiff_t j, t, width = job.width, last = job.bounds[n + 1] - 1
    cdef floating* row
    cdef floating* sums
    cdef floating* ratios
    for t in reversed(range(job.bounds[n], last + 1)):
        row, sums, ratios = marginals + t * width, <floating*>job.sums + t * width, <floating*>job.ratios + t * width
        memset(ratios, 0, width * sizeof(floating))
        if t == last:
            for j in range(job.tags):
                row[j] = sums[j]
            continue
        for j in range(job.tags):
            ratios[j] = row[width + j] / sums[j]
        job.kernels.sum_products(job.tags, width, row, ratios, job.factors)
        for j in range(job.tags):
            row[j] *= (<floating*>job.exps)[t * width + j]
        for j in range(job.tags):
            if sums[j] == INFINITY and row[width + j] > 0:
                share_exactly(job, <floating*>job.alphas + t * width, j, row[width + j], row, 1)


cdef void find_path(Job* job, ptrdiff_t n, floating* scores) noexcept nogil:
    """Viterbi. Only the best scores are kept, and the way back finds again where each one on the path came from."""
    cdef ptrdiff_t i, t, best, step = 1, width = job.width, first = job.bounds[n], size = job.bounds[n + 1] - first
    cdef floating* starts = <floating*>job.transitions + job.tags * width
    cdef floating* onward = starts + width
    cdef floating* row
    for t in range(size):
        row = scores + t * width
        if t:
            job.kernels.max_sums(job.tags, width, row, row - width, job.transitions)
        add_emissions(job, row, row if t else starts, first + t)
        job.kernels.normalise(width, row, NULL)
    for t in reversed(range(size)):
        row, best = scores + t * width, 0
        for i in range(1, job.tags):
            if row[i] + onward[i * step] > row[best] + onward[best * step]:
                best = i
        job.path[first + t], onward, step = best, <floating*>job.transitions + best, width


cdef void sum_task(void* job, ptrdiff_t n, void* workspace) noexcept nogil:
    if (<Job*>job).is_double:
        sum_paths(<Job*>job, n, <double*>(<Job*>job).alphas)
    else:
        sum_paths(<Job*>job, n, <float*>(<Job*>job).alphas)


cdef void marginals_task(void* job, ptrdiff_t n, void* workspace) noexcept nogil:
    if (<Job*>job).is_double:
        find_marginals(<Job*>job, n, <double*>(<Job*>job).marginals)
    else:
        find_marginals(<Job*>job, n, <float*>(<Job*>job).marginals)


cdef void path_task(void* job, ptrdiff_t n, void* workspace) noexcept nogil:
    if (<Job*>job).is_double:
        find_path(<Job*>job, n, <double*>workspace)
    else:
        find_path(<Job*>job, n, <float*>workspace)


cdef void score_paths(const Job* job, const int64_t* path, const floating* transitions, double* out) noexcept nogil:
    cdef ptrdiff_t n, t, before
    for n in range(job.count):
        out[n], before = 0, job.tags
        for t in range(job.bounds[n], job.bounds[n + 1]):
            out[n] += <double>transitions[before * job.width + path[t]]
            out[n] += (<floating*>job.emissions)[t * job.tags + path[t]]
            before = path[t]
        if before < job.tags:
            out[n] += transitions[(job.tags + 1) * job.width + before]


cdef void gather_gradients(
    const Job* job, const int64_t* path, const double* scales, floating* of_emissions, floating* of_transitions
) noexcept nogil:
    """The path's counts less the expected ones, but for the pairs that the product of `exps` and `ratios` will give."""
    cdef ptrdiff_t n, t, j, tags = job.tags, width = job.width
    cdef floating scale
    cdef floating* out
    cdef const floating* marginals
    for n in range(job.count):
        scale = <floating>scales[n]
        for t in range(job.bounds[n], job.bounds[n + 1]):
            out, marginals = of_emissions + t * tags, <floating*>job.marginals + t * width
            for j in range(tags):
                out[j] = -scale * marginals[j]
                (<floating*>job.ratios)[t * width + j] *= scale
            out[path[t]] += scale
            if t > job.bounds[n]:
                of_transitions[path[t - 1] * tags + path[t]] += scale
                for j in range(tags):
                    if (<floating*>job.sums)[(t - 1) * width + j] == INFINITY and marginals[j] > 0:
                        share_exactly(
                            job, <floating*>job.alphas + (t - 1) * width, j, -scale * marginals[j], of_transitions + j,
                            tags,
                        )
        if job.bounds[n + 1] > job.bounds[n]:
            for j in range(tags):
                of_transitions[tags * tags + j] += of_emissions[job.bounds[n] * tags + j]
                of_transitions[(tags + 1) * tags + j] += of_emissions[(job.bounds[n + 1] - 1) * tags + j]


@cython.final
@cython.no_gc
cdef class Lattice:
    """All the paths through `emissions` (tokens, tags), in which sequence n is the rows from bounds[n] to the next.

    `transitions` is (tags + 2, tags): from each tag, then from the start, and then to the end. `bounds` and each `path`
    are checked int64 vectors.
    """

    cdef Job job
    cdef ndarray emissions, bounds, transitions, factors, alphas, exps, sums, totals

    def __init__(self, ndarray emissions not None, ndarray transitions not None, ndarray bounds not None):
        cdef Job* job = &self.job
        self.emissions, self.bounds = contiguous(emissions), bounds
        job.kernels, job.is_double = sequence_kernels(kernels_for(emissions)), cnp.PyArray_ITEMSIZE(emissions) == 8
        job.count, job.tags = length(bounds, 0) - 1, length(emissions, 1)
        job.width = share_of(job.tags, 1, job.kernels.lanes)
        self.transitions = self.padded(transitions, -INFINITY)
        job.bounds, job.emissions, job.transitions = indices(bounds), data(self.emissions), data(self.transitions)

    cdef ndarray padded(self, matrix, double filler):
        cdef ndarray result = empty((len(matrix), self.job.width), self.emissions.descr)
        result[:, :self.job.tags], result[:, self.job.tags:] = matrix, filler
        return result

    cdef ndarray new_rows(self):
        return empty((length(self.emissions, 0), self.job.width), self.emissions.descr)

    cdef int run(self, Task task, Job* job, double workspace) except -1:
        cdef double cost = length(self.emissions, 0) * (200 + job.tags * (10 + job.width / 8.0))
        return run_with_workspace(task, job, job.count, cost, workspace)

    cdef int sum_paths(self) except -1:
        cdef Job* job = &self.job
        between = self.transitions[:job.tags]
        cdef ndarray peaks = between.max(0, initial=numpy.finfo(between.dtype).min)
        with numpy.errstate(all="ignore"):
            self.factors = numpy.exp(between - peaks)
        self.alphas, self.exps, self.sums = self.new_rows(), self.new_rows(), self.new_rows()
        self.totals = empty((job.count,), DOUBLE)
        job.peaks, job.factors, job.totals = data(peaks), data(self.factors), <double*>data(self.totals)
        job.alphas, job.exps, job.sums = data(self.alphas), data(self.exps), data(self.sums)
        return self.run(sum_task, job, 0)

    cdef tuple find_marginals(self, Job* job):
        cdef ndarray marginals = self.new_rows(), ratios = self.new_rows()
        cdef ndarray transposed = self.padded(self.factors[:, :job.tags].T, 0)
        job.marginals, job.ratios, job.factors = data(marginals), data(ratios), data(transposed)
        self.run(marginals_task, job, 0)
        return marginals, ratios

    def log_likelihoods(self, ndarray path not None):
        """In float64. A path with a score of minus infinity gets that, even if there is no other."""
        self.sum_paths()
        cdef ndarray scores = empty((self.job.count,), DOUBLE)
        if self.job.is_double:
            score_paths(&self.job, indices(path), <double*>self.job.transitions, <double*>data(scores))
        else:
            score_paths(&self.job, indices(path), <float*>self.job.transitions, <double*>data(scores))
        with numpy.errstate(all="ignore"):
            return numpy.subtract(scores, self.totals, out=scores, where=scores != -INFINITY)

    def gradients(self, ndarray path not None, ndarray scales not None):
        """Those of the `log_likelihoods` just taken, each times its float64 scale: of emissions and of transitions."""
        cdef Job job = self.job
        cdef ptrdiff_t tags = job.tags
        _marginals, ratios = self.find_marginals(&job)
        cdef ndarray of_emissions = empty((length(self.emissions, 0), tags), self.emissions.descr)
        cdef ndarray of_transitions = zeros((tags + 2, tags), self.emissions.descr)
        cdef const double* factors = <double*>data(scales)
        if job.is_double:
            gather_gradients(&job, indices(path), factors, <double*>data(of_emissions), <double*>data(of_transitions))
        else:
            gather_gradients(&job, indices(path), factors, <float*>data(of_emissions), <float*>data(of_transitions))
        with numpy.errstate(all="ignore"):
            of_transitions[:tags] -= (matmul(self.exps[:, :tags].T, ratios) * self.factors)[:, :tags]
        return of_emissions, of_transitions

    def marginals(self):
        """(tokens, tags)."""
        self.sum_paths()
        cdef Job job = self.job
        return contiguous(self.find_marginals(&job)[0][:, :job.tags])

    def best_paths(self):
        """(tokens,)."""
        cdef Job job = self.job
        cdef ndarray path = new_indices(length(self.emissions, 0))
        cdef double longest = numpy.diff(self.bounds).max(initial=0)
        job.path = indices(path)
        self.run(path_task, &job, longest * job.width * cnp.PyArray_ITEMSIZE(self.emissions))
        return path
