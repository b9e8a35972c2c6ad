# cython: boundscheck=False, wraparound=False
"""How much a neural cache attends to each earlier position of a text.

Entry j holds the token `tokens[j + 2]`, which followed `tokens[j]` and `tokens[j + 1]`. For a later entry i, a head
scores it as weights . cues, and takes a softmax over the `window` entries before i. The cues are

    similarity[i, j],  surprises[j],  log(i - j),  4 / (3 + i - j),  same word,  same pair

of which the last two are 1 if the one token, or both tokens, before entry j are those before entry i.
"""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from pydl._core.cpu._runtime.native cimport POOL_SCRATCH_BYTES, Kernels, Normaliser, Product
from pydl._core.cpu._runtime.runtime cimport kernels_for, run_spans

import numpy as np

from pydl.errors import ShapeError

cdef enum:
    DENSE = 4  # The cues that differ for every entry. The others are 0 for most.
    SAME_WORD = 4
    SAME_PAIR = 5
    CUES = 6
    MOST_HEADS = 4

CUE_COUNT = CUES
LONGEST_WINDOW = 1 << 13

DISTANCES = np.arange(LONGEST_WINDOW, 0, -1)
cdef const float[:, ::1] DISTANCE_CUES = np.array([np.log(DISTANCES), 4 / (3 + DISTANCES)], np.float32)


cdef inline Product product(
    ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const float* a, ptrdiff_t a_row,
    const float* b, ptrdiff_t b_row, ptrdiff_t b_column, float* c,
) noexcept nogil:
    return Product(m, n, k, <char*>a, a_row, 1, <char*>b, b_row, b_column, <char*>c, n, NULL, False)


@cython.final
cdef class Attention:
    """Of the last `len(similarity)` entries, the queries. `similarity` is (queries, entries)."""

    cdef const Kernels* kernels
    cdef const float[:, ::1] similarity
    cdef const float[::1] surprises
    cdef const int32_t[::1] tokens
    cdef const int64_t[::1] previous  # For each of `tokens`, the last place before it with the same one, or -1.

    def __cinit__(self, similarity not None, const float[::1] surprises not None, const int32_t[::1] tokens not None):
        self.similarity, self.surprises, self.tokens = similarity, surprises, tokens
        if not self.similarity.shape[0] <= self.similarity.shape[1] == surprises.shape[0] == tokens.shape[0] - 2:
            raise ShapeError("Attention: the similarities, surprises and tokens are not of the same entries.")
        self.kernels = kernels_for(similarity)
        order, previous = np.argsort(tokens, kind="stable"), np.full(tokens.shape[0], -1, np.int64)
        repeats = np.flatnonzero(np.diff(np.take(tokens, order)) == 0)
        previous[order[repeats + 1]] = order[repeats]
        self.previous = previous

    cdef void weigh(self, Job* job, ptrdiff_t query, float* cues, float* shares) noexcept nogil:
        """Fill `cues` (DENSE, size) and `shares` (heads, size) for the query's window, and its results."""
        cdef ptrdiff_t i = self.similarity.shape[1] - self.similarity.shape[0] + query
        cdef ptrdiff_t size = min(i, job.window), first = i - size, head, j, cue
        cdef double* totals = job.log_totals + query * job.heads
        cdef double* hits = job.hits + query * job.heads
        cdef Normaliser normaliser
        if size == 0:
            return
        memcpy(cues, &self.similarity[query, first], 4 * size)
        memcpy(cues + size, &self.surprises[first], 4 * size)
        for cue in range(2):
            memcpy(cues + (2 + cue) * size, &DISTANCE_CUES[cue, DISTANCE_CUES.shape[1] - size], 4 * size)
        cdef Product scores = product(job.heads, size, DENSE, job.weights, CUES, cues, size, 1, shares)
        self.kernels.multiply(&scores, NULL)
        j = self.previous[i + 1] - 1
        while j >= first:
            for head in range(job.heads):
                shares[head * size + j - first] += (
                    job.weights[head * CUES + SAME_WORD]
                    + job.weights[head * CUES + SAME_PAIR] * (self.tokens[j] == self.tokens[i])
                )
            j = self.previous[j + 1] - 1
        for head in range(job.heads):
            normaliser = self.kernels.normaliser(size, shares + head * size)
            self.kernels.probabilities(size, shares + head * size, shares + head * size, normaliser, 1)
            totals[head] = normaliser.peak + normaliser.log_sum
        j = self.previous[i + 2] - 2
        while j >= first:
            for head in range(job.heads):
                hits[head] += shares[head * size + j - first]
            j = self.previous[j + 2] - 2
        if job.moments == NULL:
            return

        cdef double* moments = job.moments + query * job.heads * 2 * CUES
        cdef float[MOST_HEADS * DENSE] means
        cdef Product averaging = product(job.heads, DENSE, size, shares, size, cues, 1, size, means)
        self.kernels.dot_rows(&averaging)
        cdef double share
        cdef bint is_pair, is_hit
        for head in range(job.heads):
            for cue in range(DENSE):
                moments[cue] = means[head * DENSE + cue]
            j = self.previous[i + 2] - 2
            while j >= first:
                for cue in range(DENSE):
                    moments[CUES + cue] += shares[head * size + j - first] * cues[cue * size + j - first]
                j = self.previous[j + 2] - 2
            j = self.previous[i + 1] - 1
            while j >= first:
                share = shares[head * size + j - first]
                is_pair, is_hit = self.tokens[j] == self.tokens[i], self.tokens[j + 2] == self.tokens[i + 2]
                moments[SAME_WORD] += share
                moments[SAME_PAIR] += share * is_pair
                moments[CUES + SAME_WORD] += share * is_hit
                moments[CUES + SAME_PAIR] += share * (is_pair and is_hit)
                j = self.previous[j + 1] - 1
            moments += 2 * CUES

    cdef tuple begin(self, Job* job, const float[:, ::1] weights, ptrdiff_t window):
        if not (1 <= weights.shape[0] <= MOST_HEADS and weights.shape[1] == CUES and 1 <= window <= LONGEST_WINDOW):
            raise ShapeError("Attention: the weights or the window are out of range.")
        assert 4 * (DENSE + MOST_HEADS) * LONGEST_WINDOW <= POOL_SCRATCH_BYTES
        cdef double[:, ::1] log_totals = np.full((self.similarity.shape[0], weights.shape[0]), -INFINITY)
        cdef double[:, ::1] hits = np.zeros_like(log_totals)
        job[0] = Job(<void*>self, &weights[0, 0], weights.shape[0], window, &log_totals[0, 0], &hits[0, 0], NULL)
        return np.asarray(log_totals), np.asarray(hits)

    def of_own_tokens(self, const float[:, ::1] weights not None, ptrdiff_t window, bint with_moments=False):
        """For each query and head: log sum exp(score), and the share of the entries that hold the query's own token.

        The moments are (queries, heads, 2, cues): the sum of share * cue over all entries, and over just those.
        """
        cdef Job job
        cdef ptrdiff_t queries = self.similarity.shape[0]
        log_totals, hits = self.begin(&job, weights, window)
        cdef double[:, :, :, ::1] moments = np.zeros((queries * with_moments, job.heads, 2, CUES))
        job.moments = &moments[0, 0, 0, 0] if with_moments else NULL
        run_spans(weigh_span, &job, queries, 4.0 * queries * job.heads * min(window, self.similarity.shape[1]))
        return log_totals, hits, np.asarray(moments)

    def of_last_query(self, const float[:, ::1] weights not None, ptrdiff_t window):
        """Each head's log sum exp(score), and its shares (heads, size) of the entries just before the query."""
        cdef Job job
        log_totals = self.begin(&job, weights, window)
        if not self.similarity.shape[0]:
            raise ShapeError("Attention: there is no query.")
        cdef ptrdiff_t size = min(self.similarity.shape[1] - 1, window)
        cdef float[:, ::1] cues = np.empty((DENSE, size), np.float32), shares = np.empty((job.heads, size), np.float32)
        self.weigh(&job, self.similarity.shape[0] - 1, &cues[0, 0], &shares[0, 0])
        return log_totals[0][self.similarity.shape[0] - 1], np.asarray(shares)


cdef struct Job:
    void* attention
    const float* weights  # (heads, CUES)
    ptrdiff_t heads
    ptrdiff_t window
    double* log_totals
    double* hits
    double* moments


cdef void weigh_span(void* argument, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef ptrdiff_t query
    for query in range(start, stop):
        (<Attention>job.attention).weigh(job, query, <float*>scratch, <float*>scratch + DENSE * job.window)
