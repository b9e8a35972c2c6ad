"""From labelled texts to a linear model: validation on held-out texts, and then training on all of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.matrix import SparseMatrix
from pydl._core.linear.search import Forest
from pydl.tasks._text.holding_out import FEWEST_TO_VALIDATE, FOLDS, MOST_IN_A_FOLD, folds
from pydl.tasks._text.linear.calibration import Calibration, Floats, fitted
from pydl.tasks._text.linear.model import LinearModel
from pydl.tasks._text.linear.recipe import MOST_TERMS, Recipe
from pydl.tasks._text.linear.steps import Arrays, SavedSteps
from pydl.tasks._text.linear.tfidf import Vectorizer, inverse_frequencies
from pydl.tasks._text.linear.trees import MOST_LABELS_IN_ONE_NODE, LabelTree, Start, TreeTrainer, forests
from pydl.tasks._text.metrics import Guesses
from pydl.tasks._text.texts import Rows, Texts

FEWEST_TO_CALIBRATE = 200  # With fewer texts, folds or an old calibration are the better guess.
CANDIDATES = 32  # The labels of a held-out text that calibration learns from, where they do not exclude each other.


class Trained(NamedTuple):
    """`calibrated_on` and `reported` differ only where the validation texts that were given are too few."""

    model: LinearModel
    calibrated_on: Guesses | None
    reported: Guesses | None


class LinearTrainer:
    _most_folds = FOLDS

    def __init__(self, texts: Texts, labels: list[str], recipe: Recipe, seed: int, steps: SavedSteps) -> None:
        self._texts, self._labels, self._recipe, self._seed, self._steps = texts, labels, recipe, seed, steps
        self._targets = texts.labels_as(labels)
        self._is_exclusive = not texts.has_several_labels
        hashes, counts = recipe.terms.terms(texts).counted(recipe.min_count)
        self.hashes, self._counts = hashes[:MOST_TERMS].copy(), counts[:MOST_TERMS]
        self._shared: tuple[Vectorizer, SparseMatrix] | None = None
        self._starts: list[Start] = []

    def _features(self, rows: Rows) -> tuple[Vectorizer, SparseMatrix]:
        """The vectors of all the texts. They may depend on the labels of `rows`, but on no others."""
        if self._shared:
            return self._shared
        if self._recipe.naive_bayes:
            classes = (self._texts.only(rows[self._targets.values[self._targets.starts[rows]] == c]) for c in (0, 1))
            weights = self._recipe.naive_bayes.weights(self._recipe.terms, self.hashes, *classes)
        else:
            weights = inverse_frequencies(self._counts, self._texts.size)
        vectorizer = Vectorizer(self._recipe.terms, self.hashes, weights)
        features = vectorizer, vectorizer(self._texts)
        self._shared = None if self._recipe.naive_bayes else features
        return features

    def _calibration(self, logits: Floats, is_right: NDArray[np.bool_]) -> Calibration:
        return fitted(logits, is_right, self._is_exclusive)

    def _models(self, kept: dict[str, Rows]) -> Iterator[tuple[Vectorizer, list[LabelTree]]]:
        """One for each set of rows, with any that follow the texts'. Only workers gain by training several at once."""
        seeds = np.random.default_rng(self._seed).integers(1 << 63, size=self._recipe.trees).tolist()
        more, labels = np.arange(self._texts.size, len(self._targets.starts)), len(self._labels)
        for names in [list(kept)] if self._steps.processes > 1 else [[name] for name in kept]:
            features = [self._features(kept[name]) for name in names]
            trainers = [
                TreeTrainer(name, matrix, self._targets, np.append(kept[name], more), labels)
                for name, (_, matrix) in zip(names, features, strict=True)
            ]
            trained = forests(trainers, self._recipe.solver, seeds, self._starts, self._steps)
            del trainers
            while trained:  # So that nothing here keeps a model that the caller is done with.
                yield features.pop(0)[0], trained.pop(0)

    def _ranked(self, matrix: SparseMatrix, trees: list[LabelTree]) -> tuple[NDArray[np.int32], Floats]:
        k, search = MOST_LABELS_IN_ONE_NODE if self._is_exclusive else CANDIDATES, self._recipe.search
        forest = Forest(trees, len(self._labels), len(self.hashes))
        return forest.search(matrix, min(k, len(self._labels)), search.beam, search.sharpness)

    def _held_out(self, vectorizer: Vectorizer, trees: list[LabelTree], rows: Rows) -> Arrays:
        """The likeliest labels and their logits for a fold's texts, and which texts those are."""
        rows = rows[:MOST_IN_A_FOLD]
        return *self._ranked(vectorizer.held_out(self._texts.only(rows), self._counts), trees), rows

    def train(self, valid: Texts | None, say: Callable[[str], None]) -> Trained:
        """Unless `valid` has enough texts, models of their own are trained to be validated, if the texts allow it."""
        given, rows = valid.size if valid else 0, np.arange(self._texts.size)
        is_enough = given >= max(min(FEWEST_TO_CALIBRATE, len(rows)), FEWEST_TO_VALIDATE)
        splits = [] if is_enough else folds(self._texts, self._seed, self._most_folds)
        say("training without some of the texts, to validate on them, and then on all" if splits else "training")
        kept = {f"fold {number}": np.delete(rows, held) for number, held in enumerate(splits)}
        models = self._models(kept | {"all": rows})
        parts = [self._held_out(*next(models), held) for held in splits]
        (vectorizer, trees), measured = next(models), []
        if parts:
            found, logits, held = map(np.concatenate, zip(*parts, strict=True))
            measured.append((found, logits, self._targets.only(held)))
        if valid:
            measured.append((*self._ranked(vectorizer(valid), trees), valid.labels_as(self._labels)))
        if is_calibrated := bool(parts) or given >= FEWEST_TO_VALIDATE:
            found, logits, right = measured[0]
            calibration = self._calibration(logits, right.holds(found))
        else:
            calibration = self._calibration(np.zeros((0, 1)), np.zeros((0, 1), bool))
        results = [Guesses(calibration(logits), found, right) for found, logits, right in measured]
        model = LinearModel(vectorizer, trees, self._recipe.search, calibration)
        return Trained(model, results[0] if is_calibrated else None, results[-1] if results else None)
