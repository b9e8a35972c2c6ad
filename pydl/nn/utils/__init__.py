"""Helpers for training loops."""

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

_exports.publish(__name__)
