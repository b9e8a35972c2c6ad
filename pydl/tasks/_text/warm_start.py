"""Going on from a trained text classifier, with new words and new labels beside its own."""

import os
from dataclasses import asdict

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl.errors import ArgumentError
from pydl.io._files import PathArgument
from pydl.models import TextClassifier
from pydl.nn._sparse.tree import Tree
from pydl.tasks._loading import load
from pydl.tasks._networks import require_trainable
from pydl.tasks._runs import check_init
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
        require_trainable(trained.model, name)
        settings = asdict(trained._settings)
    for option, value in shape.items():
        if value not in (None, "auto", own := settings.get(option, value)):
            raise ArgumentError(f"`{option}` is {value!r}, but the classifier in {name} has {own!r}. Leave it out.")
    return trained


def grown_network(old: TrainedTextClassifier, settings: Settings, size: int, label_count: int) -> TextClassifier:
    """That of `old`, with rows for the new words and labels. In a tree, new labels are children of the root."""
    weights = {key: weight.numpy(force=True) for key, weight in old.model.state_dict().items()}
    first_label, new_labels = len(old.labels), np.arange(len(old.labels), label_count)
    output: int | Tree = label_count
    if settings.softmax == "tree":
        first_label = int(weights["output.fan_outs"][0])
        fan_outs = np.insert(weights["output.fan_outs"], 1 + first_label, np.zeros_like(new_labels))
        fan_outs[0] += len(new_labels)
        node_ids = np.insert(weights["output.node_ids"], 1 + first_label, new_labels)
        weights |= {"output.fan_outs": fan_outs, "output.node_ids": node_ids}
        output = Tree._from_arrays(fan_outs, node_ids)
    network = settings.build(size, output)
    fresh = {key: weight.numpy() for key, weight in network.state_dict().items()}
    words, labels = slice(len(old._features.hashes), size - 1), slice(first_label, first_label + len(new_labels))
    fresh["output.bias"][labels] = weights["output.bias"][:first_label].mean()
    if "importance" in weights:
        fresh["importance"][words] = weights["importance"].mean()
    places = {"embedding.weight": words, "importance": words, "output.weight": labels, "output.bias": labels}
    for key in places.keys() & weights.keys():
        rows = places[key]
        weights[key] = np.concatenate([weights[key][: rows.start], fresh[key][rows], weights[key][rows.start :]])
    network.load_state_dict({key: from_numpy(weight) for key, weight in weights.items()})
    return network
