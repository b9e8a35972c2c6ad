"""Layers. A layer owns parameters and calls ops; it never mentions a device or a gradient."""

# isort: off
# fmt: off
from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl._lazy import members_on_demand as _members_on_demand
from pydl.nn import functional, init, modules, parameter, utils
from pydl.nn._module import Module
from pydl.nn.parameter import Buffer, Parameter

# A program pays only for the families of layers that it uses.
if _TYPE_CHECKING:
    from pydl.nn._activations import (
        CELU, ELU, GELU, GLU, SELU, Hardsigmoid, Hardswish, Hardtanh, LeakyReLU, LogSigmoid, LogSoftmax, Mish, PReLU,
        ReLU, ReLU6, Sigmoid, SiLU, Softmax, Softplus, Softsign, Tanh, Threshold,
    )
    from pydl.nn._additive_attention import AdditiveAttention
    from pydl.nn._attention import MultiheadAttention
    from pydl.nn._block_gates import Balance, LazyKBest, NoisyReLU
    from pydl.nn._containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
    from pydl.nn._convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
    from pydl.nn._dropout import AlphaDropout, Dropout, Dropout1d, Dropout2d
    from pydl.nn._embedding import Embedding, EmbeddingBag
    from pydl.nn._linear import Linear
    from pydl.nn._losses import (
        BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, KLDivLoss, L1Loss, MSELoss, NLLLoss, SmoothL1Loss,
    )
    from pydl.nn._maxout import Maxout
    from pydl.nn._mixtures import BlockMixture, SoftmaxForest, WindowMixture
    from pydl.nn._normalisation import BatchNorm1d, BatchNorm2d, BatchNorm3d, GroupNorm, LayerNorm, RMSNorm
    from pydl.nn._pooling import (
        AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d, AvgPool2d, MaxPool1d,
        MaxPool2d, Upsample,
    )
    from pydl.nn._recurrent import GRU, LSTM, RNN
    from pydl.nn._recurrent_cells import GRUCell, LSTMCell, RNNCell
    from pydl.nn._reshaping import (
        ConstantPad1d, ConstantPad2d, Flatten, Identity, ReflectionPad1d, ReflectionPad2d, ReplicationPad1d,
        ReplicationPad2d, Unflatten, ZeroPad1d, ZeroPad2d,
    )
    from pydl.nn._similarity import (
        CosineEmbeddingLoss, CosineSimilarity, MarginRankingLoss, PairwiseDistance, TripletMarginLoss,
    )
    from pydl.nn._softmax_tree import SoftmaxTree
    from pydl.nn._sparse_linear import BlockSparse, WindowSparse
    from pydl.nn._transformer import Transformer, TransformerDecoder, TransformerEncoder
    from pydl.nn._transformer_layers import TransformerDecoderLayer, TransformerEncoderLayer
    from pydl.nn._tree_embedding import TreeEmbedding
    from pydl.nn._window_gates import WindowGate, WindowGate2
else:
    __getattr__, __dir__ = _members_on_demand(__name__, {
        "_activations": "CELU ELU GELU GLU SELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax Mish "
                        "PReLU ReLU ReLU6 Sigmoid SiLU Softmax Softplus Softsign Tanh Threshold",
        "_additive_attention": "AdditiveAttention",
        "_attention": "MultiheadAttention",
        "_block_gates": "Balance LazyKBest NoisyReLU",
        "_containers": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
        "_convolution": "Conv1d Conv2d ConvTranspose1d ConvTranspose2d",
        "_dropout": "AlphaDropout Dropout Dropout1d Dropout2d",
        "_embedding": "Embedding EmbeddingBag",
        "_linear": "Linear",
        "_losses": "BCELoss BCEWithLogitsLoss CrossEntropyLoss HuberLoss KLDivLoss L1Loss MSELoss NLLLoss "
                   "SmoothL1Loss",
        "_maxout": "Maxout",
        "_mixtures": "BlockMixture SoftmaxForest WindowMixture",
        "_normalisation": "BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm LayerNorm RMSNorm",
        "_pooling": "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool1d AvgPool2d "
                    "MaxPool1d MaxPool2d Upsample",
        "_recurrent": "GRU LSTM RNN",
        "_recurrent_cells": "GRUCell LSTMCell RNNCell",
        "_reshaping": "ConstantPad1d ConstantPad2d Flatten Identity ReflectionPad1d ReflectionPad2d ReplicationPad1d "
                      "ReplicationPad2d Unflatten ZeroPad1d ZeroPad2d",
        "_similarity": "CosineEmbeddingLoss CosineSimilarity MarginRankingLoss PairwiseDistance TripletMarginLoss",
        "_softmax_tree": "SoftmaxTree",
        "_sparse_linear": "BlockSparse WindowSparse",
        "_transformer": "Transformer TransformerDecoder TransformerEncoder",
        "_transformer_layers": "TransformerDecoderLayer TransformerEncoderLayer",
        "_tree_embedding": "TreeEmbedding",
        "_window_gates": "WindowGate WindowGate2",
    })

__all__ = [  # noqa: RUF022
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdditiveAttention",
    "AlphaDropout", "AvgPool1d", "AvgPool2d", "Balance", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "BCELoss",
    "BCEWithLogitsLoss", "BlockMixture", "BlockSparse", "Buffer", "CELU", "ConstantPad1d", "ConstantPad2d", "Conv1d",
    "Conv2d", "ConvTranspose1d", "ConvTranspose2d", "CosineEmbeddingLoss", "CosineSimilarity", "CrossEntropyLoss",
    "Dropout", "Dropout1d", "Dropout2d", "ELU", "Embedding", "EmbeddingBag", "Flatten", "functional", "GELU", "GLU",
    "GroupNorm", "GRU", "GRUCell", "Hardsigmoid", "Hardswish", "Hardtanh", "HuberLoss", "Identity", "init", "KLDivLoss",
    "L1Loss", "LayerNorm", "LazyKBest", "LeakyReLU", "Linear", "LogSigmoid", "LogSoftmax", "LSTM", "LSTMCell",
    "MarginRankingLoss", "Maxout", "MaxPool1d", "MaxPool2d", "Mish", "Module", "ModuleDict", "ModuleList", "modules",
    "MSELoss", "MultiheadAttention", "NLLLoss", "NoisyReLU", "PairwiseDistance", "parameter", "Parameter",
    "ParameterDict", "ParameterList", "PReLU", "ReflectionPad1d", "ReflectionPad2d", "ReLU", "ReLU6",
    "ReplicationPad1d", "ReplicationPad2d", "RMSNorm", "RNN", "RNNCell", "SELU", "Sequential", "Sigmoid", "SiLU",
    "SmoothL1Loss", "Softmax", "SoftmaxForest", "SoftmaxTree", "Softplus", "Softsign", "Tanh", "Threshold",
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder", "TransformerEncoderLayer",
    "TreeEmbedding", "TripletMarginLoss", "Unflatten", "Upsample", "utils", "WindowGate", "WindowGate2",
    "WindowMixture", "WindowSparse", "ZeroPad1d", "ZeroPad2d",
]
# fmt: on
