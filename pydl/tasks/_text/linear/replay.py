"""Going on from a trained linear model, whose texts are gone: made-up ones, drawn from its weights, stand in for them.

An SVM's weights are a sum of its texts, so a label's positive weights say which terms its texts had, and their squared
length about how many it took. Trees are then trained anew on those and the new texts, so their shape may change.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.matrix import SparseMatrix
from pydl.tasks._text.linear.calibration import Calibration, Floats
from pydl.tasks._text.linear.model import LinearModel
from pydl.tasks._text.linear.recipe import Recipe
from pydl.tasks._text.linear.steps import Arrays, SavedSteps
from pydl.tasks._text.linear.tfidf import Vectorizer, inverse_frequencies
from pydl.tasks._text.linear.training import LinearTrainer
from pydl.tasks._text.texts import Ragged, Rows, Texts

# A label's made-up texts for each unit of its squared weights, and the terms of each that are drawn by those weights.
# A tree keeps only its large weights, and a single node nearly all, which take more to convey.
IN_A_TREE, IN_ONE_NODE = (4, 15), (16, 40)
MOST_FOR_A_LABEL = 1 << 17
OTHER_TERMS, OTHERS_LENGTH = 50, 0.7  # Those drawn by how common they are, and their length beside its own terms'.
SHARPNESS = 1.5  # The power of a weight that its chance of being drawn goes with.
FLAT_RANKS = 30  # Zipf's law, with the commonest terms about equally likely.
TEXTS_AT_ONCE = 1 << 14
FEWEST_TO_CALIBRATE = 200  # With fewer validation texts, the old calibration and threshold are the better guess.


def continued(recipe: Recipe, old: LinearModel) -> Recipe:
    """With the terms that the old weights are of. A few new texts must not make a large model slow."""
    if len(old._trees[0].levels) > 1:
        recipe = recipe._replace(trees=len(old._trees), search=old._search)
    return recipe._replace(terms=old._vectorizer.settings, naive_bayes=None)


def _positive_weights(model: LinearModel) -> tuple[Rows, Rows, Floats]:
    """The label, the term and the value of each, from the leaves of all the trees, in order of label."""
    found = []
    for tree in model._trees:
        first_leaf, nodes = len(tree.scales) - len(tree.labels), (tree.weights >> 8).astype(np.int64)
        codes = tree.weights.astype(np.uint8).view(np.int8)
        places = np.flatnonzero((nodes >= first_leaf) & (nodes < len(tree.scales)) & (codes > 0))
        values = np.abs(tree.scales[nodes[places]]) * codes[places].astype(np.float64) ** 2
        found.append((tree.labels[nodes[places] - first_leaf], tree.bounds.searchsorted(places, "right") - 1, values))
    labels, terms, values = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(labels, kind="stable")
    return labels[order], terms[order], values[order]


def _unit(values: Floats) -> Floats:
    unit: Floats = values / np.maximum(np.sqrt((values * values).sum(1, keepdims=True)), 1e-30)
    return unit


def _vectors(own: Rows, others: Rows, idf: NDArray[np.float32]) -> tuple[NDArray[np.int32], NDArray[np.float32], Rows]:
    """The columns, values and lengths of rows of length 1. A term that was drawn twice counts once."""
    keys = np.sort(np.hstack([2 * own, 2 * others + 1]), 1)
    columns, is_other = keys >> 1, keys & 1
    is_first = np.diff(columns, prepend=-1) > 0
    values = idf[columns] * is_first.astype(np.float64)
    values = _unit(OTHERS_LENGTH * _unit(values * is_other) + _unit(values * (1 - is_other)))
    return columns[is_first].astype(np.int32), values[is_first].astype(np.float32), is_first.sum(1)


def made_up(model: LinearModel, idf: NDArray[np.float32], seed: int) -> tuple[Rows, list[Arrays]]:
    """The label of each made-up text, and their vectors in parts."""
    owners, terms, weights = _positive_weights(model)
    rate, own_terms = IN_A_TREE if len(model._trees[0].levels) > 1 else IN_ONE_NODE
    squares = np.bincount(owners, weights * weights, model.label_count) / len(model._trees)
    counts = np.clip(np.round(rate * squares), 1, MOST_FOR_A_LABEL).astype(np.int64) * (squares > 0)
    labels = np.repeat(np.arange(model.label_count, dtype=np.int64), counts)
    rng, parts = np.random.default_rng(seed), list[Arrays]()
    sums, firsts = np.append(0, np.cumsum(weights**SHARPNESS)), owners.searchsorted(np.arange(model.label_count + 1))
    known = len(model._vectorizer.hashes)
    for start in range(0, len(labels), TEXTS_AT_ONCE):
        part = labels[start : start + TEXTS_AT_ONCE, None]
        first, stop = firsts[part], firsts[part + 1]
        drawn = sums[first] + (sums[stop] - sums[first]) * rng.random((len(part), own_terms))
        own = terms[np.clip(sums.searchsorted(drawn, "right") - 1, first, stop - 1)]
        ranks = FLAT_RANKS * ((1 + known / FLAT_RANKS) ** rng.random((len(part), OTHER_TERMS)) - 1)
        parts.append(_vectors(own, np.minimum(ranks.astype(np.int64), known - 1), idf))
    return labels, parts


class ReplayTrainer(LinearTrainer):
    """`labels` begin with those of `old`. The made-up texts come after `texts`, and are never held out."""

    def __init__(
        self, texts: Texts, labels: list[str], recipe: Recipe, seed: int, steps: SavedSteps, old: LinearModel
    ) -> None:
        super().__init__(texts, labels, recipe, seed, steps)
        self._old, self._is_exclusive = old, self._is_exclusive and old._calibration.is_exclusive
        vectorizer = Vectorizer(recipe.terms, *self._merged_terms(old._vectorizer))
        replayed, parts = made_up(old, vectorizer.idf, seed)
        columns, values, bounds, width = vectorizer(texts).arrays()
        columns, values, lengths = map(np.concatenate, zip((columns, values, np.diff(bounds)), *parts, strict=True))
        del parts
        self.hashes = vectorizer.hashes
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
        if (
            old.settings.repeat_weight
        ):  # The idf gives the counts, if the rarest term is taken to have been in one text.
            counts[: len(order)] = 2 * np.exp(np.minimum(old.idf.max() - old.idf, 30)) - 1
            size = float(counts.max())
        elif len(self._labels) == 2:  # Naive Bayes ratios, which tell these two labels apart but no others.
            return hashes, np.append(old.idf, np.full(is_new.sum(), np.median(old.idf), np.float32))
        counts[places] += self._counts
        return hashes, inverse_frequencies(counts, round(size) + self._texts.size)

    def _folds(self) -> Iterator[tuple[Rows, Rows]]:
        """Each costs as much as the old model did."""
        return islice(super()._folds(), 1)

    def _calibration(self, logits: Floats, is_right: NDArray[np.bool_]) -> Calibration:
        if len(logits) < FEWEST_TO_CALIBRATE and self._is_exclusive == self._old._calibration.is_exclusive:
            return self._old._calibration
        return super()._calibration(logits, is_right)
