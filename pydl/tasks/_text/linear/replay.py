"""Going on from a trained linear model, whose texts are gone.

Trees are trained anew, so their shape may change, and each label's leaf starts from its old weights. Made-up texts
stand in for the old ones: they place the old labels in the trees, and show the new labels what they are not. An SVM's
weights are a sum of its texts, so a label's positive weights say which terms those had, and their squares how many.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.matrix import SparseMatrix
from pydl.tasks._text.linear.calibration import Calibration, Floats
from pydl.tasks._text.linear.model import LinearModel
from pydl.tasks._text.linear.recipe import Recipe
from pydl.tasks._text.linear.steps import Arrays, SavedSteps
from pydl.tasks._text.linear.tfidf import Vectorizer, inverse_frequencies
from pydl.tasks._text.linear.training import FEWEST_TO_CALIBRATE, LinearTrainer
from pydl.tasks._text.linear.trees import LabelTree, Start, by_term
from pydl.tasks._text.texts import Ragged, Rows, Texts

TEXTS_FOR_A_SQUARE, MOST_FOR_A_LABEL = 3, 1 << 17
OWN_TERMS, OTHER_TERMS = 20, 50  # In a made-up text: drawn by its label's weights, and by how common they are.
PARENT_TERMS = 25  # Of the others, those that are drawn by its parent's weights instead.
OTHERS_LENGTH = 0.7  # Beside that of its own terms.
SHARPNESS = 1.5  # The power of a weight that its chance of being drawn goes with.
FLAT_RANKS = 30  # Zipf's law, with the commonest terms about equally likely.
TEXTS_AT_ONCE = 1 << 14


def continued(recipe: Recipe, old: LinearModel) -> Recipe:
    """With the terms that the old weights are of. A few new texts must not make a large model slow."""
    if len(old._trees[0].levels) > 1:
        recipe = recipe._replace(trees=len(old._trees), search=old._search)
    return recipe._replace(terms=old._vectorizer.settings, naive_bayes=None)


def _leaves(tree: LabelTree) -> Rows:
    """Each label's node."""
    return len(tree.scales) - len(tree.labels) + np.argsort(tree.labels)


def _weights_of(tree: LabelTree, nodes: Rows) -> tuple[Rows, NDArray[np.int32], NDArray[np.uint8]]:
    """For each weight of those nodes: which of them it belongs to, its term and its byte."""
    places = np.full(len(tree.scales) + 1, -1)  # The last is for a weight of no node, which a file may have.
    places[nodes] = np.arange(len(nodes))
    owners = places[np.minimum(tree.weights >> 8, len(tree.scales))]
    terms, is_own = np.repeat(np.arange(len(tree.bounds) - 1, dtype=np.int32), np.diff(tree.bounds)), owners >= 0
    return owners[is_own], terms[is_own], tree.weights[is_own].astype(np.uint8)


def _values_of(tree: LabelTree, nodes: Rows) -> Arrays:
    """As `_weights_of`, with values for the bytes, in the order of `nodes`."""
    owners, terms, codes = _weights_of(tree, nodes)
    order, q = np.argsort(owners, kind="stable"), codes.view(np.int8).astype(np.float32)
    return owners[order], terms[order], (tree.scales[nodes[owners]] * q * np.abs(q))[order]


def _with_old_leaves(tree: LabelTree, old: LabelTree, labels: Rows) -> LabelTree:
    """`tree`, with the leaves of `labels` as they are in `old`."""
    nodes, old_nodes = _leaves(tree)[labels], _leaves(old)[labels]
    others, keys = np.delete(np.arange(len(tree.scales)), nodes), []
    for source, there, here in ((tree, others, others), (old, old_nodes, nodes)):
        owners, terms, codes = _weights_of(source, there)
        keys.append((terms.astype(np.int64) << 32 | here[owners] << 8 | codes).view(np.uint64))
    tree.scales[nodes], tree.biases[nodes] = old.scales[old_nodes], old.biases[old_nodes]
    bounds, weights = by_term(np.concatenate(keys), len(tree.bounds) - 1)
    return tree._replace(bounds=bounds, weights=weights)


def _rescaling(old: NDArray[np.float32], new: NDArray[np.float32]) -> NDArray[np.float32]:
    """The factor for each term's weights that keeps about the same margins when its idf goes from `old` to `new`."""
    shares = 1 / (FLAT_RANKS + np.arange(len(old)))  # Of the texts that hold each term, up to a factor.
    lengths = np.sqrt((shares * new * new).sum() / max((shares * old * old).sum(), 1e-30))
    factors: NDArray[np.float32] = (lengths * old / new).astype(np.float32)
    return factors


def _unit(values: Floats) -> Floats:
    unit: Floats = values / np.maximum(np.sqrt((values * values).sum(1, keepdims=True)), 1e-30)
    return unit


def _vectors(own: Rows, others: Rows, idf: NDArray[np.float32]) -> Arrays:
    """The columns, values and sizes of rows of length 1. A term that was drawn twice counts once."""
    keys = np.sort(np.hstack([2 * own, 2 * others + 1]), 1)
    columns, is_other = keys >> 1, keys & 1
    is_first = np.diff(columns, prepend=-1) > 0
    values = idf[columns] * is_first.astype(np.float64)
    values = _unit(OTHERS_LENGTH * _unit(values * is_other) + _unit(values * (1 - is_other)))
    return columns[is_first].astype(np.int32), values[is_first].astype(np.float32), is_first.sum(1)


class _TermSampler:
    """Draws a node's terms by its positive weights. The arrays are as from `_values_of`, in any order."""

    def __init__(self, nodes: int, owners: Rows, terms: NDArray[np.int32], weights: NDArray[np.float32]) -> None:
        order = np.flatnonzero(weights > 0)[np.argsort(owners[weights > 0], kind="stable")]
        owners, positive, self._terms = owners[order], weights[order].astype(np.float64), terms[order]
        self.squares = np.bincount(owners, positive * positive, nodes)
        self._sums = np.append(0, np.cumsum(positive**SHARPNESS))
        self._firsts = owners.searchsorted(np.arange(nodes + 1))

    def __call__(self, nodes: Rows, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
        """(nodes, count). Each of the `nodes` must have such a weight."""
        first, stop, sums = self._firsts[nodes, None], self._firsts[nodes + 1, None], self._sums
        drawn = sums[first] + (sums[stop] - sums[first]) * rng.random((len(nodes), count))
        terms: NDArray[np.int32] = self._terms[np.clip(sums.searchsorted(drawn, "right") - 1, first, stop - 1)]
        return terms


def _made_up(tree: LabelTree, leaves: list[Arrays], idf: NDArray[np.float32], seed: int) -> tuple[Rows, list[Arrays]]:
    """The label of each made-up text, and their vectors in parts. `leaves` has the values of each tree's."""
    size, known = len(tree.labels), len(tree.bounds) - 1
    own = _TermSampler(size, *map(np.concatenate, zip(*leaves, strict=True)))
    counts = np.clip(np.round(TEXTS_FOR_A_SQUARE * own.squares / len(leaves)), 1, MOST_FOR_A_LABEL).astype(np.int64)
    labels = np.repeat(np.arange(size, dtype=np.int64), counts * (own.squares > 0))
    # A leaf knows only what tells it from its siblings, and its parent what they share. The root has no weights.
    above = int(tree.levels[-2]) if len(tree.levels) > 1 else 0
    parents = ((np.argsort(tree.labels) + 1) * max(above, 1) - 1) // size
    shared = _TermSampler(max(above, 1), *_values_of(tree, len(tree.scales) - size - above + np.arange(above)))
    rng, parts = np.random.default_rng(seed), list[Arrays]()
    for start in range(0, len(labels), TEXTS_AT_ONCE):
        part = labels[start : start + TEXTS_AT_ONCE]
        ranks = FLAT_RANKS * ((1 + known / FLAT_RANKS) ** rng.random((len(part), OTHER_TERMS)) - 1)
        others, has_parent = np.minimum(ranks.astype(np.int64), known - 1), shared.squares[parents[part]] > 0
        others[has_parent, :PARENT_TERMS] = shared(parents[part[has_parent]], PARENT_TERMS, rng)
        parts.append(_vectors(own(part, OWN_TERMS, rng).astype(np.int64), others, idf))
    return labels, parts


class ReplayTrainer(LinearTrainer):
    """`labels` begin with those of `old`. In the matrix, the made-up texts follow `texts`, and are never held out."""

    _most_folds = 1  # Each costs as much as the old model did.

    def __init__(
        self, texts: Texts, labels: list[str], recipe: Recipe, seed: int, steps: SavedSteps, old: LinearModel
    ) -> None:
        super().__init__(texts, labels, recipe, seed, steps)
        self._old, self._is_exclusive = old, self._is_exclusive and old._calibration.is_exclusive
        self._had_naive_bayes = not recipe.terms.repeat_weight and old.label_count == 2
        vectorizer = Vectorizer(recipe.terms, *self._merged_terms(old._vectorizer))
        leaves, known = [_values_of(tree, _leaves(tree)) for tree in old._trees], len(old._vectorizer.idf)
        self._is_rescaled = self._had_naive_bayes and len(labels) > 2
        if self._is_rescaled:  # An idf has replaced the ratios that the weights fit.
            factors = _rescaling(old._vectorizer.idf, vectorizer.idf[:known])
            leaves = [(owners, terms, values * factors[terms]) for owners, terms, values in leaves]
        replayed, parts = _made_up(old._trees[0], leaves, vectorizer.idf, seed)
        parts += self._start_from(leaves, texts.size + len(replayed))
        columns, values, bounds, width = vectorizer(texts).arrays()
        columns, values, lengths = map(np.concatenate, zip((columns, values, np.diff(bounds)), *parts, strict=True))
        del leaves, parts
        # No fold can take all the texts of an old term.
        new_counts = self._counts[~np.isin(self.hashes, old._vectorizer.hashes)]
        self.hashes, self._counts = vectorizer.hashes, np.pad(new_counts, (known, 0), constant_values=texts.size + 1)
        self._shared = vectorizer, SparseMatrix.from_arrays(columns, values, np.append(0, np.cumsum(lengths)), width)
        counts = np.concatenate([[0], self._targets.lengths, np.ones_like(replayed)])
        self._targets = Ragged.between(np.append(self._targets.joined(), replayed), np.cumsum(counts))

    def _merged_terms(self, old: Vectorizer) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """The old terms and then the new, with the idf of the old and the new texts together."""
        order = np.argsort(old.hashes)
        places = order[np.minimum(old.hashes.searchsorted(self.hashes, sorter=order), len(order) - 1)]
        is_new = old.hashes[places] != self.hashes
        places[is_new] = len(order) + np.arange(is_new.sum())
        hashes, counts, size = np.append(old.hashes, self.hashes[is_new]), np.zeros(len(order) + is_new.sum()), 0.0
        if not self._had_naive_bayes:  # The idf gives the counts, if the rarest term is taken to have been in one text.
            counts[: len(order)] = 2 * np.exp(np.minimum(old.idf.max() - old.idf, 30)) - 1
            size = float(counts.max())
        elif len(self._labels) == 2:  # The ratios tell these two labels apart, but no others.
            return hashes, np.append(old.idf, np.full(is_new.sum(), np.median(old.idf), np.float32))
        counts[places] += self._counts
        return hashes, inverse_frequencies(counts, round(size) + self._texts.size)

    def _start_from(self, leaves: list[Arrays], first_row: int) -> list[Arrays]:
        """The matrix's rows from `first_row` on: the weights of each old label in each old tree."""
        count, parts = self._old.label_count, list[Arrays]()
        new = 0, len(self._labels) - count
        for number, (tree, (owners, terms, weights)) in enumerate(zip(self._old._trees, leaves, strict=True)):
            parts.append((terms, weights, np.bincount(owners, minlength=count)))
            rows = np.arange(count, dtype=np.int32) + np.int32(first_row + number * count)
            self._starts.append(Start(np.pad(rows, new, constant_values=-1), np.pad(tree.biases[_leaves(tree)], new)))
        return parts

    def _models(self, kept: dict[str, Rows]) -> Iterator[tuple[Vectorizer, list[LabelTree]]]:
        """A label that no real text has keeps its old leaf, which other labels' texts would only wear down."""
        for (vectorizer, trees), rows in zip(super()._models(kept), kept.values(), strict=True):
            absent = np.setdiff1d(np.arange(self._old.label_count), self._targets.only(rows).joined())
            if len(absent) and not self._is_rescaled:
                trees = [_with_old_leaves(tree, old, absent) for tree, old in zip(trees, cycle(self._old._trees))]
            yield vectorizer, trees

    def _calibration(self, logits: Floats, is_right: NDArray[np.bool_]) -> Calibration:
        if len(logits) < FEWEST_TO_CALIBRATE and self._is_exclusive == self._old._calibration.is_exclusive:
            return self._old._calibration
        return super()._calibration(logits, is_right)
