"""Going on from a trained text classifier, with new words and new labels beside its own."""

import os
from dataclasses import asdict

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._nested import digest
from pydl.errors import ArgumentError
from pydl.io._files import PathArgument
from pydl.models import TextClassifier
from pydl.nn._sparse.tree import Tree
from pydl.tasks._loading import load
from pydl.tasks._runs import check_init
from pydl.tasks._text.texts import Features
from pydl.tasks._text.trained import Settings, TrainedLinearClassifier, TrainedTextClassifier


def classifier_in(folder: PathArgument, out: PathArgument, **shape: object) -> TrainedTextClassifier:
    """`shape` has the options that were given for a model's shape, which must be its."""
    trained, name = load(folder), os.fspath(folder)
    if not isinstance(trained, TrainedTextClassifier):
        raise ArgumentError(f"{name}: `init` needs a text classifier, and this is another kind of model.")
    check_init(folder, out)
    if isinstance(trained, TrainedLinearClassifier):
        settings = {"model": "linear", "ngrams": trained._linear._vectorizer.settings.ngrams}
    else:
        settings = asdict(trained._settings)
    for option, value in shape.items():
        if value not in (None, "auto", own := settings.get(option, value)):
            raise ArgumentError(f"`{option}` is {value!r}, but the classifier in {name} has {own!r}. Leave it out.")
    return trained


class WarmStart:
    """A trained network, from which a larger one is made."""

    def __init__(self, trained: TrainedTextClassifier) -> None:
        self.labels, self._features = trained.labels, trained._features
        self._weights = {key: weight.numpy(force=True) for key, weight in trained.model.state_dict().items()}

    def fingerprint(self) -> str:
        return digest([self.labels, self._features.hashes, self._weights])

    def features(self, found: Features, limit: int) -> Features:
        """Its own, and then the commonest of those `found` that it lacks, up to `limit` in all."""
        own = self._features.hashes
        new = found.hashes[~np.isin(found.hashes, own)][: max(limit - len(own), 0)]
        return Features(np.concatenate([own, new]), found.longest)

    def network(self, settings: Settings, size: int, label_count: int) -> TextClassifier:
        """Its network, with rows for the new words and labels. In a tree, new labels are children of the root."""
        weights, new_labels = dict(self._weights), np.arange(len(self.labels), label_count)
        output: int | Tree = label_count
        first_label = len(self.labels)
        if settings.softmax == "tree":
            first_label = int(weights["output.fan_outs"][0])
            fan_outs = np.insert(weights["output.fan_outs"], 1 + first_label, np.zeros_like(new_labels))
            fan_outs[0] += len(new_labels)
            node_ids = np.insert(weights["output.node_ids"], 1 + first_label, new_labels)
            weights |= {"output.fan_outs": fan_outs, "output.node_ids": node_ids}
            output = Tree._from_arrays(fan_outs, node_ids)
        network = settings.build(size, output)
        fresh = {key: weight.numpy() for key, weight in network.state_dict().items()}
        words, labels = slice(len(self._features.hashes), size - 1), slice(first_label, first_label + len(new_labels))
        fresh["output.bias"][labels] = weights["output.bias"][:first_label].mean()
        if "importance" in weights:
            fresh["importance"][words] = weights["importance"].mean()
        places = {"embedding.weight": words, "importance": words, "output.weight": labels, "output.bias": labels}
        for key in places.keys() & weights.keys():
            rows = places[key]
            weights[key] = np.concatenate([weights[key][: rows.start], fresh[key][rows], weights[key][rows.start :]])
        network.load_state_dict({key: from_numpy(weight) for key, weight in weights.items()})
        return network
