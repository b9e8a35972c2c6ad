"""A long run of tokens as batches for truncated backpropagation, and the loss on one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor import Tensor
from pydl.models import LanguageModel
from pydl.tasks._lm.corpus import Tokens, Vocabulary, count_tokens

STEPS = 35
IGNORED = -100
EVALUATION_STREAMS = 32
MIN_EVALUATION_STREAM = 2000  # Each stream starts without context, which must not show in the perplexity.

Batch = tuple[NDArray[np.int32], NDArray[np.int32]]


class TokenBatches:
    """(inputs, targets), each (steps, streams): every stream continues its column of the batch before.

    Every token is a target exactly once; the first is predicted from an end of line.
    """

    unit = "tokens"

    def __init__(self, tokens: Tokens, vocabulary: Vocabulary, streams: int) -> None:
        length = -(-len(tokens) // streams)
        self._stream_starts = np.arange(0, len(tokens), length)
        self._length = length
        self._tokens = tokens
        self._vocabulary = vocabulary

    @classmethod
    def for_evaluation(cls, tokens: Tokens, vocabulary: Vocabulary) -> "TokenBatches":
        return cls(tokens, vocabulary, min(max(len(tokens) // MIN_EVALUATION_STREAM, 1), EVALUATION_STREAMS))

    def __len__(self) -> int:
        return -(-self._length // STEPS)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(self._tokens, 0)

    def _batches(self, tokens: Tokens, first: int) -> Iterator[Batch]:
        for start in range(first * STEPS, self._length, STEPS):
            positions = np.arange(start, min(start + STEPS, self._length))[:, None] + self._stream_starts
            inputs = np.where(positions > 0, tokens.take(positions - 1, mode="clip"), self._vocabulary.end_of_line)
            yield inputs, np.where(positions < len(tokens), tokens.take(positions, mode="clip"), IGNORED)


class TrainingBatches(TokenBatches):
    """If the text has no `<unk>` of its own, each epoch shows half of its once-only words as `<unk>`.

    Otherwise the model would learn that unknown words never happen, and be very wrong about any new text.
    """

    def __init__(self, tokens: Tokens, vocabulary: Vocabulary, streams: int, seed: int) -> None:
        super().__init__(tokens, vocabulary, streams)
        self._seed = seed
        self._epoch = self._done = 0
        self.fingerprint: dict[str, object] = {}
        self.counts = count_tokens(tokens, len(vocabulary)).astype(np.float64)  # Expected, in one epoch.
        is_disguisable = (self.counts == 1) & (self.counts[vocabulary.unknown] == 0)
        is_disguisable[vocabulary.end_of_line] = False
        self._disguisable = np.flatnonzero(is_disguisable[tokens])
        self.counts[is_disguisable] /= 2
        self.counts[vocabulary.unknown] += len(self._disguisable) / 2

    def _epoch_tokens(self) -> Tokens:
        if len(self._disguisable) == 0:
            return self._tokens
        tokens = self._tokens.copy()
        draws = np.random.default_rng([self._seed, self._epoch]).random(len(self._disguisable))
        tokens[self._disguisable[draws < 0.5]] = self._vocabulary.unknown
        return tokens

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._batches(self._epoch_tokens(), self._done):
            self._done += 1
            yield batch
        self._epoch, self._done = self._epoch + 1, 0

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch, "done": self._done}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._epoch, self._done = state_dict["epoch"], state_dict["done"]


def next_word_loss(model: LanguageModel, inputs: Tensor, targets: Tensor, state: Any = None) -> dict[str, Any]:
    features, state = model(inputs, state)
    return {"loss": model.loss(features, targets), "weight": (targets != IGNORED).sum(), "state": state}
