"""The log-probability that a network gives each token of some texts, in memory that does not grow with them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor
from pydl.models import LanguageModel
from pydl.nn import SoftmaxTree
from pydl.nn import functional as F
from pydl.tasks._lm.batches import IGNORED
from pydl.tasks._lm.cache import Cache, CacheSettings, Floats
from pydl.tasks._lm.corpus import Tokens
from pydl.tasks._text.texts import Ragged

TOKENS_AT_ONCE = 2048
LOGITS_AT_ONCE = 1 << 22
STREAM, STREAMS = 2048, 8  # One long text is read as so many parts of this length at a time.
RUN_UP = 256  # The tokens before such a part, which give the network its context.
MOST_TEXTS = 64  # Side by side.
BATCH_TOKENS = 1 << 14  # Long texts go few at a time, as each may fill a cache.
LEAST_FILL = 0.7  # The shortest text of a batch, as a share of the longest.


def on_device_of(model: LanguageModel, tokens: NDArray[np.integer]) -> Tensor:
    return from_numpy(tokens.astype(np.int64)).to(model.output.weight.device)


def tokens_at_once(model: LanguageModel) -> int:
    if isinstance(model.output, SoftmaxTree):
        return TOKENS_AT_ONCE
    return min(TOKENS_AT_ONCE, LOGITS_AT_ONCE // len(model.output.weight) + 1)


def target_log_probs(model: LanguageModel, features: Tensor, targets: Tensor) -> Tensor:
    if isinstance(model.output, SoftmaxTree):
        log_probs: Tensor = model.output(features, targets)
        return log_probs
    return -F.cross_entropy(model.output(features), targets, reduction="none")


def steps_through(model: LanguageModel, texts: Ragged, firsts: Tokens) -> Iterator[tuple[Floats, Floats]]:
    """Predict every token of `texts`, each of which starts without context, after its token in `firsts`.

    It yields features (steps, texts, width) and log-probabilities (steps, texts), which are 0 once a text has ended.
    """
    length, stride, state = int(texts.lengths.max()), max(tokens_at_once(model) // len(firsts), 1), None
    for start in range(0, length, stride):
        positions = np.arange(start, min(start + stride, length))[:, None] + texts.starts
        inputs = np.where(positions > texts.starts, texts.values.take(positions - 1, mode="clip"), firsts)
        targets = np.where(positions < texts.stops, texts.values.take(positions, mode="clip"), IGNORED)
        features, state = model(on_device_of(model, inputs), state)
        log_probs = target_log_probs(model, features, on_device_of(model, targets.ravel()))
        yield features.numpy(force=True).reshape(*inputs.shape, -1), log_probs.numpy(force=True).reshape(inputs.shape)


def steps_in_order(model: LanguageModel, tokens: Tokens, first: int) -> Iterator[tuple[Floats, Tokens, Floats]]:
    """The features, tokens and log-probabilities of one long text, part by part. It starts after the token `first`."""
    for offset in range(0, len(tokens), STREAM * STREAMS):
        starts = np.arange(offset, min(offset + STREAM * STREAMS, len(tokens)), STREAM)
        parts = Ragged(tokens, np.maximum(starts - RUN_UP, 0), np.minimum(starts + STREAM, len(tokens)))
        firsts = np.where(parts.starts > 0, tokens[parts.starts - 1], first)
        features, log_probs = map(np.concatenate, zip(*steps_through(model, parts, firsts), strict=True))
        for column, (begin, start, stop) in enumerate(zip(parts.starts, starts, parts.stops, strict=True)):
            kept = slice(start - begin, stop - begin)
            yield features[kept, column], tokens[start:stop], log_probs[kept, column]


def _of_like_length(lengths: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Batches of the rows, so that little work goes on padding."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        rows = order[start : start + min(MOST_TEXTS, BATCH_TOKENS // lengths[order[start]] + 4)]
        rows = rows[lengths[rows] >= LEAST_FILL * lengths[rows[0]]]
        start += len(rows)
        yield rows


def log_probs_of(model: LanguageModel, texts: Ragged, first: int, cache: CacheSettings | None) -> NDArray[np.float64]:
    """Of each text as a whole. It starts after the token `first`, and with an empty cache."""
    totals = np.zeros(len(texts.starts))
    for rows in _of_like_length(texts.lengths):
        batch, done = texts.only(rows), 0
        caches = [] if cache is None else [Cache(cache, first, length) for length in batch.lengths.tolist()]
        for features, log_probs in steps_through(model, batch, np.full(len(rows), first, np.int32)):
            if cache is None:
                totals[rows] += log_probs.sum(0, dtype=np.float64)
            for column, (own, start, stop) in enumerate(zip(caches, batch.starts, batch.stops, strict=False)):
                count = len(tokens := batch.values[start:stop][done : done + len(features)])
                totals[rows[column]] += own.read(features[:count, column], tokens, log_probs[:count, column]).sum()
            done += len(features)
    return totals
