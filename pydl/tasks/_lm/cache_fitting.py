"""Choosing a cache's settings: those that make a bounded sample of the validation text likeliest."""

import numpy as np

from pydl._core.cache_attention import CUE_COUNT, Attention
from pydl.models import LanguageModel
from pydl.tasks._lm.cache import HEADS, WINDOW, CacheSettings, Doubles, Floats, attention_of, mixed, surprises_of
from pydl.tasks._lm.corpus import Tokens
from pydl.tasks._lm.scoring import steps_in_order

MOST_TOKENS, SPANS = 1 << 15, 4  # That the network reads, and the places that they come from.
MOST_RUNS, RUN = 256, 16  # Of tokens in a row that are predicted.
SHORT_EVERY = 8  # One run in so many gets little history, as in a sentence that is scored or a short prompt.
ROUNDS = 10
# How far each setting may be expected to lie from its default. A few tokens then cannot move it far.
SPREADS = np.array([5, 0.7, 0.3, 2, 1.5, 1.5, 0.2, 0.3, 3])
SHORTER_WINDOWS = (512, 1024, 2048)
NEGLIGIBLE = 0.001  # In nats for each token. A shorter window that loses no more is quicker.


class _Sample:
    """Runs of tokens with what the network made of them. Only their similarities are kept, not the states."""

    def __init__(self, model: LanguageModel, tokens: Tokens, end_of_line: int) -> None:
        if len(tokens) > MOST_TOKENS:
            tokens = np.concatenate([span[: MOST_TOKENS // SPANS] for span in np.array_split(tokens, SPANS)])
        features, _, log_probs = map(np.concatenate, zip(*steps_in_order(model, tokens, end_of_line), strict=True))
        self.centre, self.size = features.mean(0, dtype=np.float64).astype(np.float32), len(tokens)
        keys, surprises = CacheSettings(self.centre).keys_of(features), surprises_of(log_probs)
        tokens = np.concatenate([np.full(2, end_of_line, np.int32), tokens])
        self._runs: list[Attention] = []
        positions, starts = [], range(0, self.size, max(RUN, -(-self.size // MOST_RUNS)))
        for number, start in enumerate(starts):
            history = WINDOW if number % SHORT_EVERY else RUN * (number // SHORT_EVERY % 4) ** 3 // 2
            first, stop = max(start - history, 0), min(start + RUN, self.size)
            self._runs.append(attention_of(keys, surprises, tokens, first, start, stop))
            positions.append(np.arange(start, stop) - first)
        self._positions = np.concatenate(positions)
        self._log_probs = np.concatenate([log_probs[start : start + RUN] for start in starts])

    def likelihoods(self, heads: Floats, window: int = WINDOW) -> tuple[Doubles, Doubles]:
        """Each token's log-probability, and its gradient with respect to the flattened `heads`."""
        settings = CacheSettings(self.centre, heads, window)
        parts = (run.of_own_tokens(settings.weights, window, True) for run in self._runs)
        log_totals, hits, moments = map(np.concatenate, zip(*parts, strict=True))
        inputs = settings.gate_inputs(log_totals, self._positions)
        log_mixture = settings.log_mixture(inputs)
        log_probs = mixed(log_mixture, self._log_probs, hits)
        by_hits = np.exp(np.minimum(log_mixture[:, 1:] - log_probs[:, None], 80))
        by_gate = by_hits * hits - np.exp(log_mixture[:, 1:])
        means, of_hits = moments[:, :, 0], moments[:, :, 1]
        by_weights = (by_gate * heads[:, CUE_COUNT] - by_hits * hits)[..., None] * means + by_hits[..., None] * of_hits
        gradients = np.dstack([by_weights, by_gate[..., None] * inputs])
        return log_probs, gradients.reshape(len(log_probs), -1)


def _likeliest_heads(sample: _Sample) -> Floats:
    """Newton's method, with the gradients' outer products for the Hessian. A step that loses is shortened."""
    precisions = np.tile(SPREADS**-2, len(HEADS))
    heads, best, step = HEADS, -np.inf, np.zeros(HEADS.size)
    for _ in range(ROUNDS):
        trial = (heads + step.reshape(HEADS.shape)).astype(np.float32)
        (log_probs, gradients), away = sample.likelihoods(trial), (trial - HEADS).ravel()
        merit = log_probs.sum() - (precisions * away**2).sum() / 2
        if not merit > best:
            step /= 3
            continue
        heads, best, gain = trial, merit, merit - best
        if gain < NEGLIGIBLE / 10 * len(log_probs):
            break
        curvature = np.einsum("ni,nj->ij", gradients, gradients) + np.diag(precisions)
        step = np.linalg.solve(curvature, gradients.sum(0) - precisions * away)
    return heads


def fitted_cache(model: LanguageModel, tokens: Tokens, end_of_line: int) -> CacheSettings:
    sample = _Sample(model, tokens, end_of_line)
    heads, window = _likeliest_heads(sample), WINDOW
    if sample.size > 2 * WINDOW:  # Or it cannot show what a long window is worth.
        least = sample.likelihoods(heads)[0].mean() - NEGLIGIBLE
        window = next((each for each in SHORTER_WINDOWS if sample.likelihoods(heads, each)[0].mean() >= least), WINDOW)
    return CacheSettings(sample.centre, heads, window)


def default_cache(model: LanguageModel, vocabulary_size: int, end_of_line: int) -> CacheSettings:
    """For a model that has no settings. Its commonest words, in no order, stand in for a text to take the mean of."""
    tokens = (min(vocabulary_size, 1000) ** np.random.default_rng(0).random(512) - 1).astype(np.int32)
    features = np.concatenate([features for features, _, _ in steps_in_order(model, tokens, end_of_line)])
    return CacheSettings(features.mean(0))
