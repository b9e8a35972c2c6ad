"""A pretrained encoder, which turns texts into vectors."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pydl.autograd import no_grad
from pydl.errors import DTypeError
from pydl.models._transformers import Encoder
from pydl.tasks._lm.trained import _checked_string
from pydl.tasks._pretrained.tokenizer import Tokenizer

BATCH_TOKENS = 256  # Enough to fill the products' tiles, and few enough for the activations to stay in the cache.


def batches_by_length(lengths: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Rows with about BATCH_TOKENS tokens in all. Texts of one length are neighbours, so they attend in one call."""
    order = np.argsort(lengths, kind="stable")
    if lengths.sum() <= BATCH_TOKENS:
        return [order] if len(order) else []
    return np.split(order, np.flatnonzero(np.diff(np.cumsum(lengths[order]) // BATCH_TOKENS)) + 1)


class PretrainedEncoder:
    """What `load` returns for a BERT, RoBERTa or DistilBERT. Only it makes one. `model` is the network."""

    def __init__(self, model: Encoder, tokenizer: Tokenizer, pooling: str, normalizes: bool) -> None:
        self.model, self._tokenizer, self._pooling, self._normalizes = model.eval(), tokenizer, pooling, normalizes

    def embed(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """(N, width): for each text, the mean of its tokens' last states. A text is cut at the model's limit.

        A model from sentence-transformers is pooled, and scaled to length 1, as its files say.
        """
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable) or hasattr(texts, "columns"):
            raise DTypeError(f"`texts` must be a list of strings, not a {type(texts).__name__}.")
        model, tokens = self.model, self._tokenizer.encode_each(_checked_string("texts[i]", text) for text in texts)
        vectors = np.empty((len(tokens.starts), model.architecture.width), np.float32)
        with no_grad():
            for rows in batches_by_length(tokens.lengths):
                batch = tokens.only(rows)
                pooled = model.pooled(model._tensor(batch.joined()), batch.lengths.tolist(), self._pooling)
                vectors[rows] = pooled.numpy(force=True)
        if self._normalizes:
            vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-24))[:, None]
        return vectors
