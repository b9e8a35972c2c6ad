"""Layers. A layer owns parameters and calls ops; it never mentions a device or a gradient."""

# isort: off
# fmt: off
from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl._lazy import members_on_demand as _members_on_demand
from pydl.nn import functional, init, modules, parameter, utils
from pydl.nn._module.module import Module
from pydl.nn.parameter import Buffer, Parameter

# A program pays only for the families of layers that it uses.
if _TYPE_CHECKING:
    from pydl.nn._layers.activations import (
        CELU, ELU, GELU, GLU, SELU, Hardsigmoid, Hardswish, Hardtanh, LeakyReLU, LogSigmoid, LogSoftmax, Mish, PReLU,
        ReLU, ReLU6, Sigmoid, SiLU, Softmax, Softplus, Softsign, Tanh, Threshold,
    )
    from pydl.nn._layers.additive_attention import AdditiveAttention
    from pydl.nn._layers.attention import MultiheadAttention
    from pydl.nn._sparse.block_gates import Balance, LazyKBest, NoisyReLU
    from pydl.nn._module.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
    from pydl.nn._layers.convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
    from pydl.nn._layers.dropout import AlphaDropout, Dropout, Dropout1d, Dropout2d
    from pydl.nn._layers.embedding import Embedding, EmbeddingBag
    from pydl.nn._layers.linear import Linear
    from pydl.nn._layers.losses import (
        BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, KLDivLoss, L1Loss, MSELoss, NLLLoss, SmoothL1Loss,
    )
    from pydl.nn._layers.maxout import Maxout
    from pydl.nn._sparse.mixtures import BlockMixture, SoftmaxForest, WindowMixture
    from pydl.nn._layers.normalisation import BatchNorm1d, BatchNorm2d, BatchNorm3d, GroupNorm, LayerNorm, RMSNorm
    from pydl.nn._layers.pooling import (
        AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d, AvgPool2d, MaxPool1d,
        MaxPool2d, Upsample,
    )
    from pydl.nn._layers.recurrent import GRU, LSTM, RNN
    from pydl.nn._layers.recurrent_cells import GRUCell, LSTMCell, RNNCell
    from pydl.nn._layers.reshaping import (
        ConstantPad1d, ConstantPad2d, Flatten, Identity, ReflectionPad1d, ReflectionPad2d, ReplicationPad1d,
        ReplicationPad2d, Unflatten, ZeroPad1d, ZeroPad2d,
    )
    from pydl.nn._layers.similarity import (
        CosineEmbeddingLoss, CosineSimilarity, MarginRankingLoss, PairwiseDistance, TripletMarginLoss,
    )
    from pydl.nn._sparse.softmax_tree import SoftmaxTree
    from pydl.nn._sparse.sparse_linear import BlockSparse, WindowSparse
    from pydl.nn._layers.transformer import Transformer, TransformerDecoder, TransformerEncoder
    from pydl.nn._layers.transformer_layers import TransformerDecoderLayer, TransformerEncoderLayer
    from pydl.nn._sparse.tree_embedding import TreeEmbedding
    from pydl.nn._sparse.window_gates import WindowGate, WindowGate2
else:
    __getattr__, __dir__ = _members_on_demand(__name__, {
        "_layers.activations": "CELU ELU GELU GLU SELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax "
                               "Mish PReLU ReLU ReLU6 Sigmoid SiLU Softmax Softplus Softsign Tanh Threshold",
        "_layers.additive_attention": "AdditiveAttention",
        "_layers.attention": "MultiheadAttention",
        "_sparse.block_gates": "Balance LazyKBest NoisyReLU",
        "_module.containers": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
        "_layers.convolution": "Conv1d Conv2d ConvTranspose1d ConvTranspose2d",
        "_layers.dropout": "AlphaDropout Dropout Dropout1d Dropout2d",
        "_layers.embedding": "Embedding EmbeddingBag",
        "_layers.linear": "Linear",
        "_layers.losses": "BCELoss BCEWithLogitsLoss CrossEntropyLoss HuberLoss KLDivLoss L1Loss MSELoss NLLLoss "
                          "SmoothL1Loss",
        "_layers.maxout": "Maxout",
        "_sparse.mixtures": "BlockMixture SoftmaxForest WindowMixture",
        "_layers.normalisation": "BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm LayerNorm RMSNorm",
        "_layers.pooling": "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool1d "
                           "AvgPool2d MaxPool1d MaxPool2d Upsample",
        "_layers.recurrent": "GRU LSTM RNN",
        "_layers.recurrent_cells": "GRUCell LSTMCell RNNCell",
        "_layers.reshaping": "ConstantPad1d ConstantPad2d Flatten Identity ReflectionPad1d ReflectionPad2d "
                             "ReplicationPad1d ReplicationPad2d Unflatten ZeroPad1d ZeroPad2d",
        "_layers.similarity": "CosineEmbeddingLoss CosineSimilarity MarginRankingLoss PairwiseDistance "
                              "TripletMarginLoss",
        "_sparse.softmax_tree": "SoftmaxTree",
        "_sparse.sparse_linear": "BlockSparse WindowSparse",
        "_layers.transformer": "Transformer TransformerDecoder TransformerEncoder",
        "_layers.transformer_layers": "TransformerDecoderLayer TransformerEncoderLayer",
        "_sparse.tree_embedding": "TreeEmbedding",
        "_sparse.window_gates": "WindowGate WindowGate2",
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
