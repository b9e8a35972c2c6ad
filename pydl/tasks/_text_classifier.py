"""A trained text classifier with its n-grams and labels: its file, and what can be done with it."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pydl import io
from pydl._core.ops.creation import from_numpy
from pydl.autograd import no_grad
from pydl.errors import DTypeError, FileFormatError, MissingFileError
from pydl.io import Example, TextLayout, read_examples
from pydl.io._files import PathArgument
from pydl.io._layout import shown
from pydl.models import BagOfNgrams, StackedLSTM, TextClassifier, TextCNN
from pydl.nn._module import in_mode
from pydl.nn._tree import Tree
from pydl.tasks._networks import built_around, stored_record, stored_tree, stored_vector
from pydl.tasks._runs import MODEL_FILE, check_counts, counted_aloud
from pydl.tasks._texts import Features, Texts, tokenised

logger = logging.getLogger("pydl")

MODEL_VERSION = 1
NETWORKS = {"bag": BagOfNgrams, "cnn": TextCNN, "lstm": StackedLSTM}
MAX_NGRAMS = 8
EXAMPLES_AT_ONCE, BATCH_SIZE = 4096, 64

Prediction: TypeAlias = list[tuple[str, float]]


@dataclass(frozen=True)
class Settings:
    """With the n-grams, the labels and the weights, all that is needed to build the network again."""

    model: str
    softmax: str
    ngrams: int  # 0 for a network that reads words in order.
    hidden: int
    dropout: float

    def build(self, vocabulary_size: int, labels: int | Tree) -> TextClassifier:
        network: TextClassifier = NETWORKS[self.model](
            vocabulary_size, labels, hidden=self.hidden, dropout=self.dropout
        )
        return network


def _chunks(examples: Iterable[Example]) -> Iterator[list[Example]]:
    rest = iter(examples)
    while chunk := list(islice(rest, EXAMPLES_AT_ONCE)):
        yield chunk


def _fits(path: PathArgument, layout: TextLayout, known: set[str] | None) -> bool:
    try:
        with closing(read_examples(path, layout, known_labels=known)) as examples:
            next(examples)
    except FileFormatError:
        return False
    return True


def check_labels_known(unknown: list[str], any_known: bool, labels: list[str], name: str) -> None:
    if not any_known:
        raise FileFormatError(f"{name}: none of its labels ({shown(unknown)}) is one of the model's ({shown(labels)}).")
    if unknown:
        logger.warning("%s: labels that were not in the training set count as misses: %s.", name, shown(unknown))


class TrainedTextClassifier:
    """What `train_text` and `load` return. Only they make one. `model` is the network, a `TextClassifier`."""

    def __init__(
        self, model: TextClassifier, features: Features, labels: list[str], settings: Settings, layout: TextLayout
    ) -> None:
        self.model = model.eval()
        self._features, self._labels, self._settings, self._layout = features, labels, settings, layout

    @property
    def labels(self) -> list[str]:
        """The labels, by id: the commonest first."""
        return list(self._labels)

    def _topk(self, texts: Texts, k: int) -> tuple[NDArray[Any], NDArray[Any]]:
        tokens, device, results = self._features.encode(texts), self.model.output.weight.device, []
        with no_grad(), in_mode(self.model, training=False):
            for start in range(0, texts.size, BATCH_SIZE):
                batch = tokens.only(np.arange(start, min(start + BATCH_SIZE, texts.size)))
                features = self.model(from_numpy(batch.joined()).to(device), from_numpy(batch.lengths).to(device))
                results.append(
                    [each.numpy(force=True) for each in self.model.topk(features, min(k, len(self._labels)))]
                )
        log_probs, labels = map(np.concatenate, zip(*results, strict=True))
        return np.exp(log_probs), labels

    def _read(self, path: PathArgument, layout: TextLayout | None, known: set[str] | None) -> Iterator[Example]:
        """Without a layout, the training file's is tried first, so that its flags need not be repeated."""
        if layout is None and self._layout != TextLayout() and os.path.isfile(path):
            # Texts to predict may lack the label column, and another format has no columns at all.
            unlabelled = [] if known is None else [replace(self._layout, label_column=None)]
            choices = [self._layout, *unlabelled, TextLayout(label_separator=self._layout.label_separator)]
            layout = next((each for each in choices if _fits(path, each, known)), self._layout)
        return read_examples(path, layout, known_labels=known)

    def evaluate(
        self, path: PathArgument, *, k: int = 1, layout: TextLayout | None = None, progress: bool = False
    ) -> dict[str, float]:
        """Measure the model on labelled texts.

        `accuracy` is the share of texts whose likeliest label is right. `precision_at_<k>` is the share of the `k`
        likeliest labels that are right, and `recall_at_<k>` the share of the right labels that are among them.
        """
        check_counts(k=k)
        examples = firsts = hits = wanted = unknown = 0
        known, new = set(self._labels), dict[str, None]()
        for chunk in counted_aloud(_chunks(self._read(path, layout, None)), progress):
            texts = tokenised(chunk)
            labels, found = texts.labels_as(self._labels), self._topk(texts, k)[1]
            is_hit = np.repeat(found, labels.lengths, 0) == labels.values[:, None]
            examples, firsts, hits = examples + len(chunk), firsts + int(is_hit[:, 0].sum()), hits + int(is_hit.sum())
            wanted, unknown = wanted + len(labels.values), unknown + int((labels.values < 0).sum())
            new |= dict.fromkeys(name for name in texts.label_names if name not in known)
        check_labels_known(list(new), unknown < wanted, self._labels, os.fspath(path))
        k = min(k, len(self._labels))
        ranked = {f"precision_at_{k}": hits / (k * examples), f"recall_at_{k}": hits / wanted}
        return {"accuracy": firsts / examples, **ranked, "examples": examples, "unknown_labels": unknown}

    def predictions(
        self, source: PathArgument | Iterable[str], k: int = 1, *, layout: TextLayout | None = None
    ) -> Iterator[tuple[Example, Prediction]]:
        """As `predict`, but a stream, with each example beside its prediction."""
        check_counts(k=k)
        if isinstance(source, str) and not os.path.lexists(source):
            raise MissingFileError(
                f"{source[:200]}: there is no such file. Give texts in a file or /dev/stdin, or from Python in a list."
            )
        if isinstance(source, str | os.PathLike):
            examples = self._read(source, layout, set(self._labels))
        elif not isinstance(source, Iterable):
            raise DTypeError(f"predict: `source` must be a list of texts or a path, not {type(source).__name__}.")
        else:
            examples = (Example(text, (), f"text {number}") for number, text in enumerate(source))
        for chunk in _chunks(examples):
            if wrong := [example for example in chunk if not isinstance(example.text, str)]:
                raise DTypeError(f"predict: {wrong[0].place} must be a str, not {type(wrong[0].text).__name__}.")
            chances, labels = self._topk(tokenised(chunk), k)
            for example, ids, values in zip(chunk, labels.tolist(), chances.tolist(), strict=True):
                yield example, [(self._labels[label], value) for label, value in zip(ids, values, strict=True)]

    def predict(
        self, source: PathArgument | Iterable[str], k: int = 1, *, layout: TextLayout | None = None
    ) -> list[Prediction]:
        """The `k` likeliest (label, probability) for each text in a list, or in the file or folder at a path."""
        return [prediction for _, prediction in self.predictions(source, k=k, layout=layout)]

    def _save(self, folder: Path) -> None:
        contents = {
            "task": "text",
            "version": MODEL_VERSION,
            "settings": asdict(self._settings),
            "layout": asdict(self._layout),
            "labels": np.frombuffer(json.dumps(self._labels, ensure_ascii=False).encode(), np.uint8),
            "hashes": self._features.hashes,
            "weights": self.model.state_dict(),
        }
        io.save(contents, folder / MODEL_FILE)


def rebuild(contents: dict[str, Any]) -> TrainedTextClassifier:
    settings, weights = stored_record(Settings, contents, "settings"), contents["weights"]
    labels = json.loads(stored_vector(contents, "labels", np.uint8).tobytes())
    features = Features(stored_vector(contents, "hashes", np.uint64), settings.ngrams)
    if not labels or not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise ValueError("its labels are damaged")
    if not 0 <= settings.ngrams <= MAX_NGRAMS or (settings.model == "bag") != (settings.ngrams > 0):
        raise ValueError("its settings do not match each other")
    output = stored_tree(settings.softmax, weights, len(labels)) or len(labels)
    model = built_around(weights, lambda: settings.build(len(features), output))
    return TrainedTextClassifier(model, features, labels, settings, stored_record(TextLayout, contents, "layout"))
