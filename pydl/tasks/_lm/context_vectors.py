"""A vector for each word, close for words that stand beside the same words and are written alike."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pydl.tasks._lm.corpus import Tokens

RANK = 64
OVERSAMPLING = 8
POWER_ITERATIONS = 2
ENTRIES_AT_ONCE = 1 << 13
FORM_RANK, FORM_BUCKETS = 32, 4096
FORM_WEIGHTS = (0.6, 0.35, 0.35)  # Of capitals and digits, the last letter, and the last two.

Matrix = NDArray[np.float32]


class _SparseMatrix:
    """A square matrix from its non-zero entries."""

    def __init__(self, rows: NDArray[np.int64], columns: NDArray[np.int64], values: Matrix) -> None:
        order = np.argsort(rows, kind="stable")
        self._rows, self._columns, self._values = rows[order], columns[order], values[order]

    def __matmul__(self, dense: Matrix) -> Matrix:
        product = np.zeros_like(dense)
        for start in range(0, len(self._rows), ENTRIES_AT_ONCE):
            part = slice(start, start + ENTRIES_AT_ONCE)
            rows, firsts = np.unique(self._rows[part], return_index=True)
            product[rows] += np.add.reduceat(dense[self._columns[part]] * self._values[part, None], firsts)
        return product


def _principal_axes(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """The right singular vectors and the singular values of a tall matrix, largest first."""
    wide = matrix.astype(np.float64)
    squares, axes = np.linalg.eigh(wide.T @ wide)
    return axes[:, ::-1].astype(np.float32), np.sqrt(squares[::-1].clip(0)).astype(np.float32)


def _orthonormal(matrix: Matrix) -> Matrix:
    axes, scales = _principal_axes(matrix)
    return matrix @ (axes * np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1e-4 * scales[0]))


def _count_pairs(tokens: Tokens, vocabulary_size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each distinct word * vocabulary_size + previous word, and its count. `np.unique` would hold two copies."""
    pairs = tokens[1:].astype(np.int64)
    pairs *= vocabulary_size
    pairs += tokens[:-1]
    pairs.sort()
    is_first = np.ones(len(pairs), bool)
    np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:])
    firsts = np.flatnonzero(is_first)
    return pairs[firsts], np.diff(firsts, append=len(pairs))


def context_vectors(tokens: Tokens, vocabulary_size: int, seed: int) -> Matrix:
    """A low-rank SVD of the positive pointwise mutual information between each word and the one before it.

    It is (vocabulary_size, at most RANK), each row of length 1, or 0 for a word that has no context.
    """
    pairs, counts = _count_pairs(tokens, vocabulary_size)
    words, previous = np.divmod(pairs, vocabulary_size)
    expected = np.bincount(words, counts)[words] * np.bincount(previous, counts)[previous] / max(counts.sum(), 1)
    information = np.log(counts / expected).astype(np.float32)
    is_positive = information > 0
    words, previous, information = words[is_positive], previous[is_positive], information[is_positive]
    matrix, transposed = _SparseMatrix(words, previous, information), _SparseMatrix(previous, words, information)

    # Randomised subspace iteration (Halko, Martinsson and Tropp 2011).
    shape = (vocabulary_size, RANK + OVERSAMPLING)
    projected: Matrix = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for _ in range(POWER_ITERATIONS):
        projected = matrix @ _orthonormal(transposed @ _orthonormal(projected))
    vectors = projected @ _principal_axes(projected)[0][:, :RANK]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors


def _form_vectors(words: Sequence[str], seed: int) -> Matrix:
    """All that a rare word shows of its kind is often its capital or its ending."""
    table = np.random.default_rng(seed).standard_normal((FORM_BUCKETS, FORM_RANK), np.float32) / FORM_RANK**0.5
    forms = (
        (f"{word[0].isupper()} {word[0].isdigit()} {word.isupper()}", f"1 {word[-1:]}", f"2 {word[-2:]}")
        for word in words
    )
    buckets = np.array([[zlib.crc32(each.encode()) % FORM_BUCKETS for each in form] for form in forms])
    vectors: Matrix = np.einsum("f,wfd->wd", np.array(FORM_WEIGHTS, np.float32), table[buckets])
    return vectors


def word_vectors(tokens: Tokens, words: Sequence[str], seed: int) -> Matrix:
    """Each word's left context, right context and form, side by side."""
    contexts = [context_vectors(each, len(words), seed) for each in (tokens, tokens[::-1])]
    return np.hstack([*contexts, _form_vectors(words, seed)])
