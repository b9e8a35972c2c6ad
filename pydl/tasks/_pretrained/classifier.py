"""A text classifier that was fine-tuned from an encoder, and its file, which holds the tokenizer too."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pydl.io import Example, TextLayout
from pydl.io._container.schema import require_type
from pydl.models._transformers import Architecture, EncoderClassifier, Pooling
from pydl.nn._sparse.tree import Tree
from pydl.tasks._networks import built_around, stored_names, stored_record, stored_tree
from pydl.tasks._pretrained.stored import stored_parts
from pydl.tasks._pretrained.tokenizer import Tokenizer
from pydl.tasks._text import trained as text_models
from pydl.tasks._text.texts import NO_LABELS, Features, Ragged, Texts, tokenised
from pydl.tasks._text.trained import Settings, TrainedTextClassifier

TASK, MODEL_VERSION = "finetuned", 1
MODEL = "pretrained"


@dataclass(frozen=True)
class EncoderSettings(Settings):
    architecture: Architecture
    pooling: Pooling

    def build(self, vocabulary_size: int, labels: int | Tree) -> EncoderClassifier:
        return EncoderClassifier(self.architecture, labels, self.pooling, self.dropout)


class Pieces(Features):
    """A tokenizer's vocabulary. The words of its Texts are the network's ids already."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.tokenizer, self.hashes, self.longest = tokenizer, np.arange(size, dtype=np.uint64), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces, (self.tokenizer, len(self.hashes))

    def cut(self, texts: Iterable[str]) -> Texts:
        return Texts(self.tokenizer.encode_each(texts), self.hashes, NO_LABELS, [], [])

    def tokenised(self, examples: Iterable[Example]) -> Texts:
        texts: list[str] = []

        def labels_alone() -> Iterator[Example]:
            for example in examples:
                texts.append(example.text)
                yield example._replace(text="")

        labelled = tokenised(labels_alone())
        return self.cut(texts)._replace(labels=labelled.labels, label_names=labelled.label_names)

    def encode(self, texts: Texts) -> Ragged:
        return texts.words


class FineTunedClassifier(TrainedTextClassifier):
    """A classifier whose network is a pretrained encoder."""

    model: EncoderClassifier
    _features: Pieces
    _settings: EncoderSettings

    def _cut(self, texts: list[str]) -> Texts:
        return self._features.cut(texts)

    def _tokenised(self, examples: Iterable[Example]) -> Texts:
        return self._features.tokenised(examples)

    def _format(self) -> tuple[str, int]:
        return TASK, MODEL_VERSION

    def _contents(self) -> dict[str, Any]:
        own = {"settings": asdict(self._settings), "weights": self.model.state_dict()}
        return own | self._features.tokenizer.contents()


def rebuild(contents: dict[str, Any]) -> FineTunedClassifier:
    require_type(contents["settings"], EncoderSettings, "settings")
    labels, weights = stored_names(contents, "labels"), contents["weights"]
    shape, tokenizer = stored_parts(contents, contents["settings"])
    if shape.family != "bert":
        raise ValueError("its network is not an encoder")
    settings = EncoderSettings(**contents["settings"] | {"architecture": shape})
    output = stored_tree(settings.softmax, weights, len(labels)) or len(labels)
    model = built_around(weights, lambda: settings.build(shape.vocabulary, output))
    pieces = Pieces(tokenizer, shape.vocabulary)
    layout = stored_record(TextLayout, contents, "layout")
    classifier = FineTunedClassifier(model, pieces, labels, settings, layout, text_models.MODEL_VERSION)
    if "threshold" in contents:
        classifier._threshold = classifier._resolved(contents["threshold"])
    return classifier
