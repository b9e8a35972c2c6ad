# cython: boundscheck=False, wraparound=False
"""Texts as TF-IDF vectors of words, runs of words, and runs of characters. docs/file-formats.md has the formulas."""
import numpy as np

from pydl.errors import ArgumentError

cimport cython
from libc.math cimport logf, sqrtf
from libc.stdint cimport int32_t, int64_t, uint64_t

from pydl._core.linear.matrix cimport Entry, SparseMatrix, new_matrix, normalise
from pydl._core.text cimport NgramIndex, Slot, _Table, check_texts, extended


cdef extern from *:
    void __builtin_prefetch(const void* address)


cdef enum:
    WORDS, WORD_RUNS, CHARACTER_RUNS, KINDS
cdef enum:
    LONGEST_RUN = 8
    SPELLED = 32  # Characters of a word. The rest of a longer one has no runs.


@cython.final
cdef class Terms:
    """The terms of texts. Text t is tokens[starts[t]:stops[t]], and a token is a position in `words`.

    They are words, runs of 2 to `ngrams` words, and runs of `shortest` to `longest` characters within each of the
    first `lead` words, which has a space at each end for that.
    """

    cdef const int32_t[::1] tokens
    cdef const int64_t[::1] starts, stops
    cdef const uint64_t[::1] word_hashes
    cdef tuple words
    cdef Py_ssize_t ngrams, shortest, longest, lead
    # One text's terms of one kind, and the position of the word that each starts in.
    cdef uint64_t[::1] keys
    cdef int64_t[::1] positions
    cdef Py_ssize_t count

    def __cinit__(
        self, const int32_t[::1] tokens not None, const int64_t[::1] starts not None, const int64_t[::1] stops not None,
        words, const uint64_t[::1] word_hashes not None,
        Py_ssize_t ngrams, Py_ssize_t shortest, Py_ssize_t longest, Py_ssize_t lead,
    ):
        self.tokens, self.starts, self.stops, self.word_hashes = tokens, starts, stops, word_hashes
        self.words, self.ngrams, self.shortest, self.longest, self.lead = tuple(words), ngrams, shortest, longest, lead
        if not (1 <= ngrams <= LONGEST_RUN and 1 <= shortest <= longest <= LONGEST_RUN and lead >= 0):
            raise ArgumentError(f"terms: a run has 1 to {<int>LONGEST_RUN} items, and `lead` cannot be negative.")
        check_texts(tokens, starts, stops, min(len(self.words), word_hashes.shape[0]))
        self.keys, self.positions = np.empty(1024, np.uint64), np.empty(1024, np.int64)

    cdef inline int add(self, uint64_t key, Py_ssize_t position, _Table table) except -1:
        if self.count == self.keys.shape[0]:
            self.keys, self.positions = np.tile(self.keys, 2), np.tile(self.positions, 2)
        __builtin_prefetch(table.home(key))
        self.keys[self.count], self.positions[self.count] = key, position
        self.count += 1
        return 0

    cdef int add_character_runs(self, str word, Py_ssize_t position, _Table table) except -1:
        cdef uint64_t[SPELLED + 2] characters
        cdef Py_ssize_t first, last, size = min(len(word), <Py_ssize_t>SPELLED) + 2
        cdef uint64_t key
        characters[0] = characters[size - 1] = 32
        for first in range(size - 2):
            characters[first + 1] = <Py_UCS4>word[first]
        for first in range(size):
            key = 0
            for last in range(first, min(first + self.longest, size)):
                key = extended(key, characters[last])
                if last - first + 1 >= self.shortest:
                    self.add(key, position, table)
        return 0

    cdef int find(self, Py_ssize_t text, int kind, _Table table) except -1:
        """Fill `keys` and `positions`. The keys' slots are fetched meanwhile, as each is a cache miss."""
        cdef Py_ssize_t first, last, start = self.starts[text], stop = self.stops[text]
        cdef uint64_t key
        self.count = 0
        if kind == CHARACTER_RUNS:
            for first in range(min(stop - start, self.lead)):
                self.add_character_runs(<str?>self.words[self.tokens[start + first]], first, table)
            return 0
        for first in range(start, stop):
            key = self.word_hashes[self.tokens[first]]
            if kind == WORDS:
                self.add(key, first - start, table)
                continue
            for last in range(first + 1, min(first + self.ngrams, stop)):
                key = extended(key, self.word_hashes[self.tokens[last]])
                self.add(key, first - start, table)
        return 0

    def counted(self, int32_t min_count):
        """The hashes of the terms that at least `min_count` texts hold, commonest first, and how many hold each."""
        cdef _Table table = _Table()
        cdef Py_ssize_t text
        cdef int kind
        table.reserve(1)
        for text in range(self.starts.shape[0]):
            for kind in range(KINDS):
                self.find(text, kind, table)
                table.tally(&self.keys[0], self.count, text)
        return table.commonest(min_count)

    def counts_of(self, NgramIndex index not None, Py_ssize_t size):
        """How many texts hold each of the first `size` terms of `index`."""
        cdef int32_t[:, ::1] counts = np.zeros((size, 2), np.int32)  # Beside each, the last text that held it, from 1.
        cdef Py_ssize_t text, i, term
        cdef int kind
        for text in range(self.starts.shape[0]):
            for kind in range(KINDS):
                self.find(text, kind, index.table)
                for i in range(self.count):
                    term = index.table.find(self.keys[i]).value - 1
                    if 0 <= term < size:
                        counts[term, 0] += counts[term, 1] <= text
                        counts[term, 1] = text + 1
        return np.asarray(counts)[:, 0]

    def vectors(
        self, NgramIndex index not None, const float[::1] idf not None, tuple norms not None,
        float emphasis, float floor,
    ):
        """A row for each text, scaled to length 1, whose three kinds of term have lengths in the ratio `norms`.

        A term's value starts as idf (1 + ln count) (1 + emphasis / (8 + position of its first word)). Those
        that end below `floor` times the root mean square of their row are dropped.
        """
        cdef SparseMatrix matrix = new_matrix(self.starts.shape[0], idf.shape[0])
        cdef double[KINDS] lengths = norms
        cdef Py_ssize_t text, used, size, i
        cdef float least
        cdef Entry* row
        cdef int kind
        for text in range(self.starts.shape[0]):
            used = 0
            for kind in range(KINDS):
                self.find(text, kind, index.table)
                row = matrix.room_for(used + self.count)
                size = self.weigh(index.table, &idf[0], idf.shape[0], emphasis, row + used)
                normalise(row + used, size, lengths[kind])
                used += size
            normalise(row, used, 1)
            size, least = 0, floor / sqrtf(max(used, 1))
            for i in range(used):
                row[size] = row[i]
                size += row[i].value > least
            matrix.end_row(size)
        return matrix

    cdef Py_ssize_t weigh(self, _Table table, const float* idf, Py_ssize_t size, float emphasis, Entry* row) noexcept:
        """An entry for each distinct known key. Slots are marked meanwhile, so this must not let go of the GIL."""
        cdef Py_ssize_t i, count = 0
        cdef Slot* slot
        for i in range(self.count):
            slot = table.find(self.keys[i])
            if slot.last_text:
                row[slot.last_text - 1].value += 1
            elif 0 < slot.value <= size:
                __builtin_prefetch(idf + slot.value - 1)
                row[count] = Entry(slot.value - 1, 1)
                self.keys[count], self.positions[count] = slot - table.slots, self.positions[i]
                count += 1
                slot.last_text = count
        for i in range(count):
            table.slots[self.keys[i]].last_text = 0
            if row[i].value > 1:
                row[i].value = 1 + logf(row[i].value)
            row[i].value *= idf[row[i].column] * (1 + emphasis / (8 + self.positions[i]))
        return count
