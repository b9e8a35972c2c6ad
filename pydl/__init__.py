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
from math import e as e, inf as inf, nan as nan, pi as pi

from pydl import _exports, _ops  # noqa: F401
from pydl._core.autograd import backward as _backward, history as _history  # noqa: F401
from pydl._core.autograd.record import is_grad_enabled as is_grad_enabled
from pydl._core.tensor.device import device as device
from pydl._core.tensor.dlpack import from_dlpack as from_dlpack
from pydl._core.tensor.dtypes import (
    bool_ as _bool, dtype as dtype, float32 as float32, float64 as float64, get_default_dtype as get_default_dtype,
    int8 as int8, int16 as int16, int32 as int32, int64 as int64, promote_types as promote_types,
    set_default_dtype as set_default_dtype, uint8 as uint8,
)
from pydl._core.tensor.dtypes import bfloat16 as bfloat16, float16 as float16
from pydl._core.tensor.sparse_rows import SparseRows as SparseRows
from pydl._core.tensor.tensor import Size as Size, Tensor as Tensor
from pydl._core.ops.arithmetic import *
from pydl._core.ops.comparison import *
from pydl._core.ops.creation import *
from pydl._core.ops.gathering import *
from pydl._core.ops.gemm import matmul as matmul
from pydl._core.ops.joining import *
from pydl._core.ops.random import *
from pydl._core.ops.random import Generator as Generator, default_generator as default_generator
from pydl._core.ops.reductions import *
from pydl._core.ops.scans import *
from pydl._core.ops.searching import *
from pydl._core.ops.softmax import *
from pydl._core.ops.views import *
from pydl._ops.arithmetic import *
from pydl._ops.creation import *
from pydl._ops.einsum import einsum as einsum
from pydl._ops.gathering import *
from pydl._ops.gemm import *
from pydl._ops.indexing import *
from pydl._ops.legacy import *
from pydl._ops.limits import finfo as finfo, iinfo as iinfo, sym_max as sym_max, sym_min as sym_min
from pydl._ops.linalg import *
from pydl._ops.pointwise import *
from pydl._ops.random import *
from pydl._ops.reductions import *
from pydl._ops.searching import *
from pydl._ops.synonyms import *
from pydl._ops.views import *
from pydl._ops import inplace as _inplace  # noqa: F401
from pydl._ops import sharing as _sharing  # noqa: F401

from pydl import autograd as autograd, errors as errors, nn as nn, optim as optim, random as random
from pydl._hints import *
from pydl._printing import set_printoptions as set_printoptions
from pydl._runtime import get_num_threads as get_num_threads, set_num_threads as set_num_threads
from pydl._trace.anomaly import is_anomaly_enabled as is_anomaly_enabled
from pydl._version import __version__ as __version__
from pydl.autograd import enable_grad as enable_grad, no_grad as no_grad, set_grad_enabled as set_grad_enabled
from pydl.autograd._modes import (
    inference_mode as inference_mode, is_inference_mode_enabled as is_inference_mode_enabled,
)
from pydl.errors import PydlError as PydlError
from pydl.nn.functional import cosine_similarity as cosine_similarity, pairwise_distance as pairwise_distance

bool, float, double, short, int, long = _bool, float32, float64, int16, int32, int64
half = float16

# These pull in other libraries or are seldom needed, so they are imported on first use.
if _TYPE_CHECKING:
    from pydl import (
        accelerator as accelerator, backends as backends, cuda as cuda, io as io, linalg as linalg, models as models,
        onnx as onnx, special as special, tasks as tasks, train as train, utils as utils,
    )
    from pydl import (
        amp as amp, compiler as compiler, cpu as cpu, distributed as distributed, distributions as distributions,
        export as export, hub as hub, jit as jit, mps as mps, multiprocessing as multiprocessing, testing as testing,
        xpu as xpu,
    )
    from pydl._ops.asarray import asarray as asarray
    from pydl._trace.profile import profile as profile
    from pydl._trace.summary import summary as summary
    from pydl._trace.tape import tape as tape
    from pydl.amp.autocast_mode import (
        autocast as autocast, get_autocast_dtype as get_autocast_dtype, is_autocast_enabled as is_autocast_enabled,
    )
    from pydl.amp.grad_scaler import GradScaler as GradScaler
    from pydl.io import load as load, save as save
    from pydl.nn._int8.quantize import quantize as quantize
    from pydl.nn._sparse.tree import Tree as Tree
    from pydl.train import Trainer as Trainer, TrainerConfig as TrainerConfig
# fmt: on
# isort: on

_exports.publish(
    __name__,
    also="__version__ accelerator backends cuda io linalg models onnx special tasks train utils"
    " amp compiler cpu distributed distributions export hub jit mps multiprocessing testing xpu",
    on_demand={
        "_ops.asarray": "asarray",
        "_trace.profile": "profile",
        "_trace.summary": "summary",
        "_trace.tape": "tape",
        "amp.autocast_mode": "autocast get_autocast_dtype is_autocast_enabled",
        "amp.grad_scaler": "GradScaler",
        "io": "load save",
        "nn._int8.quantize": "quantize",
        "nn._sparse.tree": "Tree",
        "train": "Trainer TrainerConfig",
    },
)
