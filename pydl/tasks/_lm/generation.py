"""Writing tokens with a network, one after another."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.random import Generator
from pydl._core.ops.sampling import sample_columns
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.models import LanguageModel
from pydl.nn import SoftmaxTree
from pydl.tasks._lm.cache import Cache
from pydl.tasks._lm.corpus import Tokens
from pydl.tasks._lm.scoring import on_device_of, target_log_probs, tokens_at_once


@dataclass(frozen=True)
class Sampling:
    """How the next token is drawn. With `scores_all`, a tree's own quicker way is not taken."""

    temperature: float
    top_k: int | None
    top_p: float | None
    generator: Generator | None
    never: int
    scores_all: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= float(self.temperature) < math.inf):
            raise ArgumentError(f"`temperature` must be finite and not negative, but it is {self.temperature!r}.")
        if self.top_k is not None and not (isinstance(self.top_k, Integral) and 1 <= self.top_k < 1 << 63):
            raise ArgumentError(f"`top_k` must be a whole number from 1, but it is {self.top_k!r}.")
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < float(self.top_p) <= 1):
            raise ArgumentError(f"`top_p` must be above 0 and at most 1, but it is {self.top_p!r}.")


def _read(model: LanguageModel, context: Tokens, cache: Cache | None) -> tuple[Tensor, Any]:
    """The features (1, width) and the state after the last token."""
    stride, state = tokens_at_once(model), None
    for start in range(0, len(context), stride):
        features, state = model(on_device_of(model, context[start : start + stride, None]), state)
        if cache is not None and len(targets := context[start + 1 : start + stride + 1]):
            known = features[: len(targets)]
            log_probs = target_log_probs(model, known, on_device_of(model, targets))
            cache.read(known.numpy(force=True), targets, log_probs.numpy(force=True))
    return features[-1:], state


def continued(model: LanguageModel, context: Tokens, count: int, sampling: Sampling, cache: Cache | None) -> list[int]:
    """The `count` tokens that follow `context`. An empty `cache` gets all of them but the first of `context`."""
    (features, state), output, written = _read(model, context, cache), model.output, []
    temperature, generator, top_k, top_p = sampling.temperature, sampling.generator, sampling.top_k, sampling.top_p
    never, token = on_device_of(model, np.array([sampling.never])), None
    for _ in range(count):
        if token is not None:
            features, state = model(token.unsqueeze(1), state)
        if cache is None and isinstance(output, SoftmaxTree) and not sampling.scores_all:
            token = output.sample(features, temperature, top_k=top_k, top_p=top_p, exclude=never, generator=generator)
        else:
            own = log_probs = model.log_prob(features)
            if cache is not None:
                mixture = cache.predict(features.numpy(force=True), own.numpy(force=True)[0])
                log_probs = from_numpy(mixture[None]).to(own.device)
            token = sample_columns(log_probs, temperature, generator, top_k=top_k, top_p=top_p, exclude=never)
            if cache is not None:
                cache.append(int(token), float(own[0, int(token)]))
        written.append(int(token))
    return written
