"""Helpers for training loops, and for decoding."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl import _exports
from pydl.nn.utils import rnn as rnn
from pydl.nn.utils._clipping import clip_grad_norm_ as clip_grad_norm_
from pydl.nn.utils._clipping import clip_grad_value_ as clip_grad_value_
from pydl.nn.utils._clipping import clip_grads_with_norm_ as clip_grads_with_norm_
from pydl.nn.utils._clipping import get_total_norm as get_total_norm
from pydl.nn.utils._vectors import parameters_to_vector as parameters_to_vector
from pydl.nn.utils._vectors import vector_to_parameters as vector_to_parameters
from pydl.nn.utils._weight_norms import remove_spectral_norm as remove_spectral_norm
from pydl.nn.utils._weight_norms import remove_weight_norm as remove_weight_norm
from pydl.nn.utils._weight_norms import spectral_norm as spectral_norm
from pydl.nn.utils._weight_norms import weight_norm as weight_norm

if _TYPE_CHECKING:
    from pydl.nn.utils._beam_search import beam_search as beam_search
    from pydl.nn.utils._ctc_decoding import ctc_beam_decode as ctc_beam_decode
    from pydl.nn.utils._ctc_decoding import ctc_greedy_decode as ctc_greedy_decode

_exports.publish(
    __name__, on_demand={"_beam_search": "beam_search", "_ctc_decoding": "ctc_beam_decode ctc_greedy_decode"}
)
