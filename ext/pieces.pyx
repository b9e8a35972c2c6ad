# cython: boundscheck=False, wraparound=False
"""Byte-pair encoding: cutting a word into the pieces of a subword vocabulary. Stored models depend on these rules."""
from libc.stdint cimport INT64_MAX, int64_t

cdef enum:
    SPAN = 128  # Merging takes quadratic time, and a line of Chinese is one word.

LONGEST_SPAN = SPAN


cdef inline int64_t rank_of(dict ranks, list pieces, Py_ssize_t i) except? -1:
    """Of the piece that merging `pieces[i]` with the next would make."""
    rank = ranks.get(<str>pieces[i] + <str>pieces[i + 1])
    return INT64_MAX if rank is None else rank


cdef list merged_span(str span, dict ranks):
    cdef int64_t[SPAN] pair_ranks
    cdef list pieces = list(span)
    cdef Py_ssize_t i, best, pairs = len(pieces) - 1
    for i in range(pairs):
        pair_ranks[i] = rank_of(ranks, pieces, i)
    while pairs > 0:
        best = 0
        for i in range(1, pairs):
            if pair_ranks[i] < pair_ranks[best]:
                best = i
        if pair_ranks[best] == INT64_MAX:
            break
        pieces[best] = <str>pieces[best] + <str>pieces.pop(best + 1)
        pairs -= 1
        for i in range(best, pairs):
            pair_ranks[i] = pair_ranks[i + 1]
        for i in range(max(best - 1, 0), min(best + 1, pairs)):
            pair_ranks[i] = rank_of(ranks, pieces, i)
    return pieces


def merged(str word not None, dict ranks not None):
    """The characters of `word`, with neighbours merged for as long as any two make a piece that has a rank.

    The lowest rank goes first, and of equals the leftmost. No piece crosses a multiple of LONGEST_SPAN characters.
    """
    cdef list pieces = []
    for start in range(0, len(word), SPAN):
        pieces += merged_span(word[start:start + SPAN], ranks)
    return pieces
