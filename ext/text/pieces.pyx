# cython: boundscheck=False, wraparound=False
"""Cutting a word into the pieces of a subword vocabulary. Stored models depend on this rule."""

cdef enum:
    LONGEST = 16

LONGEST_PIECE = LONGEST


def longest_matches(str word not None, frozenset pieces not None):
    """From the left, always the longest of `pieces` that comes next, or one character where none does."""
    cdef list found = []
    cdef Py_ssize_t stop, start = 0, size = len(word)
    while start < size:
        stop = min(start + LONGEST, size)
        while stop > start + 1 and word[start:stop] not in pieces:
            stop -= 1
        found.append(word[start:stop])
        start = stop
    return found
