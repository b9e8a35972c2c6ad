"""Helpers for training loops."""

from pydl.nn.utils import rnn
from pydl.nn.utils._clipping import clip_grad_norm_

__all__ = ["clip_grad_norm_", "rnn"]
