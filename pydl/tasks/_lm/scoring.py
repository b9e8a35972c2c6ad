"""The log-probability that a network gives each token of some texts, in memory that does not grow with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor import Tensor
from pydl.models import LanguageModel
from pydl.nn import SoftmaxTree
from pydl.nn import functional as F
from pydl.tasks._lm.corpus import Tokens
from pydl.tasks._text.texts import Ragged

IGNORED = -100
TOKENS_AT_ONCE = 2048
LOGITS_AT_ONCE = 1 << 22
MOST_TEXTS = 64  # Side by side.
LEAST_FILL = 0.7  # The shortest text of a batch, as a share of the longest.


class Steps(NamedTuple):
    """Some steps of texts that run side by side. A text that has ended has log-probabilities of 0."""

    features: NDArray[np.float32]  # (steps, texts, width)
    log_probs: NDArray[np.float32]  # (steps, texts)


def on_device_of(model: LanguageModel, tokens: NDArray[np.integer]) -> Tensor:
    return from_numpy(tokens.astype(np.int64)).to(model.output.weight.device)


def _target_log_probs(model: LanguageModel, features: Tensor, targets: Tensor) -> Tensor:
    if isinstance(model.output, SoftmaxTree):
        log_probs: Tensor = model.output(features, targets)
        return log_probs
    return -F.cross_entropy(model.output(features), targets, reduction="none")


def steps_through(model: LanguageModel, texts: Ragged, firsts: Tokens) -> Iterator[Steps]:
    """Predict every token of `texts`, each of which starts without context, after its token in `firsts`."""
    is_full = not isinstance(model.output, SoftmaxTree)
    most = min(TOKENS_AT_ONCE, LOGITS_AT_ONCE // len(model.output.weight)) if is_full else TOKENS_AT_ONCE
    length, stride, state = int(texts.lengths.max()), max(most // len(firsts), 1), None
    for start in range(0, length, stride):
        positions = np.arange(start, min(start + stride, length))[:, None] + texts.starts
        inputs = np.where(positions > texts.starts, texts.values.take(positions - 1, mode="clip"), firsts)
        targets = np.where(positions < texts.stops, texts.values.take(positions, mode="clip"), IGNORED)
        features, state = model(on_device_of(model, inputs), state)
        log_probs = _target_log_probs(model, features, on_device_of(model, targets.ravel()))
        yield Steps(
            features.numpy(force=True).reshape(*inputs.shape, -1), log_probs.numpy(force=True).reshape(inputs.shape)
        )


def of_like_length(lengths: NDArray[np.int64], most: int = MOST_TEXTS) -> Iterator[NDArray[np.int64]]:
    """Batches of the rows, so that little work goes on padding."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        rows = order[start : start + most]
        rows = rows[lengths[rows] >= LEAST_FILL * lengths[rows[0]]]
        start += len(rows)
        yield rows
