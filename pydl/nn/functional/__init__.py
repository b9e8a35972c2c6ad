"""The layers' computations as functions."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl import _exports
from pydl._core.ops.attention import *
from pydl._core.ops.bags import *
from pydl._core.ops.convolution import *
from pydl._core.ops.gemm import linear as linear
from pydl._core.ops.norm import *
from pydl._core.ops.pointwise import dropout as dropout
from pydl._core.ops.pooling import *
from pydl._core.ops.rows import *
from pydl._ops.pointwise import sigmoid as sigmoid
from pydl._ops.pointwise import tanh as tanh
from pydl.nn.functional._activations import *
from pydl.nn.functional._class_losses import *
from pydl.nn.functional._dropout import *
from pydl.nn.functional._element_losses import *
from pydl.nn.functional._padding import *
from pydl.nn.functional._pooling import *
from pydl.nn.functional._similarity import *

if _TYPE_CHECKING:
    from pydl.nn.functional._ctc import ctc_loss as ctc_loss
    from pydl.nn.functional._likelihoods import *
    from pydl.nn.functional._local_norms import *
    from pydl.nn.functional._margin_losses import *
    from pydl.nn.functional._pairs import *
    from pydl.nn.functional._patches import *
    from pydl.nn.functional._shrinking import *

_exports.publish(
    __name__,
    on_demand={
        "_ctc": "ctc_loss",
        "_likelihoods": "gaussian_nll_loss poisson_nll_loss",
        "_local_norms": "instance_norm local_response_norm",
        "_margin_losses": "hinge_embedding_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss "
        "soft_margin_loss triplet_margin_with_distance_loss",
        "_pairs": "bilinear pdist",
        "_patches": "channel_shuffle fold pixel_shuffle pixel_unshuffle unfold",
        "_shrinking": "hardshrink softshrink tanhshrink",
    },
)  # fmt: skip
