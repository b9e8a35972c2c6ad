"""A trained linear model: its search, and its part of a model's file."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.search import Forest
from pydl.tasks._networks import stored_record, stored_vector
from pydl.tasks._text.linear.calibration import Calibration, Floats
from pydl.tasks._text.linear.tfidf import TermSettings, Vectorizer
from pydl.tasks._text.linear.trees import MOST_LABELS_IN_ONE_NODE, LabelTree
from pydl.tasks._text.texts import Ragged, Texts

TREE_DTYPES: tuple[type[np.generic], ...] = (np.int64, np.int32, np.int64, np.uint32, np.float32, np.float32)


@dataclass(frozen=True)
class SearchSettings:
    beam: int
    sharpness: float

    def __post_init__(self) -> None:
        if not (1 <= self.beam < 1 << 24 and 0 < self.sharpness < 100):
            raise ValueError("its search settings are damaged")


class LinearModel:
    """Nothing in it changes once it is made, so threads may share it."""

    def __init__(
        self, vectorizer: Vectorizer, trees: list[LabelTree], search: SearchSettings, calibration: Calibration
    ) -> None:
        self._vectorizer, self._trees, self._search, self._calibration = vectorizer, trees, search, calibration
        self.label_count = len(trees[0].labels) if trees else 0
        self._forest = Forest(trees, self.label_count, len(vectorizer.hashes))
        # A softmax needs a label's rivals too.
        self.fewest_candidates = min(self.label_count, MOST_LABELS_IN_ONE_NODE) if calibration.is_exclusive else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return LinearModel, (self._vectorizer, self._trees, self._search, self._calibration)

    def topk(self, texts: Texts, k: int) -> tuple[Floats, NDArray[np.int32]]:
        """The probabilities and ids of each text's likeliest labels: `k` of them, or more."""
        matrix, search, rivals = self._vectorizer(texts), self._search, self.fewest_candidates
        wanted = rivals if self._calibration.is_exclusive else k
        labels, logits = self._forest.search(matrix, wanted, search.beam, search.sharpness)
        if k <= wanted:
            return self._calibration(logits), labels
        # The rivals share all the probability, whatever `k` is. A wider search only ranks the labels after them.
        wider, _ = self._forest.search(matrix, k, search.beam, search.sharpness)
        is_rival = Ragged.between(labels.ravel(), np.arange(len(labels) + 1) * rivals).holds(wider)
        others = np.take_along_axis(wider, np.argsort(is_rival, 1, kind="stable")[:, : k - rivals], 1)
        return np.hstack([self._calibration(logits), np.zeros(others.shape)]), np.hstack([labels, others])

    def contents(self) -> dict[str, Any]:
        return {
            "settings": {"model": "linear"},
            "terms": asdict(self._vectorizer.settings),
            "hashes": self._vectorizer.hashes,
            "idf": self._vectorizer.idf,
            "trees": [tree._asdict() for tree in self._trees],
            "search": asdict(self._search),
            "calibration": asdict(self._calibration),
            "weights": {},
        }


def stored_model(contents: dict[str, Any], label_count: int) -> LinearModel:
    """The `Forest` checks the trees' arrays against each other."""
    terms = stored_vector(contents, "hashes", np.uint64), stored_vector(contents, "idf", np.float32)
    vectorizer = Vectorizer(stored_record(TermSettings, contents, "terms"), *terms)
    if not isinstance(contents["trees"], list) or not all(isinstance(tree, dict) for tree in contents["trees"]):
        raise ValueError("its trees are damaged")
    trees = [
        LabelTree(*(stored_vector(tree, *field) for field in zip(LabelTree._fields, TREE_DTYPES, strict=True)))
        for tree in contents["trees"]
    ]
    search = stored_record(SearchSettings, contents, "search")
    model = LinearModel(vectorizer, trees, search, stored_record(Calibration, contents, "calibration"))
    if model.label_count != label_count:
        raise ValueError("its trees do not match its labels")
    return model
