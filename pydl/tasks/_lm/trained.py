"""A trained language model with its vocabulary: its file, and what can be done with it."""

from __future__ import annotations

import logging
import math
from dataclasses import asdict
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from pydl import io
from pydl._core.ops.creation import from_numpy
from pydl._core.ops.random import Generator
from pydl._core.ops.tree import sample_columns
from pydl.autograd import no_grad
from pydl.errors import ArgumentError, DTypeError
from pydl.io._layout import shown
from pydl.io._streams import name_of
from pydl.models import LanguageModel
from pydl.nn._module import in_mode
from pydl.tasks._lm.batches import TokenBatches, next_word_loss
from pydl.tasks._lm.corpus import END_OF_LINE, Text, Vocabulary, read_corpus
from pydl.tasks._lm.prose import VERSION
from pydl.tasks._lm.settings import Settings
from pydl.tasks._networks import built_around, stored_record, stored_tree, stored_vector
from pydl.tasks._runs import MODEL_FILE
from pydl.train import Trainer

logger = logging.getLogger("pydl")

MODEL_VERSION = VERSION
MOST_UNKNOWN = 0.1  # As a share of the tokens. Above it, the perplexity says more about <unk> than about the text.


def perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


class TrainedLanguageModel:
    """What `train_lm` and `load` return. Only they make one. `model` is the network, a `LanguageModel`."""

    def __init__(self, model: LanguageModel, vocabulary: Vocabulary, settings: Settings, version: int) -> None:
        self.model = model.eval()
        self._vocabulary = vocabulary
        self._settings, self._version = settings, version

    @property
    def vocabulary(self) -> list[str]:
        """The words, by id."""
        return list(self._vocabulary.words)

    def evaluate(self, path: Text, *, progress: bool = False, encoding: str | None = None) -> dict[str, float]:
        """The `perplexity` and `loss` of a file or of lines, the number of `tokens`, and how many are `unknown`."""
        corpus = read_corpus(path, self._settings.tokenizer, encoding, self._version)
        batches = TokenBatches.for_evaluation(corpus.in_terms_of(self._vocabulary), self._vocabulary)
        loss = Trainer(self.model, next_word_loss, progress=progress, batch_dim=1).evaluate(batches)["loss"]
        unknown = corpus.count_missing_from(self._vocabulary)
        if (share := unknown / len(corpus.tokens)) > MOST_UNKNOWN:
            notice = "%s: %.0f%% of its tokens are unknown and were scored as <unk>, which flatters the perplexity."
            logger.warning(notice, name_of(path), 100 * share)
        return {"perplexity": perplexity(loss), "loss": loss, "tokens": len(corpus.tokens), "unknown": unknown}

    @no_grad()
    def generate(self, prompt: str = "", *, words: int = 100, temperature: float = 1.0, seed: int | None = None) -> str:
        """`prompt` and `words` more tokens, never `<unk>`. A temperature below 1 plays safer; 0 takes the likeliest."""
        if not isinstance(prompt, str):
            raise DTypeError(f"`prompt` must be a str, not {type(prompt).__name__}.")
        if not isinstance(words, Integral) or words < 0:
            raise ArgumentError(f"`words` must be a whole number and not negative, but it is {words!r}.")
        if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
            raise ArgumentError(f"`temperature` must be finite and not negative, but it is {temperature!r}.")
        vocabulary, generator = self._vocabulary, None if seed is None else Generator().manual_seed(seed)
        given = [END_OF_LINE, *vocabulary.words_in(prompt, self._settings.tokenizer, self._version)]
        if unknown := [word for word in given if word not in vocabulary.ids]:
            logger.info("The model does not know %s.", shown(dict.fromkeys(unknown)))
        context = vocabulary.encode(given)
        tokens, state, written = from_numpy(context).to(self.model.embedding.weight.device), None, []
        with in_mode(self.model, training=False):
            for _ in range(words):
                features, state = self.model(tokens.unsqueeze(1), state)
                log_probs = self.model.log_prob(features[-1:])
                log_probs[0, vocabulary.unknown] = -math.inf
                tokens = sample_columns(log_probs, temperature, generator)
                written.append(int(tokens))
        text = vocabulary.continuation(given[-1], written, self._settings.tokenizer)
        return prompt + (text if prompt[-1:].strip() else text.removeprefix(" "))

    def _save(self, folder: Path) -> None:
        contents = {
            "task": "lm",
            "version": self._version,
            "settings": asdict(self._settings),
            "vocabulary": np.frombuffer("\n".join(self._vocabulary.words).encode(), np.uint8),
            "weights": self.model.state_dict(),
        }
        io.save(contents, folder / MODEL_FILE)


def rebuild(contents: dict[str, Any]) -> TrainedLanguageModel:
    settings, weights = stored_record(Settings, contents, "settings"), contents["weights"]
    words = stored_vector(contents, "vocabulary", np.uint8).tobytes().decode().split("\n")
    vocabulary = Vocabulary(words)
    if len(vocabulary.ids) < len(words):
        raise ValueError("its vocabulary repeats a word")
    if settings.layers > len(weights):
        raise ValueError("its settings do not match its weights")
    tree = stored_tree(settings.softmax, weights, len(words))
    model = built_around(weights, lambda: settings.build(len(words), tree))
    return TrainedLanguageModel(model, vocabulary, settings, contents["version"])
