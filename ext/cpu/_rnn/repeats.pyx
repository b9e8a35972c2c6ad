"""Rows that occur more than once in a matrix, as words do in embedded text. A product needs each only once."""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from pydl._core.cpu._gemm.blocks cimport fetch_to_read, fetch_to_write
from pydl._core.cpu._gemm.parallel cimport multiply
from pydl._core.cpu._gemm.serial cimport product_of
from pydl._core.cpu._runtime.native cimport Product, write_real
from pydl._core.cpu._runtime.runtime cimport kernels_for, run_spans
from pydl._core.cpu.memory cimport data, empty, indices, length, new_indices, stride

from pydl._core.cpu import bags, rows

cnp.import_array()

cdef enum:
    MIN_ROWS = 256
    FETCHED_AHEAD = 2  # Rows.
    FETCHED_BYTES = 2048  # The processor's own prefetcher finds the rest of a longer row.

cdef uint64_t GOLDEN = 0x9e3779b97f4a7c15ULL  # 2**64 over the golden ratio: a product's top bits depend on all others.


cdef struct Transfer:
    const Kernels* kernels
    char* matrix
    ptrdiff_t row_bytes, width, count
    int64_t* listed  # The `count` rows to visit.
    int64_t* slots  # For each row, another of the same matrix, or itself.


cdef Transfer transfer_of(const Kernels* kernels, ndarray matrix, ndarray listed, ndarray slots) noexcept:
    return Transfer(
        kernels, data(matrix), cnp.PyArray_STRIDE(matrix, 0), length(matrix, 1), 0, indices(listed), indices(slots)
    )


cdef inline double cost_of(const Transfer* t) noexcept:
    return t.count * (t.width + 20.0)


cdef inline char* row_of(const Transfer* t, ptrdiff_t entry) noexcept nogil:
    return t.matrix + t.listed[entry] * t.row_bytes


cdef inline char* slot_of(const Transfer* t, ptrdiff_t entry) noexcept nogil:
    return t.matrix + t.slots[t.listed[entry]] * t.row_bytes


cdef inline bint is_in_place(const Transfer* t, ptrdiff_t row) noexcept nogil:
    return t.slots[row] == row


cdef inline void list_if(Transfer* t, ptrdiff_t row, bint is_wanted) noexcept:
    """Without a branch, which the processor could not predict."""
    t.listed[t.count] = row
    t.count += is_wanted


cdef inline void fetch_ahead(
    const Transfer* t, ptrdiff_t entry, ptrdiff_t stop, bint writes_row, bint writes_slot
) noexcept nogil:
    cdef ptrdiff_t later = min(entry + FETCHED_AHEAD, stop - 1), size = min(t.width * t.kernels.itemsize, FETCHED_BYTES)
    if writes_row:
        fetch_to_write(row_of(t, later), size)
    else:
        fetch_to_read(row_of(t, later), size)
    if writes_slot:
        fetch_to_write(slot_of(t, later), size)
    else:
        fetch_to_read(slot_of(t, later), size)


cdef void copy_from_slots(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Transfer* t = <Transfer*>job
    cdef ptrdiff_t entry, size = t.width * t.kernels.itemsize
    for entry in range(start, stop):
        fetch_ahead(t, entry, stop, writes_row=True, writes_slot=False)
        memcpy(row_of(t, entry), slot_of(t, entry), size)


cdef inline ptrdiff_t next_slot_from(const Transfer* t, ptrdiff_t entry) noexcept nogil:
    while 0 < entry < t.count and slot_of(t, entry) == slot_of(t, entry - 1):
        entry += 1
    return entry


cdef void add_to_slots(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    """The rows are listed slot by slot. A span takes the slots that start in it."""
    cdef const Transfer* t = <Transfer*>job
    cdef ptrdiff_t entry, slot, filled = -1, size = t.width * t.kernels.itemsize
    start, stop = next_slot_from(t, start), next_slot_from(t, stop)
    for entry in range(start, stop):
        fetch_ahead(t, entry, stop, writes_row=False, writes_slot=True)
        slot = t.slots[t.listed[entry]]
        if slot == filled or is_in_place(t, slot):
            t.kernels.add(t.width, slot_of(t, entry), slot_of(t, entry), 1, row_of(t, entry), 1)
        else:
            memcpy(slot_of(t, entry), row_of(t, entry), size)
            filled = slot


cdef void disown_unequal(void* job, ptrdiff_t start, ptrdiff_t stop, void* scratch) noexcept nogil:
    cdef const Transfer* t = <Transfer*>job
    cdef ptrdiff_t entry, size = t.width * t.kernels.itemsize
    for entry in range(start, stop):
        fetch_ahead(t, entry, stop, writes_row=False, writes_slot=False)
        if memcmp(row_of(t, entry), slot_of(t, entry), size) != 0:
            t.slots[t.listed[entry]] = t.listed[entry]


@cython.final
cdef class Repeats:
    cdef int spread(self, ndarray results) except -1:
        cdef ptrdiff_t row, first, stop, boundary = length(self.distinct, 0)
        cdef ndarray listed = new_indices(length(self.slots, 0))
        cdef Transfer transfer = transfer_of(self.kernels, results, listed, self.slots)
        for first, stop in [(boundary, length(self.slots, 0)), (0, boundary)]:  # A slot is read before it is reused.
            transfer.count = 0
            for row in range(first, stop):
                list_if(&transfer, row, not is_in_place(&transfer, row))
            run_spans(copy_from_slots, &transfer, transfer.count, cost_of(&transfer))
        return 0

    cdef ndarray merge(self, ndarray grads):
        cdef ndarray by_slot = bags.group(self.slots)[1], listed = new_indices(length(self.slots, 0))
        cdef Transfer transfer = transfer_of(self.kernels, grads, listed, self.slots)
        cdef ptrdiff_t entry, row
        cdef bint is_own, is_due
        for is_own in (True, False):  # A slot that is not its original's own row holds a repeat of one that is.
            transfer.count = 0
            for entry in range(length(by_slot, 0)):
                row = indices(by_slot)[entry]
                is_due = is_in_place(&transfer, transfer.slots[row]) == is_own
                list_if(&transfer, row, is_due & (not is_in_place(&transfer, row)))
            run_spans(add_to_slots, &transfer, transfer.count, cost_of(&transfer))
        return grads[:length(self.distinct, 0)]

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


cdef ptrdiff_t find_originals(const Kernels* kernels, ndarray matrix, ndarray originals) except -1:
    """For each row, itself or an earlier one that is equal and its own original. Returns the number of originals.

    Only the first row with a fingerprint is remembered. So a repeat may be missed, but the time is linear.
    """
    cdef ptrdiff_t row, found = 0, count = length(matrix, 0), itemsize = kernels.itemsize
    cdef ndarray suspects = new_indices(count)
    cdef Transfer transfer = transfer_of(kernels, matrix, suspects, originals)
    cdef int bits = (<object>count).bit_length() + 1
    cdef ndarray fingerprints = fingerprints_of(kernels, matrix), table = new_indices(<ptrdiff_t>1 << bits)
    cdef int64_t* seen = <int64_t*>memset(data(table), -1, cnp.PyArray_NBYTES(table))
    cdef uint64_t place, key, last_place = length(table, 0) - 1
    for row in range(count):
        key = key_of(fingerprints, row, itemsize)
        place = key * GOLDEN >> (64 - bits)
        while seen[place] >= 0 and key_of(fingerprints, seen[place], itemsize) != key:
            place = (place + 1) & last_place
        seen[place] = transfer.slots[row] = row if seen[place] < 0 else seen[place]
        list_if(&transfer, row, seen[place] != row)
    run_spans(disown_unequal, &transfer, transfer.count, cost_of(&transfer))
    for row in range(count):
        found += is_in_place(&transfer, row)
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
    cdef ptrdiff_t distinct = find_originals(kernels, matrix, slots)
    if count - distinct <= needed:
        return None
    cdef Repeats repeats = Repeats.__new__(Repeats)
    repeats.distinct = rows.gather(matrix, assign_slots(indices(slots), count, distinct))
    repeats.kernels, repeats.slots = kernels, slots
    return repeats
