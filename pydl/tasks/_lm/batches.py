"""A long run of tokens as batches for truncated backpropagation, and the loss on one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor.tensor import Tensor
from pydl.models import LanguageModel
from pydl.tasks._lm.corpus import TOKENS_AT_ONCE, Tokens, Vocabulary, count_tokens

STEPS = 35
IGNORED = -100
STREAM_TOKENS, MOST_TURNS = 1000, 16
PASSAGES = 200  # In a text.
EVALUATION_STREAMS = 32
MIN_EVALUATION_STREAM = 2000  # Each stream starts without context, which must not show in the perplexity.

Batch = tuple[NDArray[np.int32], NDArray[np.int32]]


class TokenBatches:
    """(inputs, targets), each (steps, streams): every stream continues its column of the batch before.

    Every token is a target exactly once; the first is predicted from an end of line.
    """

    unit = "tokens"

    def __init__(self, tokens: Tokens, vocabulary: Vocabulary, streams: int) -> None:
        self._length = -(-len(tokens) // streams)
        self._stream_starts = np.arange(0, len(tokens), self._length)
        self._tokens, self._vocabulary = tokens, vocabulary

    @classmethod
    def for_evaluation(cls, tokens: Tokens, vocabulary: Vocabulary) -> "TokenBatches":
        return cls(tokens, vocabulary, min(max(len(tokens) // MIN_EVALUATION_STREAM, 1), EVALUATION_STREAMS))

    def __len__(self) -> int:
        return -(-self._length // STEPS)

    def __iter__(self) -> Iterator[Batch]:
        tokens = self._tokens
        for start in range(0, self._length, STEPS):
            positions = np.arange(start, min(start + STEPS, self._length))[:, None] + self._stream_starts
            inputs = np.where(positions > 0, tokens.take(positions - 1, mode="clip"), self._vocabulary.end_of_line)
            yield inputs, np.where(positions < len(tokens), tokens.take(positions, mode="clip"), IGNORED)


def _is_local(tokens: Tokens, vocabulary_size: int) -> NDArray[np.bool_]:
    """Whether a word comes in one passage only, as any once-only word does."""
    firsts, lasts = np.full(vocabulary_size, len(tokens)), np.full(vocabulary_size, -1)
    for start in range(0, len(tokens), TOKENS_AT_ONCE):
        part = tokens[start : start + TOKENS_AT_ONCE]
        positions = np.arange(start, start + len(part))
        np.minimum.at(firsts, part, positions)
        np.maximum.at(lasts, part, positions)
    is_local: NDArray[np.bool_] = lasts - firsts <= len(tokens) // PASSAGES
    return is_local


class TrainingBatches:
    """The text as a ring, cut anew in each epoch into shuffled streams. Every token is a target once in an epoch.

    `turns` sets of streams take turns: a batch continues the one `turns` before it. If a batch continued the last, the
    weights would learn each passage's rare words just in time, and the recurrent state would not have to.

    Each epoch shows half of the tokens of local words as `<unk>`, which is what such words are in a new text.
    Otherwise the model would expect too few unknown words, or none, and too many of this text's names.
    The first `established` ids are never local.
    """

    unit = "tokens"

    def __init__(self, tokens: Tokens, vocabulary: Vocabulary, streams: int, seed: int, established: int) -> None:
        self._tokens, self._vocabulary, self._seed = tokens, vocabulary, seed
        self.turns = min(max(len(tokens) // (streams * STREAM_TOKENS), 1), MOST_TURNS)
        self._streams = min(streams, len(tokens))
        self._length = -(-len(tokens) // (self._streams * self.turns))
        self._epoch = self._done = 0
        self.fingerprint: dict[str, object] = {}
        self.counts = count_tokens(tokens, len(vocabulary)).astype(np.float64)  # Expected, in one epoch.
        is_disguisable = _is_local(tokens, len(vocabulary))
        is_disguisable[:established] = False
        is_disguisable[[vocabulary.end_of_line, vocabulary.unknown]] = False
        self._disguisable = np.flatnonzero(is_disguisable[tokens])
        self.counts[is_disguisable] /= 2
        self.counts[vocabulary.unknown] += len(self._disguisable) / 2

    def __len__(self) -> int:
        return self.turns * -(-self._length // STEPS)

    def _epoch_tokens(self, random: np.random.Generator) -> Tokens:
        if len(self._disguisable) == 0:
            return self._tokens
        tokens = self._tokens.copy()
        tokens[self._disguisable[random.random(len(self._disguisable)) < 0.5]] = self._vocabulary.unknown
        return tokens

    def __iter__(self) -> Iterator[Batch]:
        random, rounds = np.random.default_rng([self._seed, self._epoch]), len(self) // self.turns
        tokens, streams = self._epoch_tokens(random), self.turns * self._streams
        offset, numbers = random.integers(len(tokens)), random.permutation(streams).reshape(self.turns, -1)
        starts, stops = numbers * len(tokens) // streams, (numbers + 1) * len(tokens) // streams
        while self._done < len(self):
            lap, turn = divmod(self._done, self.turns)
            steps = np.arange(lap * self._length // rounds - 1, (lap + 1) * self._length // rounds)
            positions = steps[:, None] + starts[turn]
            window = tokens.take(positions + offset, mode="wrap")
            self._done += 1
            yield window[:-1], np.where(positions[1:] < stops[turn], window[1:], IGNORED)
        self._epoch, self._done = self._epoch + 1, 0

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch, "done": self._done}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._epoch, self._done = state_dict["epoch"], state_dict["done"]


def next_word_loss(
    model: LanguageModel, inputs: Tensor, targets: Tensor, state: Any = None, *, turns: int = 1
) -> dict[str, Any]:
    """`state` is a queue: the recurrent state of each set of streams, in the order of their next turns."""
    waiting = list(state or ())
    has_begun = len(waiting) == (turns if model.training else 1)
    features, after, outputs = model._run(inputs, waiting.pop(0) if has_begun else None)
    loss = model.loss(features, targets)
    changes = outputs[1:] - outputs[:-1] if model.training else None
    return {"loss": loss, "weight": (targets != IGNORED).sum(), "state": [*waiting, after], "hidden": changes}
