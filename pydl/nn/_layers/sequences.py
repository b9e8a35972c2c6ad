"""Output layers and losses for whole sequences."""

import math
from collections.abc import Sequence
from itertools import pairwise

from pydl._core.ops.creation import empty
from pydl._core.ops.crf import crf_best_paths, crf_log_likelihoods, crf_marginals
from pydl._core.ops.joining import cat
from pydl._core.ops.softmax import reduced_losses
from pydl._core.tensor.dtypes import bool_
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_shape, require
from pydl.nn import init
from pydl.nn._layers.losses import Loss
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn.functional._ctc import Integers, ctc_loss
from pydl.nn.parameter import Parameter

Lengths = Tensor | Sequence[int] | None


class CTCLoss(Loss):
    """-log of the summed probability of all the alignments of each target. `functional.ctc_loss` has the shapes."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(self, log_probs: Tensor, targets: Tensor, input_lengths: Integers, target_lengths: Integers) -> Tensor:
        options = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


class CRF(Module):
    """A linear-chain conditional random field: p(tags) = exp(score(tags)) / the sum of that over all paths.

    score(y) = start_transitions[y_0] + sum emissions[t, y_t] + sum transitions[y_t, y_t+1] + end_transitions[y_last].

    `emissions` is (steps, batch, n_tags), or (batch, steps, n_tags) with `batch_first`, or (tokens, n_tags) for
    sequences that lie end to end. `tags` has that shape without n_tags. `lengths` gives each sequence's length, in any
    order, zeros allowed; without it every step counts. The padding may hold anything.

    `allowed` is a bool (n_tags + 1, n_tags + 1): whether tag j may follow tag i. Its last row is for the start of a
    sequence, and its last column for the end. A path that it forbids has a probability of 0.
    """

    allowed: Tensor | None

    def __init__(
        self,
        n_tags: int,
        *,
        batch_first: bool = False,
        allowed: Tensor | None = None,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.n_tags, self.batch_first = checked_size(self, "n_tags", n_tags, 1), bool(batch_first)
        self.transitions = Parameter(empty(self.n_tags, self.n_tags, device=device, dtype=dtype))
        self.start_transitions = Parameter(empty(self.n_tags, device=device, dtype=dtype))
        self.end_transitions = Parameter(empty(self.n_tags, device=device, dtype=dtype))
        if allowed is not None:
            checked_shape("CRF", "allowed", allowed, (self.n_tags + 1, self.n_tags + 1))
            require(self, allowed.dtype is bool_, "allowed", allowed.dtype, "bool")
            allowed = allowed.to(self.transitions.device, copy=True)
        self.register_buffer("allowed", allowed, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set all of the layer's scores to 0, so that only the emissions rank the paths."""
        for parameter in self.parameters(recurse=False):
            init.zeros_(parameter)

    def _scores(self) -> Tensor:
        """(n_tags + 2, n_tags): from each tag, from the start, and to the end."""
        scores = cat([self.transitions, self.start_transitions.unsqueeze(0), self.end_transitions.unsqueeze(0)])
        if self.allowed is None:
            return scores
        return scores.where(cat([self.allowed[:, :-1], self.allowed[:-1, -1:].T]), -math.inf)

    def forward(self, emissions: Tensor, tags: Tensor, lengths: Lengths = None) -> Tensor:
        """(batch,): log p(tags) for each sequence. That of an empty one is 0."""
        return crf_log_likelihoods(emissions, self._scores(), tags, lengths, self.batch_first)

    def loss(self, emissions: Tensor, tags: Tensor, lengths: Lengths = None, *, reduction: str = "mean") -> Tensor:
        """-log p(tags): its "mean" over the sequences, its "sum", or with "none" that of each."""
        losses: Tensor = -self(emissions, tags, lengths)
        return reduced_losses("CRF", losses, reduction, losses.size(0))

    def decode(self, emissions: Tensor, lengths: Lengths = None) -> list[list[int]]:
        """The likeliest tags of each sequence, by Viterbi's algorithm."""
        paths, bounds = crf_best_paths(emissions, self._scores(), lengths, self.batch_first)
        return [paths[start:stop].tolist() for start, stop in pairwise(bounds.tolist())]

    def marginals(self, emissions: Tensor, lengths: Lengths = None) -> Tensor:
        """The probability of each tag at each step, shaped as `emissions`, and 0 in the padding. It has no gradient."""
        return crf_marginals(emissions, self._scores(), lengths, self.batch_first)

    def extra_repr(self) -> str:
        return str(self.n_tags) + ", batch_first=True" * self.batch_first
