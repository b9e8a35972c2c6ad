"""A slow memory of a text's words, beside a recurrent layer's quick one."""

import math

from pydl import nn
from pydl._core.ops.creation import arange, ones
from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor

SPANS = (30, 300)  # In steps.
STEPS_AT_ONCE = 128  # The work for each step grows with this.
OUTPUT_SCALE = 0.1


class ContextLayer(nn.Module):
    """Decaying sums of gated word vectors (after Mikolov et al. 2015), and what they add to a softmax's input.

    For each span n, s' = (1 - 1/n) s + 2 sigmoid(w x + b) x / sqrt(n). A softmax that shares the vectors then favours
    the words that came lately, and their like. The decay is fixed, so it needs no gradients from far back.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 1)
        self.mixing = nn.Linear(len(SPANS) * width, width, bias=False)
        self.gain = nn.Parameter(ones(width))
        nn.init.zeros_(self.mixing.weight)

    def at_once(self, vectors: Tensor, sums: Tensor | None) -> tuple[Tensor, Tensor]:
        """As `forward`, with a matrix of steps x steps."""
        gated = (vectors * self.gate(vectors).sigmoid()).flatten(1)
        logs = vectors.new_tensor([math.log1p(-1 / span) for span in SPANS]).view(-1, 1, 1)
        scales = vectors.new_tensor([2 / math.sqrt(span) for span in SPANS]).view(-1, 1, 1)
        steps = arange(vectors.shape[0], dtype=vectors.dtype, device=vectors.device).unsqueeze(1)
        gaps = steps - steps.t()
        running = ((logs * gaps.abs()).exp() * scales * (gaps >= 0)) @ gated  # (spans, steps, batch * width)
        if sums is not None:
            running = running + (logs * (steps + 1)).exp() * sums.flatten(1).unsqueeze(1)
        running = running.view(len(SPANS), *vectors.shape)
        quick, slow = running.unbind()
        return OUTPUT_SCALE * (self.mixing(cat([quick, slow], -1)) + (quick + slow) * self.gain), running[:, -1]

    def forward(self, vectors: Tensor, sums: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`vectors` and the result are (steps, batch, width). The sums, before and after, are (spans, batch, width)."""
        parts = []
        for part in vectors.split(STEPS_AT_ONCE):
            added, sums = self.at_once(part, sums)
            parts.append(added)
        assert sums is not None
        return cat(parts) if len(parts) > 1 else parts[0], sums
