"""Ops with one flaw each, and the fault that shows it: proof that the judge can fail."""

import ctypes
import os
import signal

import numpy as np

import pydl
from abuse.calls import function_call
from abuse.faults import Fault


def crashes(x):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(x):
    while True:
        pass


def leaks(x):
    return x.numpy(force=True).reshape(3, 4)


def warns(x):
    return x.numpy(force=True) * 10


def names_no_op(x):
    raise pydl.errors.ShapeError("Wrong shape.")


def ignores_read_only(x):
    ctypes.memset(x.data_ptr(), 0, 4)


def ignores_strides(x):
    return pydl.tensor(x.numpy(force=True).ravel("K"))


def refuses_strides(x):
    if not x.is_contiguous():
        raise pydl.errors.ShapeError("refuses_strides: `x` is not contiguous.")


def misses_a_write(x):
    return x * x.data


def takes_text(x, factor=2.0):
    return x * (factor == 2)


def planted_faults():
    x = pydl.arange(2.0, 14).reshape(3, 4).requires_grad_()
    cases = {
        crashes: Fault("change", ("x",), "flat"),
        hangs: Fault("change", ("x",), "flat"),
        leaks: Fault("change", ("x",), "0-d"),
        warns: Fault("change", ("x",), "holding the largest value"),
        names_no_op: Fault("value", ("x",), np.nan),
        ignores_read_only: Fault("layout", ("x",), "read_only"),
        ignores_strides: Fault("layout", ("x",), "transposed"),
        refuses_strides: Fault("layout", ("x",), "far_rows"),
        misses_a_write: Fault("tampering", ("x",), "overwritten"),
        takes_text: Fault("value", ("factor",), "text"),
    }
    return [(function_call(op.__name__, op, x), fault) for op, fault in cases.items()]
