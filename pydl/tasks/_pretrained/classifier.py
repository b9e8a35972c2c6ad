"""A text classifier that was fine-tuned from an encoder, and its file, which holds the tokenizer too."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np

from pydl.io import Example, TextLayout
from pydl.io._container.schema import require_type
from pydl.models._transformers import POOLINGS, Architecture, EncoderClassifier, Size
from pydl.nn._sparse.tree import Tree
from pydl.tasks._networks import built_around, stored_record, stored_tree, stored_vector
from pydl.tasks._pretrained.tokenizer import Tokenizer
from pydl.tasks._text import trained as text_models
from pydl.tasks._text.texts import NO_LABELS, Features, Ragged, Texts, tokenised
from pydl.tasks._text.trained import Settings, TrainedTextClassifier, stored_labels

TASK, MODEL_VERSION = "finetuned", 1
MODEL = "pretrained"


@dataclass(frozen=True)
class EncoderSettings(Settings):
    architecture: Architecture
    pooling: Annotated[str, lambda value: value in POOLINGS]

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
        tokenizer = self._features.tokenizer
        return {
            "settings": asdict(self._settings),
            "tokenizer": np.frombuffer(tokenizer.source.encode(), np.uint8),
            "max_tokens": tokenizer.limit,
            "lower_case": tokenizer.lowers,
            "weights": self.model.state_dict(),
        }


def rebuild(contents: dict[str, Any]) -> FineTunedClassifier:
    labels, weights, limit = stored_labels(contents), contents["weights"], contents["max_tokens"]
    require_type(contents["settings"], EncoderSettings, "settings")
    require_type(limit, Size, "max_tokens")
    shape = stored_record(Architecture, contents["settings"], "architecture")
    settings = EncoderSettings(**contents["settings"] | {"architecture": shape})
    if shape.layers > len(weights) or shape.family != "bert" or limit > shape.context:
        raise ValueError("its settings do not match its weights")
    output = stored_tree(settings.softmax, weights, len(labels)) or len(labels)
    model = built_around(weights, lambda: settings.build(shape.vocabulary, output))
    source = stored_vector(contents, "tokenizer", np.uint8).tobytes().decode()
    pieces = Pieces(Tokenizer(source, limit, bool(contents["lower_case"])), shape.vocabulary)
    layout = stored_record(TextLayout, contents, "layout")
    classifier = FineTunedClassifier(model, pieces, labels, settings, layout, text_models.MODEL_VERSION)
    if "threshold" in contents:
        classifier._threshold = classifier._resolved(contents["threshold"])
    return classifier
