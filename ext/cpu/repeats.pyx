"""Rows that occur more than once in a matrix, as words do in embedded text. A product needs each only once."""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from pydl._core.cpu.blocks cimport LINE_BYTES, fetch_to_read, fetch_to_write
from pydl._core.cpu.grids cimport multiply
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices, stride
from pydl._core.cpu.native cimport Product, write_real
from pydl._core.cpu.products cimport product_of
from pydl._core.cpu.runtime cimport ceil_divide, kernels_for, run_spans

from pydl._core.cpu import bags, rows

cnp.import_array()

cdef enum:
    MIN_ROWS = 256
    FETCHED_AHEAD = 2  # Rows.
    FETCHED_BYTES = 512  # The processor's own prefetcher finds the rest of a longer row.

cdef uint64_t GOLDEN = 0x9e3779b97f4a7c15ULL  # 2**64 over the golden ratio: a product's top bits depend on all others.


cdef struct Transfer:
    const Kernels* kernels
    char* every  # A row for each of the matrix's.
    char* distinct
    ptrdiff_t every_stride, distinct_stride  # Bytes.
    ptrdiff_t width, count
    const int64_t* listed  # The `count` rows of `every` to visit.
    const int64_t* slots


cdef Transfer transfer_of(Repeats repeats, ndarray every, ndarray distinct, ndarray listed) noexcept:
    return Transfer(
        repeats.kernels, data(every), data(distinct), cnp.PyArray_STRIDE(every, 0), cnp.PyArray_STRIDE(distinct, 0),
        length(every, 1), length(listed, 0), indices(listed), indices(repeats.slots),
    )


cdef inline double cost_of(const Transfer* t) noexcept:
    return t.count * (t.width + 20.0)


cdef inline char* row_of(const Transfer* t, ptrdiff_t entry) noexcept nogil:
    return t.every + t.listed[entry] * t.every_stride


cdef inline char* slot_of(const Transfer* t, ptrdiff_t entry) noexcept nogil:
    return t.distinct + t.slots[t.listed[entry]] * t.distinct_stride


cdef void copy_from_slots(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Transfer* t = <Transfer*>job
    cdef ptrdiff_t entry, size = t.width * t.kernels.itemsize
    for entry in range(start, stop):
        fetch_to_read(slot_of(t, min(entry + FETCHED_AHEAD, stop - 1)), min(size, FETCHED_BYTES))
        fetch_to_write(row_of(t, min(entry + FETCHED_AHEAD, stop - 1)), min(size, FETCHED_BYTES))
        memcpy(row_of(t, entry), slot_of(t, entry), size)


cdef inline ptrdiff_t next_slot_from(const Transfer* t, ptrdiff_t entry) noexcept nogil:
    while 0 < entry < t.count and slot_of(t, entry) == slot_of(t, entry - 1):
        entry += 1
    return entry


cdef void add_to_slots(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    """The rows are listed slot by slot. A span takes the slots that start in it."""
    cdef const Transfer* t = <Transfer*>job
    cdef ptrdiff_t entry, size = t.width * t.kernels.itemsize
    cdef char* total = NULL
    start, stop = next_slot_from(t, start), next_slot_from(t, stop)
    for entry in range(start, stop):
        fetch_to_read(row_of(t, min(entry + FETCHED_AHEAD, stop - 1)), min(size, FETCHED_BYTES))
        if slot_of(t, entry) == total:
            t.kernels.add(t.width, total, total, 1, row_of(t, entry), 1)
        else:
            total = <char*>memcpy(slot_of(t, entry), row_of(t, entry), size)


@cython.final
cdef class Repeats:
    cdef int spread(self, ndarray results) except -1:
        cdef ptrdiff_t row, first, stop, boundary = length(self.distinct, 0)
        cdef ndarray listed = new_indices(length(self.slots, 0))
        cdef Transfer transfer = transfer_of(self, results, results, listed)
        for first, stop in [(boundary, length(self.slots, 0)), (0, boundary)]:  # A slot is read before it is reused.
            transfer.count = 0
            for row in range(first, stop):
                indices(listed)[transfer.count] = row
                transfer.count += transfer.slots[row] != row
            run_spans(copy_from_slots, &transfer, transfer.count, cost_of(&transfer))
        return 0

    cdef ndarray sums(self, ndarray grads):
        cdef ptrdiff_t width = length(grads, 1), line = LINE_BYTES // self.kernels.itemsize
        # An odd number of lines spreads a column over all of a cache's sets.
        cdef ndarray sums = empty((length(self.distinct, 0), (ceil_divide(width, line) | 1) * line), grads.descr)
        cdef ndarray listed = bags.group(self.slots)[1]
        cdef Transfer transfer = transfer_of(self, grads, sums, listed)
        run_spans(add_to_slots, &transfer, transfer.count, cost_of(&transfer))
        return sums[:, :width]

    cdef ndarray distinct_ids(self, ndarray ids):
        cdef ndarray found = new_indices(length(self.distinct, 0))
        cdef const int64_t* slots = indices(self.slots)
        cdef ptrdiff_t row
        for row in range(length(self.slots, 0)):
            indices(found)[slots[row]] = indices(ids)[row]
        for row in range(length(self.slots, 0)):
            if indices(found)[slots[row]] != indices(ids)[row]:
                return None
        return found


cdef ndarray fingerprints_of(const Kernels* kernels, ndarray matrix):
    """Each row's product with one irregular vector."""
    cdef ndarray probe = empty((length(matrix, 1), 1), matrix.descr)
    cdef ndarray fingerprints = empty((length(matrix, 0), 1), matrix.descr)
    cdef uint64_t bits = 1
    cdef ptrdiff_t column
    for column in range(length(matrix, 1)):
        bits *= GOLDEN
        write_real(kernels, data(probe), column, 1 + (bits >> 11) / 2.0 ** 53)
    cdef Product product = product_of(matrix, probe, fingerprints)
    multiply(kernels, &product)
    return fingerprints


cdef ptrdiff_t find_originals(const Kernels* kernels, ndarray matrix, int64_t* originals) except -1:
    """For each row, itself or an earlier one that is equal and its own original. Returns the number of originals.

    Only the first row with a fingerprint is remembered. So a repeat may be missed, but the time is linear.
    """
    cdef ptrdiff_t row, found = 0, count = length(matrix, 0), itemsize = kernels.itemsize
    cdef ptrdiff_t row_bytes = length(matrix, 1) * itemsize, step = cnp.PyArray_STRIDE(matrix, 0)
    cdef int bits = (<object>count).bit_length() + 1
    cdef ndarray fingerprints = fingerprints_of(kernels, matrix), table = new_indices(<ptrdiff_t>1 << bits)
    cdef int64_t* seen = <int64_t*>memset(data(table), -1, cnp.PyArray_NBYTES(table))
    cdef uint64_t place, key, last_place = length(table, 0) - 1
    for row in range(count):
        key = key_of(fingerprints, row, itemsize)
        place = key * GOLDEN >> (64 - bits)
        while seen[place] >= 0 and key_of(fingerprints, seen[place], itemsize) != key:
            place = (place + 1) & last_place
        originals[row] = row
        if seen[place] < 0:
            seen[place] = row
        elif memcmp(data(matrix) + row * step, data(matrix) + seen[place] * step, row_bytes) == 0:
            originals[row] = seen[place]
        found += originals[row] == row
    return found


cdef inline uint64_t key_of(ndarray fingerprints, ptrdiff_t row, ptrdiff_t itemsize) noexcept:
    cdef uint64_t key = 0
    if itemsize == 4:
        memcpy(&key, data(fingerprints) + 4 * row, 4)
    else:
        memcpy(&key, data(fingerprints) + 8 * row, 8)
    return key


cdef ndarray assign_slots(int64_t* originals, ptrdiff_t count, ptrdiff_t distinct):
    """Replace each row's original by its slot, and return the row of each slot.

    An original among the first `distinct` rows keeps its place, so that few results have to move. The later ones take
    the places of the repeats.
    """
    cdef ndarray firsts = new_indices(distinct)
    cdef ptrdiff_t row, spare = 0
    for row in range(count):
        if originals[row] != row:
            originals[row] = originals[originals[row]]
            continue
        if row >= distinct:
            while originals[spare] == spare:
                spare += 1
            originals[row], spare = spare, spare + 1
        indices(firsts)[originals[row]] = row
    return firsts


cdef double repeats_needed(const Kernels* kernels, ndarray matrix, double outputs, bint with_gradients) noexcept:
    """With fewer, moving rows about takes more cycles than the products save."""
    cdef double features = length(matrix, 1), terms_per_cycle = min(kernels.tile_columns, 128 // kernels.itemsize)
    cdef double saved = (2.5 if with_gradients else 1) * features * outputs / terms_per_cycle - outputs
    cdef double spent = 2 * features + 50 + (1.5 * outputs if with_gradients else 0)
    return length(matrix, 0) * spent / max(saved, 1)


cdef Repeats find_repeats(ndarray matrix, ptrdiff_t outputs, bint with_gradients):
    cdef const Kernels* kernels = kernels_for(matrix)
    cdef ptrdiff_t count = length(matrix, 0)
    cdef double needed = repeats_needed(kernels, matrix, outputs, with_gradients)
    if count < MIN_ROWS or needed >= count or stride(matrix, 1) != 1:
        return None
    cdef ndarray slots = new_indices(count)
    cdef ptrdiff_t distinct = find_originals(kernels, matrix, indices(slots))
    if count - distinct <= needed:
        return None
    cdef Repeats repeats = Repeats.__new__(Repeats)
    repeats.distinct = rows.gather(matrix, assign_slots(indices(slots), count, distinct))
    repeats.kernels, repeats.slots = kernels, slots
    return repeats
