"""Every public op and layer has a row. The rows are run once, and what they call is noted."""

import functools

import numpy as np
import pytest

import pydl
from table.public import NAMESPACES, public_functions, public_layers
from table.rows import all_rows
from table.sizes import FixedSizes

# What computes no tensor from tensors, or only a random one. Each has tests of its own.
# fmt: off
NOT_OPS = {
    "random": "bernoulli bernoulli_ exponential_ gumbel_softmax multinomial normal normal_ rand rand_like randint "
    "randint_like randn randn_like random_ randperm uniform_",
    "state": "are_deterministic_algorithms_enabled compile get_default_dtype get_float32_matmul_precision "
    "get_num_threads get_rng_state initial_seed load manual_seed save seed set_default_dtype "
    "set_float32_matmul_precision set_num_threads set_printoptions set_rng_state use_deterministic_algorithms "
    "get_default_device set_default_device get_autocast_dtype is_autocast_enabled quantize",
    "graph": "backward detach_ is_anomaly_enabled is_grad_enabled is_inference_mode_enabled register_hook "
    "register_post_accumulate_grad_hook requires_grad_ retain_grad summary tape",
    "questions": "allclose broadcast_shapes data_ptr dim element_size equal is_contiguous is_floating_point is_tensor "
    "item ndimension nelement numel numpy promote_types size stride sym_max sym_min tolist",
    "memory": "as_tensor cpu cuda empty empty_like from_dlpack from_numpy new_empty pin_memory tensor "
    "asarray is_shared share_memory_",
    "containers": "DataParallel Module ModuleDict ModuleList ParameterDict ParameterList Sequential",
}
# fmt: on


def without_a_row(rows):
    called, running = set(), []

    def noting(function):
        @functools.wraps(function)
        def noted(*args, **kwargs):
            if not running:  # An op does not count as checked because another is made from it.
                called.add(function)
            running.append(function)
            try:
                return function(*args, **kwargs)
            finally:
                running.pop()

        return noted

    def construct(module, *args, construct=pydl.nn.Module.__init__):
        called.update(type(module).__mro__)
        construct(module, *args)

    public = [(label, name, function) for label, _, name, function in public_functions()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pydl.nn.Module, "__init__", construct)
        for label, name, function in public:
            patch.setattr(NAMESPACES[label], name, noting(function))
        for row in rows:
            row.run(pydl, *map(pydl.from_numpy, row.draw(np.random.default_rng(0), FixedSizes())))
    public += [("nn", name, layer) for name, layer in public_layers().items()]
    # A method or function that only hands over to its namesake shares that one's row.
    checked = {name for _, name, member in public if member in called} | set(" ".join(NOT_OPS.values()).split())
    return sorted(f"{label}.{name}" for label, name, _ in public if name not in checked)


def test_every_public_op_has_a_row():
    assert without_a_row(all_rows().values()) == []


def test_a_missing_row_is_noticed():
    rows = [row for name, row in all_rows().items() if name != "elementwise: sinh" and "PReLU" not in name]
    assert without_a_row(rows) == [
        "Tensor.sinh",
        "functional.prelu",
        "nn.PReLU",
        "pydl.sinh",
    ]
