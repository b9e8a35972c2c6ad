"""pydl: fast deep learning for sequence models and very large output layers, with PyTorch's API."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _import_module("pydl._core").__file__ is None:  # Then it is only the folder of type stubs.
    raise ImportError(
        f"{__path__[0]} is pydl's source, without its compiled core. To use an installed pydl, run Python from "
        "another folder. To use this one, build it with `pip install -e .`"
    )

# The ops come first, as the layers need the Tensor methods that they attach.
# isort: off
# fmt: off
from math import e, inf, nan, pi

from pydl._core.tensor.dtypes import bool_ as bool
from pydl._core.ops import conversion as _conversion, indexing as _indexing  # noqa: F401
from pydl._core.autograd import backward as _backward, history as _history  # noqa: F401
from pydl._core.autograd.record import is_grad_enabled
from pydl._core.tensor.device import device
from pydl._core.tensor.dtypes import (
    dtype, float32, float64, get_default_dtype, int8, int16, int32, int64, promote_types, set_default_dtype, uint8,
)
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Size, Tensor
from pydl._core.ops.arithmetic import add, div, mul, sub
from pydl._core.ops.comparison import (
    allclose, bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, eq, equal, ge,
    gt, isclose, isfinite, isinf, isnan, le, logical_and, logical_not, logical_or, logical_xor, lt, masked_fill, ne,
    where,
)
from pydl._core.ops.creation import (
    arange, as_tensor, empty, empty_like, from_numpy, full, full_like, ones, ones_like, tensor, zeros, zeros_like,
)
from pydl._core.tensor.dlpack import from_dlpack
from pydl._core.ops.gathering import gather
from pydl._core.ops.gemm import matmul
from pydl._core.ops.joining import cat, chunk, split, stack, unbind
from pydl._core.ops.random import Generator, default_generator, manual_seed, multinomial, rand, randint, randn, randperm
from pydl._core.ops.reductions import all, amax, amin, any, argmax, argmin, logsumexp, mean, prod, sum
from pydl._core.ops.scans import cumprod, cumsum
from pydl._core.ops.searching import argsort, bincount, isin, nonzero, searchsorted, unique
from pydl._core.ops.softmax import log_softmax, softmax
from pydl._core.ops.views import clone, diagonal, flatten, permute, reshape, squeeze, t, transpose, unsqueeze
from pydl._ops.arithmetic import addcdiv, addcmul, clamp, clamp_max, clamp_min, clip, ldexp, lerp, nan_to_num, xlogy
from pydl._ops.einsum import einsum
from pydl._ops.pointwise import (
    abs, acos, acosh, asin, asinh, atan, atan2, atanh, ceil, cos, cosh, digamma, erf, erfc, erfinv, exp, exp2, expm1,
    floor, floor_divide, fmod, frac, hypot, lgamma, log, log10, log1p, log2, logaddexp, logit, maximum, minimum, neg,
    polygamma, pow, reciprocal, relu, remainder, round, rsqrt, sigmoid, sign, sin, sinc, sinh, sqrt, square, tan, tanh,
    trunc,
)
from pydl._ops.creation import eye, linspace, logspace, meshgrid
from pydl._ops.legacy import (
    BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor, IntTensor, LongTensor, ShortTensor,
    is_floating_point, is_tensor, numel,
)
from pydl._ops.limits import finfo, iinfo
from pydl._ops.linalg import det, inverse, logdet, slogdet
from pydl._ops.searching import bucketize, kthvalue, max, median, min, sort, topk
from pydl._ops.gemm import addmm, baddbmm, bmm, dot, mm, mv, outer, tensordot
from pydl._ops.indexing import diag, diag_embed, diff, flip, repeat_interleave, roll, tile, trace, tril, triu
from pydl._ops.random import (
    bernoulli, get_rng_state, initial_seed, normal, rand_like, randint_like, randn_like, seed, set_rng_state,
)
from pydl._ops.gathering import (
    index_add, index_copy, index_fill, index_put, index_select, masked_scatter, masked_select, scatter, scatter_add,
    take, take_along_dim,
)
from pydl._ops.views import (
    broadcast_shapes, broadcast_tensors, broadcast_to, concat, concatenate, hstack, moveaxis, movedim, narrow, ravel,
    select, swapaxes, tensor_split, unflatten, vstack,
)
from pydl._ops.reductions import cdist, count_nonzero, dist, norm, std, std_mean, var, var_mean
from pydl._ops.synonyms import (
    absolute, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, divide, greater, greater_equal, less,
    less_equal, multiply, negative, not_equal, subtract, true_divide,
)
from pydl._ops import inplace as _inplace  # noqa: F401

from pydl import autograd, errors, nn, optim, random
from pydl._hints import (
    are_deterministic_algorithms_enabled, compile, get_float32_matmul_precision, set_float32_matmul_precision,
    use_deterministic_algorithms,
)
from pydl._lazy import members_on_demand as _members_on_demand
from pydl._printing import set_printoptions
from pydl._runtime import get_num_threads, set_num_threads
from pydl._version import __version__
from pydl.autograd import enable_grad, no_grad, set_grad_enabled
from pydl._trace.anomaly import is_anomaly_enabled
from pydl.autograd._modes import inference_mode, is_inference_mode_enabled
from pydl.errors import PydlError
from pydl.nn.functional import cosine_similarity, pairwise_distance
# fmt: on
# isort: on

float, double, short, int, long = float32, float64, int16, int32, int64

# These pull in other libraries or are seldom needed, so they are imported on first use.
if _TYPE_CHECKING:
    from pydl import accelerator, backends, cuda, io, linalg, models, onnx, special, tasks, train, utils
    from pydl._trace.profile import profile
    from pydl._trace.summary import summary
    from pydl._trace.tape import tape
    from pydl.io import load, save
    from pydl.nn._sparse.tree import Tree
    from pydl.train import Trainer, TrainerConfig
else:
    __getattr__, __dir__ = _members_on_demand(
        __name__,
        {
            "_trace.profile": "profile",
            "_trace.summary": "summary",
            "_trace.tape": "tape",
            "io": "load save",
            "nn._sparse.tree": "Tree",
            "train": "Trainer TrainerConfig",
        },
    )

# fmt: off
__all__ = [  # noqa: RUF022
    "accelerator", "autograd", "backends", "cuda", "errors", "io", "linalg", "models", "nn", "onnx", "optim", "special",
    "tasks", "train", "utils",
    "Trainer", "TrainerConfig", "load", "save", "profile", "summary", "tape", "inference_mode",
    "is_anomaly_enabled", "is_inference_mode_enabled", "from_dlpack",
    "e", "inf", "nan", "pi", "bool", "double", "float", "int", "long", "short",
    "device", "dtype", "float32", "float64", "get_default_dtype", "int8", "int16", "int32", "int64", "promote_types",
    "set_default_dtype", "uint8", "SparseRows", "Size", "Tensor", "add", "div", "mul", "pow", "sub", "allclose",
    "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "eq",
    "equal", "ge", "gt", "isclose", "isfinite", "isinf", "isnan", "le", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lt", "masked_fill", "ne", "where", "arange", "as_tensor", "empty", "empty_like", "from_numpy",
    "full", "full_like", "ones", "ones_like", "tensor", "zeros", "zeros_like", "gather", "matmul", "cat", "chunk",
    "split", "stack", "unbind", "Generator", "default_generator", "manual_seed", "multinomial", "rand", "randint",
    "randn", "randperm", "all", "amax", "amin", "any", "argmax", "argmin", "logsumexp", "mean", "prod", "sum",
    "cumprod", "cumsum", "argsort", "bincount", "isin", "nonzero", "searchsorted", "unique", "log_softmax", "softmax",
    "clone", "diagonal", "flatten", "permute", "reshape", "squeeze", "t", "transpose", "unsqueeze", "addcdiv",
    "addcmul", "clamp", "clamp_max", "clamp_min", "clip", "ldexp", "lerp", "nan_to_num", "xlogy", "einsum", "abs",
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "cos", "cosh", "digamma", "erf", "erfc",
    "erfinv", "exp", "exp2", "expm1", "floor", "floor_divide", "fmod", "frac", "hypot", "lgamma", "log", "log1p",
    "log2", "log10", "logaddexp", "logit", "maximum", "minimum", "neg", "polygamma", "reciprocal", "relu", "remainder",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinc", "sinh", "sqrt", "square", "tan", "tanh", "trunc", "eye",
    "linspace", "logspace", "meshgrid", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "IntTensor", "LongTensor", "ShortTensor", "is_floating_point", "is_tensor", "numel", "finfo", "iinfo", "det",
    "inverse", "logdet", "slogdet", "bucketize", "kthvalue", "max", "median", "min", "sort", "topk", "addmm", "baddbmm",
    "bmm", "dot", "mm", "mv", "outer", "tensordot", "diag", "diag_embed", "diff", "flip", "repeat_interleave", "roll",
    "tile", "trace", "tril", "triu", "bernoulli", "get_rng_state", "initial_seed", "normal", "rand_like",
    "randint_like", "randn_like", "seed", "set_rng_state", "index_add", "index_copy", "index_fill", "index_put",
    "index_select", "masked_scatter", "masked_select", "scatter", "scatter_add", "take", "take_along_dim",
    "broadcast_shapes", "broadcast_tensors", "broadcast_to", "concat", "concatenate", "hstack", "moveaxis", "movedim",
    "narrow", "ravel", "select", "swapaxes", "tensor_split", "unflatten", "vstack", "cdist", "count_nonzero", "dist",
    "norm", "std", "std_mean", "var", "var_mean", "are_deterministic_algorithms_enabled", "compile",
    "get_float32_matmul_precision", "set_float32_matmul_precision", "use_deterministic_algorithms", "get_num_threads",
    "set_num_threads", "__version__", "enable_grad", "is_grad_enabled", "no_grad", "set_grad_enabled", "PydlError",
    "Tree", "cosine_similarity", "pairwise_distance", "random", "set_printoptions",
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "divide", "greater",
    "greater_equal", "less", "less_equal", "multiply", "negative", "not_equal", "subtract", "true_divide",
]
# fmt: on
