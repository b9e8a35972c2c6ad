"""Layers. A layer owns parameters and calls ops; it never mentions a device or a gradient."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl import _exports
from pydl.nn import functional as functional
from pydl.nn import init as init
from pydl.nn import modules as modules
from pydl.nn import parameter as parameter
from pydl.nn import utils as utils
from pydl.nn._module.module import Module as Module
from pydl.nn.parameter import *

# A program pays only for the families of layers that it uses.
if _TYPE_CHECKING:
    from pydl.nn import attention as attention
    from pydl.nn import parallel as parallel
    from pydl.nn._layers.activations import *
    from pydl.nn._layers.adaptive_softmax import *
    from pydl.nn._layers.additive_attention import *
    from pydl.nn._layers.attention import *
    from pydl.nn._layers.convolution import *
    from pydl.nn._layers.dropout import *
    from pydl.nn._layers.embedding import *
    from pydl.nn._layers.linear import *
    from pydl.nn._layers.losses import *
    from pydl.nn._layers.margin_losses import *
    from pydl.nn._layers.normalisation import *
    from pydl.nn._layers.patches import *
    from pydl.nn._layers.pooling import *
    from pydl.nn._layers.recurrent import *
    from pydl.nn._layers.reshaping import *
    from pydl.nn._layers.sequences import *
    from pydl.nn._layers.similarity import *
    from pydl.nn._layers.transformer import *
    from pydl.nn._layers.transformer_layers import *
    from pydl.nn._module.containers import *
    from pydl.nn._sparse.block_gates import *
    from pydl.nn._sparse.mixtures import *
    from pydl.nn._sparse.softmax_tree import *
    from pydl.nn._sparse.sparse_linear import *
    from pydl.nn._sparse.tree_embedding import *
    from pydl.nn._sparse.window_gates import *
    from pydl.nn.parallel import DataParallel as DataParallel

_exports.publish(__name__, also="attention parallel", on_demand={
    "_layers.activations": "CELU ELU GELU GLU SELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax Mish "
                           "PReLU ReLU ReLU6 Sigmoid SiLU Softmax Softplus Softsign Tanh Threshold "
                           "Hardshrink Softmax2d Softmin Softshrink Tanhshrink",
    "_layers.adaptive_softmax": "AdaptiveLogSoftmaxWithLoss",
    "_layers.additive_attention": "AdditiveAttention",
    "_layers.attention": "MultiheadAttention",
    "_layers.convolution": "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
    "_layers.dropout": "AlphaDropout Dropout Dropout1d Dropout2d Dropout3d",
    "_layers.embedding": "Embedding EmbeddingBag",
    "_layers.linear": "Bilinear Linear Maxout",
    "_layers.losses": "BCELoss BCEWithLogitsLoss CrossEntropyLoss HuberLoss KLDivLoss L1Loss MSELoss NLLLoss "
                      "SmoothL1Loss GaussianNLLLoss PoissonNLLLoss",
    "_layers.margin_losses": "HingeEmbeddingLoss MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss "
                             "SoftMarginLoss TripletMarginWithDistanceLoss",
    "_layers.normalisation": "BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm LayerNorm RMSNorm "
                             "InstanceNorm1d InstanceNorm2d InstanceNorm3d LocalResponseNorm SyncBatchNorm",
    "_layers.patches": "ChannelShuffle Fold PixelShuffle PixelUnshuffle Unfold",
    "_layers.pooling": "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool1d AvgPool2d "
                       "MaxPool1d MaxPool2d Upsample AdaptiveAvgPool3d AdaptiveMaxPool3d AvgPool3d MaxPool3d "
                       "UpsamplingBilinear2d UpsamplingNearest2d",
    "_layers.recurrent": "GRU GRUCell LSTM LSTMCell RNN RNNBase RNNCell RNNCellBase",
    "_layers.reshaping": "ConstantPad1d ConstantPad2d Flatten Identity ReflectionPad1d ReflectionPad2d "
                         "ReplicationPad1d ReplicationPad2d Unflatten ZeroPad1d ZeroPad2d "
                         "CircularPad1d CircularPad2d CircularPad3d ConstantPad3d ReflectionPad3d ReplicationPad3d "
                         "ZeroPad3d",
    "_layers.sequences": "CRF CTCLoss",
    "_layers.similarity": "CosineEmbeddingLoss CosineSimilarity MarginRankingLoss PairwiseDistance TripletMarginLoss",
    "_layers.transformer": "Transformer TransformerDecoder TransformerEncoder",
    "_layers.transformer_layers": "TransformerDecoderLayer TransformerEncoderLayer",
    "_module.containers": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
    "_sparse.block_gates": "Balance LazyKBest NoisyReLU",
    "_sparse.mixtures": "BlockMixture SoftmaxForest WindowMixture",
    "_sparse.softmax_tree": "SoftmaxTree",
    "_sparse.sparse_linear": "BlockSparse WindowSparse",
    "_sparse.tree_embedding": "TreeEmbedding",
    "_sparse.window_gates": "WindowGate WindowGate2",
    "parallel": "DataParallel",
})  # fmt: skip
