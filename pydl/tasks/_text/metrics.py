"""Measuring a classifier's ranked labels against the right ones."""

import logging
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl.errors import FileFormatError
from pydl.io._examples.layout import shown
from pydl.tasks._text.texts import Ragged

logger = logging.getLogger("pydl")

MOST_CONFUSIONS = 20


class Guesses(NamedTuple):
    """The probabilities and ids of each text's likeliest labels, best first, and its right ones."""

    chances: NDArray[Any]
    found: NDArray[Any]
    right: Ragged


def check_labels_known(unknown: list[str], any_known: bool, labels: list[str], name: str) -> None:
    if not any_known:
        raise FileFormatError(f"{name}: none of its labels ({shown(unknown)}) is one of the model's ({shown(labels)}).")
    if unknown:
        logger.warning("%s: labels that were not in the training set count as misses: %s.", name, shown(unknown))


def best_threshold(chances: NDArray[Any], found: NDArray[Any], right: Ragged) -> float:
    """The hundredth with the best micro-F1, and among equals the nearest to a half."""
    thresholds, is_right, wanted = np.arange(1, 100) / 100, right.holds(found), right.lengths.sum()
    given, hits = (
        len(each) - np.searchsorted(np.sort(each), thresholds) for each in (chances.ravel(), chances[is_right])
    )
    return float(thresholds[np.lexsort((np.abs(thresholds - 0.5), -hits / (given + wanted)))[0]])


def f1_figures(wanted: Any, given: Any, hits: Any) -> dict[str, Any]:
    """From counts, or arrays of them. A share of nothing is 0."""
    wholes = {"precision": given, "recall": wanted, "f1": (wanted + given) / 2}
    return {name: hits / np.maximum(whole, 0.5) for name, whole in wholes.items()}


def f1_table(names: list[str], counts: NDArray[np.int64]) -> list[dict[str, Any]]:
    """A row for each name that occurs, the most wanted first. `counts` has the rows wanted, given, and both."""
    order = np.argsort(-counts[0], kind="stable")
    order = order[counts.sum(0)[order] > 0]
    figures = f1_figures(*counts[:, order]) | {"examples": counts[0, order]}
    columns = {"label": [names[label] for label in order.tolist()]} | {
        key: each.tolist() for key, each in figures.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class LabelMetrics:
    """Sums over batches. Labels that the model lacks are numbered after its own."""

    def __init__(self, labels: list[str], k: int, threshold: float | None) -> None:
        self._known, self._k, self._threshold = len(labels), k, threshold
        self._ids = {label: number for number, label in enumerate(labels)}
        self._examples, self._gain, self._hits_by_rank = 0, 0.0, np.zeros(k, np.int64)
        self._counts = np.zeros((3, len(labels)), np.int64)  # For each label: wanted, given, and both.
        self._confusions = Counter[tuple[int, int]]()

    @property
    def names(self) -> list[str]:
        return list(self._ids)

    def numbered(self, labels: Ragged, names: list[str]) -> Ragged:
        """`labels` are positions in `names`."""
        ids = np.array([self._ids.setdefault(name, len(self._ids)) for name in names], np.int32)
        if len(self._ids) > self._counts.shape[1]:
            self._counts = np.pad(self._counts, ((0, 0), (0, len(self._ids))))
        return labels._replace(values=ids[labels.values])

    def add(self, chances: NDArray[Any], found: NDArray[Any], right: Ragged) -> None:
        """`chances` and `found` are (texts, at least k), with the likeliest first."""
        is_right, is_likeliest = right.holds(found), np.broadcast_to(np.arange(found.shape[1]) == 0, found.shape)
        is_given = is_likeliest if self._threshold is None else chances >= np.float64(self._threshold)
        discounts = 1 / np.log2(np.arange(self._k) + 2)
        ideal = np.cumsum(discounts)[np.minimum(right.lengths, self._k) - 1]
        self._gain += float(((is_right[:, : self._k] * discounts).sum(1) / ideal).sum())
        self._hits_by_rank += is_right[:, : self._k].sum(0)
        self._examples += len(found)
        tallied = right.joined(), found[is_given], found[is_given & is_right]
        for counts, labels in zip(self._counts, tallied, strict=True):
            np.add.at(counts, labels, 1)
        missed = right.only(wrong := np.flatnonzero(~is_right[:, 0]))
        instead = np.repeat(found[wrong, 0], missed.lengths)
        self._confusions.update(zip(missed.joined().tolist(), instead.tolist(), strict=True))

    def check_known(self, name: str) -> None:
        names, known = self.names, self._known
        check_labels_known(names[known:], bool(self._counts[0, :known].any()), names[:known], name)

    def summary(self) -> dict[str, Any]:
        k, examples, ranked_hits = self._k, self._examples, int(self._hits_by_rank.sum())
        wanted, given, hits = self._counts[:, self._counts.any(0)]
        return {
            "accuracy": int(self._hits_by_rank[0]) / examples,
            f"precision_at_{k}": ranked_hits / (k * examples),
            f"recall_at_{k}": ranked_hits / int(wanted.sum()),
            f"ndcg_at_{k}": self._gain / examples,
            "micro_f1": float(2 * hits.sum() / (wanted + given).sum()),
            "macro_f1": float(np.mean(2 * hits / (wanted + given))),
            **({} if self._threshold is None else {"threshold": self._threshold}),
            "examples": examples,
            "unknown_labels": int(self._counts[0, self._known :].sum()),
        }

    def report(self) -> dict[str, list[dict[str, Any]]]:
        names = self.names
        return {
            "labels": f1_table(names, self._counts),
            "confusions": [
                {"label": names[label], "predicted": names[instead], "examples": count}
                for (label, instead), count in self._confusions.most_common(MOST_CONFUSIONS)
            ],
        }
