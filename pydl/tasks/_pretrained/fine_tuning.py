"""Training a text classifier from a pretrained encoder, in the same stages as any other text network."""

import os
from dataclasses import asdict, replace
from typing import NamedTuple

from pydl._core.tensor.tensor import Tensor
from pydl._nested import digest
from pydl.errors import ArgumentError, FileFormatError
from pydl.io._files import PathArgument
from pydl.models import TextClassifier
from pydl.models._transformers import Architecture
from pydl.optim import Adam
from pydl.tasks._pretrained.classifier import EncoderSettings, FineTunedClassifier, Pieces
from pydl.tasks._pretrained.encoder import PretrainedEncoder
from pydl.tasks._pretrained.loading import load_pretrained
from pydl.tasks._text.batches import TextBatches, label_loss, split_texts
from pydl.tasks._text.network import NetworkOptions, NetworkRun
from pydl.tasks._text.texts import Features, Sets, Texts
from pydl.tasks._text.trained import MODEL_VERSION, TrainedTextClassifier
from pydl.train import Trainer, TrainerConfig

RATE_TIMES_WIDTH = 0.0384  # 1e-4 for MiniLM, and 5e-5 for BERT-base.
OUTPUT_RATE = 10  # Times the encoder's: the output layer alone starts from nothing.


class Base(NamedTuple):
    """What a run begins from. `weights` are the encoder's, unless it goes on from a classifier."""

    architecture: Architecture
    pooling: str
    pieces: Pieces
    weights: dict[str, Tensor]


def base_of(pretrained: PathArgument | None, old: TrainedTextClassifier | None, **shape: object) -> Base | None:
    """None if the run fine-tunes nothing. `shape` has the options for a network's shape, which an encoder decides."""
    if pretrained is None and not isinstance(old, FineTunedClassifier):
        return None
    for option, value in shape.items():
        if value not in (None, "auto"):
            raise ArgumentError(f"`{option}` does not go with a pretrained encoder. Leave it out.")
    if pretrained is None:
        assert isinstance(old, FineTunedClassifier)
        return Base(old._settings.architecture, old._settings.pooling, old._features, {})
    if old:
        raise ArgumentError("`init` and `pretrained` both say what to begin from. Give one of them.")
    if not isinstance(encoder := load_pretrained(pretrained), PretrainedEncoder):
        raise ArgumentError(f"{os.fspath(pretrained)}: `pretrained` needs an encoder such as BERT, not a decoder.")
    architecture = encoder.model.architecture
    pieces = Pieces(encoder._tokenizer, architecture.vocabulary)
    return Base(architecture, encoder._pooling, pieces, dict(encoder.model.state_dict()))


class FineTuningRun(NetworkRun):
    """The last epoch is kept: the validation loss of such a model rises well before its accuracy stops rising."""

    _settings: EncoderSettings
    _warm_up = 0.1

    def __init__(self, sets: Sets, options: NetworkOptions, start: TrainedTextClassifier | None, base: Base) -> None:
        if sets.texts.words.lengths.max() <= len(base.pieces.tokenizer.encode("")):
            raise FileFormatError(f"{sets.source.name}: it has labels but no words.")
        self._base, width = base, base.architecture.width
        options = options._replace(hidden=width, lr=options.lr or RATE_TIMES_WIDTH / width)
        super().__init__(sets, options, MODEL_VERSION, start)
        self._settings = EncoderSettings(**asdict(self._settings), architecture=base.architecture, pooling=base.pooling)
        self._may_choose = False

    def _features_of(self, texts: Texts, start: TrainedTextClassifier | None) -> Features:
        return self._base.pieces

    def _sets(self) -> tuple[TextBatches, TextBatches]:
        batches, valid_batches = super()._sets()
        encoder = digest([self._base.weights, self._base.pieces.tokenizer.source])
        batches.fingerprint = {"pretrained model": encoder} | batches.fingerprint
        return batches, valid_batches

    def _new_network(self) -> TextClassifier:
        network = super()._new_network()
        network.get_submodule("encoder").load_state_dict(self._base.weights)
        self._base.weights.clear()
        return network

    def _classifier(self, network: TextClassifier, features: Features) -> TrainedTextClassifier:
        network = network.to(self._options.device)
        return FineTunedClassifier(network, features, self._labels, self._settings, self._layout, self._version)

    def _trainer(self, classifier: TrainedTextClassifier, config: TrainerConfig, lr: float) -> Trainer:
        model, rates = classifier.model, {"encoder": lr, "output": OUTPUT_RATE * lr}
        groups = [
            {"params": list(model.get_submodule(name).parameters()), "lr": rate, "initial_lr": rate}
            for name, rate in rates.items()
        ]
        config = replace(config, gradient_clipping=1.0)
        return Trainer(model, label_loss, config, optimizer=Adam(groups), split_batch=split_texts)
