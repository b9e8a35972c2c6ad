"""Labelled texts as batches, and the loss on one."""

from collections.abc import Iterator
from heapq import heapreplace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor.tensor import Tensor
from pydl.models import TextClassifier
from pydl.tasks._text.texts import Ragged

NO_LABEL = -100

Batch = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]


class TextBatches:
    """(targets, lengths, tokens), as a TextClassifier takes them. With a `seed`, each pass has an order of its own."""

    unit = "examples"  # What the loss's weight counts, for the progress line.

    def __init__(self, tokens: Ragged, labels: Ragged, batch_size: int, seed: int | None = None) -> None:
        self._tokens, self._batch_size, self._seed = tokens, batch_size, seed
        self._labels = labels._replace(values=np.where(labels.values < 0, NO_LABEL, labels.values))
        self._epoch = self._done = 0
        self.fingerprint: dict[str, object] = {}

    def __len__(self) -> int:
        return -(-len(self._tokens.starts) // self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        order, size = np.arange(len(self._tokens.starts)), self._batch_size
        if self._seed is None:
            self._done = 0
        else:
            np.random.default_rng([self._seed, self._epoch]).shuffle(order)
        for start in range(self._done * size, len(order), size):
            rows = order[start : start + size]
            tokens = self._tokens.only(rows)
            self._done += 1
            yield self._labels.only(rows).padded(NO_LABEL), tokens.lengths, tokens.joined()
        self._epoch, self._done = self._epoch + 1, 0

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch, "done": self._done}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._epoch, self._done = state_dict["epoch"], state_dict["done"]


def split_texts(batch: Batch, parts: int = 2) -> list[Batch]:
    """For the trainer, which cannot know where a text ends among the tokens. The parts take about equally long."""
    targets, lengths, tokens = batch
    texts, owners = Ragged.end_to_end(tokens, lengths), np.empty(len(lengths), np.int64)
    loads = [(0, part) for part in range(parts)]
    for row in np.argsort(-lengths, kind="stable").tolist():  # The longest text left goes to the lightest part.
        load, owners[row] = loads[0]
        heapreplace(loads, (load + int(lengths[row]) + 1, loads[0][1]))
    shares = (np.flatnonzero(owners == part) for part in range(parts))
    return [(targets[rows], lengths[rows], texts.only(rows).joined()) for rows in shares]


def label_loss(model: TextClassifier, targets: Tensor, lengths: Tensor, tokens: Tensor) -> dict[str, Any]:
    device = model.output.weight.device
    features, targets = model(tokens.to(device), lengths.to(device)), targets.to(device)
    results = {"loss": model.loss(features, targets), "weight": len(targets)}
    if not model.training:  # In a tree, finding the best label costs more than the loss does.
        results["accuracy"] = (model.topk(features, 1)[1] == targets).any(1).float().mean()
    return results
