"""The layers' computations as functions."""

# isort: off
# fmt: off
from pydl._core.ops.attention import scaled_dot_product_attention
from pydl._core.ops.bags import embedding_bag
from pydl._core.ops.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from pydl._core.ops.gemm import linear
from pydl._core.ops.norm import batch_norm, group_norm, layer_norm, rms_norm
from pydl._core.ops.pointwise import dropout
from pydl._core.ops.pooling import interpolate
from pydl._core.ops.rows import embedding
from pydl._ops.pointwise import sigmoid, tanh
from pydl.nn.functional._activations import (
    celu, elu, gelu, glu, gumbel_softmax, hardsigmoid, hardswish, hardtanh, leaky_relu, log_softmax, logsigmoid, mish,
    normalize, prelu, relu, relu6, selu, silu, softmax, softplus, softsign, threshold,
)
from pydl.nn.functional._class_losses import cross_entropy, nll_loss
from pydl.nn.functional._dropout import alpha_dropout, dropout1d, dropout2d
from pydl.nn.functional._element_losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, huber_loss, kl_div, l1_loss, mse_loss, smooth_l1_loss,
)
from pydl.nn.functional._padding import one_hot, pad
from pydl.nn.functional._pooling import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_max_pool1d, adaptive_max_pool2d, avg_pool1d, avg_pool2d,
    max_pool1d, max_pool2d,
)
from pydl.nn.functional._similarity import (
    cosine_embedding_loss, cosine_similarity, margin_ranking_loss, pairwise_distance, triplet_margin_loss,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "alpha_dropout",
    "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu",
    "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "cosine_embedding_loss", "cosine_similarity",
    "cross_entropy", "dropout", "dropout1d", "dropout2d", "elu", "embedding", "embedding_bag", "gelu", "glu",
    "group_norm", "gumbel_softmax", "hardsigmoid", "hardswish", "hardtanh", "huber_loss", "interpolate", "kl_div",
    "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid", "margin_ranking_loss", "max_pool1d",
    "max_pool2d", "mish", "mse_loss", "nll_loss", "normalize", "one_hot", "pad", "pairwise_distance", "prelu", "relu",
    "relu6", "rms_norm", "scaled_dot_product_attention", "selu", "sigmoid", "silu", "smooth_l1_loss", "softmax",
    "softplus", "softsign", "tanh", "threshold", "triplet_margin_loss",
]
# fmt: on
