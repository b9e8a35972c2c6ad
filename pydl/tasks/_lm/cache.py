"""A neural cache (Grave et al., 2017): the tokens that followed like states of the network are likely to come again.

Each head attends to the earlier tokens, as `pydl._core.cache_attention` says, and predicts those that it attends to.
The network and the heads are mixed by a softmax of 0 and, for each head, a weighted sum of its gate's inputs:
log sum exp(its scores), log(tokens in the window / 4096), and 1.
So a head counts for much where it has found a good match, and for little at the start of a text.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.cache_attention import CUE_COUNT, LONGEST_WINDOW, Attention
from pydl._core.ops.creation import from_numpy
from pydl._core.ops.gemm import linear
from pydl.io._container.schema import require_type
from pydl.tasks._lm.corpus import Tokens

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

QUERIES_AT_ONCE = 128
WINDOW = 4096
LARGEST_SETTING = 1e6
# A row for each head: the weights of the cues, then those of the gate's inputs. The first head copies what followed the
# same words, and the second favours the rare words of the topic.
HEADS = np.array(
    [[13, -0.6, -0.55, -6, 3, 1.5, 0.3, 0.25, -4], [8, 1.4, -0.9, -5.5, -1, -1.3, 0.7, 0.1, -6]], np.float32
)


class CacheSettings(NamedTuple):
    """States are compared by their cosine, after `centre`, the mean of the network's features, is taken off."""

    centre: Floats
    heads: Floats = HEADS
    window: int = WINDOW

    @property
    def weights(self) -> Floats:
        return np.ascontiguousarray(self.heads[:, :CUE_COUNT])

    def keys_of(self, features: Floats) -> Floats:
        keys = np.asarray(features - self.centre, np.float32)
        keys /= np.sqrt(np.einsum("ij,ij->i", keys, keys))[:, None] + 1e-12
        return keys

    def gate_inputs(self, log_totals: Doubles, positions: NDArray[np.int64]) -> Doubles:
        """(queries, heads, 3). All are 0 for a head that has nothing to attend to."""
        inputs = np.ones((*log_totals.shape, 3))
        inputs[..., 0], inputs[..., 1] = log_totals, np.log(positions.clip(1, self.window) / WINDOW)[:, None]
        inputs[np.isneginf(log_totals)] = 0
        return inputs

    def log_mixture(self, gate_inputs: Doubles) -> Doubles:
        """(queries, 1 + heads): the logs of the network's share and of each head's."""
        logits = np.zeros((len(gate_inputs), 1 + len(self.heads)))
        logits[:, 1:] = np.where(gate_inputs[..., 2], (gate_inputs * self.heads[:, CUE_COUNT:]).sum(2), -np.inf)
        logits -= np.logaddexp.reduce(logits, 1, keepdims=True)
        return logits


def stored_cache(fields: Any, width: int) -> CacheSettings:
    """From a model file, for features of that width."""
    require_type(fields, dict[str, Any], "cache")
    settings = CacheSettings(fields["centre"], fields["heads"], fields["window"])
    for name, array, shape in (("centre", settings.centre, (width,)), ("heads", settings.heads, HEADS.shape)):
        if not (isinstance(array, np.ndarray) and array.dtype == np.float32 and array.shape == shape):
            raise ValueError(f"`cache.{name}` is not a float32 array of shape {shape}")
        if not (np.abs(array) < LARGEST_SETTING).all():
            raise ValueError(f"`cache.{name}` has a number that is out of range")
    require_type(settings.window, Annotated[int, lambda window: 1 <= window <= LONGEST_WINDOW], "cache.window")
    return settings


def surprises_of(log_probs: Floats) -> Floats:
    return np.log1p(np.abs(log_probs), dtype=np.float32)


def mixed(log_mixture: Doubles, log_probs: Floats, hits: Doubles) -> Doubles:
    """log p(token), from what the network and each head gave it."""
    with np.errstate(divide="ignore"):
        result: Doubles = np.logaddexp.reduce(log_mixture + np.column_stack([log_probs, np.log(hits)]), 1)
    return result


def attention_of(keys: Floats, surprises: Floats, tokens: Tokens, first: int, start: int, stop: int) -> Attention:
    """Of the entries from `start` to `stop`, which look back as far as `first`. `tokens` has two before entry 0."""
    similarity = linear(from_numpy(keys[start:stop]), from_numpy(keys[first:stop])).numpy()
    return Attention(similarity, surprises[first:stop], tokens[first : stop + 2])


class Cache:
    """The memory of one text of at most `length` tokens, which starts after the token `before`."""

    def __init__(self, settings: CacheSettings, before: int, length: int) -> None:
        self._settings, self._size, self._written = settings, 0, 0
        room = min(length, 2 * settings.window + QUERIES_AT_ONCE)
        self._keys, self._surprises = np.empty((room, len(settings.centre)), np.float32), np.zeros(room, np.float32)
        self._tokens = np.full(room + 2, before, np.int32)

    def _attention(self, features: Floats) -> Attention:
        """Of these, as the next entries. It sees their tokens and surprises as they are when it is made."""
        start, stop = self._size, self._size + len(features)
        self._keys[start:stop] = self._settings.keys_of(features)
        first = max(start - self._settings.window, 0)
        return attention_of(self._keys, self._surprises, self._tokens, first, start, stop)

    def _write(self, tokens: Tokens, log_probs: Floats) -> None:
        self._tokens[self._size + 2 :][: len(tokens)] = tokens
        self._surprises[self._size :][: len(tokens)] = surprises_of(log_probs)

    def _advance(self, count: int) -> None:
        self._size, window = self._size + count, self._settings.window
        if self._size > 2 * window:
            for array, extra in ((self._keys, 0), (self._surprises, 0), (self._tokens, 2)):
                array[: window + extra] = array[self._size - window : self._size + extra]
            self._size = window

    def read(self, features: Floats, tokens: Tokens, log_probs: Floats) -> Doubles:
        """Go on with `tokens`, which the network gave `log_probs` from `features`. Returns the mixture's."""
        settings, results = self._settings, np.empty(len(tokens))
        for part in (slice(start, start + QUERIES_AT_ONCE) for start in range(0, len(tokens), QUERIES_AT_ONCE)):
            self._write(tokens[part], log_probs[part])
            log_totals, hits, _ = self._attention(features[part]).of_own_tokens(settings.weights, settings.window)
            inputs = settings.gate_inputs(log_totals, self._size + np.arange(len(hits)))
            results[part] = mixed(settings.log_mixture(inputs), log_probs[part], hits)
            self._advance(len(hits))
        return results

    def predict(self, features: Floats, log_probs: Floats) -> Floats:
        """The mixture's log-probability of every next token, from the network's. `features` is (1, width).

        The first head does not copy what was appended. Below a temperature of 1 that would end in a loop.
        """
        log_totals, shares = self._attention(features).of_last_query(self._settings.weights, self._settings.window)
        if self._written:
            shares[0, -self._written :] = 0
            rest = shares[0].sum(dtype=np.float64)
            log_totals[0], shares[0] = (log_totals[0] + np.log(rest), shares[0] / rest) if rest else (-np.inf, 0)
        inputs = self._settings.gate_inputs(log_totals[None], np.array([self._size]))
        log_mixture = self._settings.log_mixture(inputs)[0]
        tokens = self._tokens[self._size + 2 - shares.shape[1] : self._size + 2]
        chances = np.bincount(tokens, (np.exp(log_mixture[1:, None]) * shares).sum(0), len(log_probs))
        result, seen = log_probs + np.float32(log_mixture[0]), np.flatnonzero(chances > 0)
        result[seen] = np.logaddexp(result[seen], np.log(chances[seen]))
        return result

    def append(self, token: int, log_prob: float) -> None:
        """The token that came after `predict`, with the network's own log-probability of it."""
        self._write(np.array([token], np.int32), np.array([log_prob], np.float32))
        self._advance(1)
        self._written += 1
