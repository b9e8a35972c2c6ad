"""The array API's way to make a tensor."""

from array import array
from typing import Any

import numpy as np

from pydl._core.ops.creation import as_tensor, empty, from_numpy
from pydl._core.tensor.dtypes import dtype as DType
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import DeviceLike
from pydl.errors import ArgumentError


def _over_bytes(buffer: Any, dtype: DType | None) -> Tensor:
    kind, view = empty(0, dtype=dtype).numpy().dtype, memoryview(buffer)
    if not view.c_contiguous or view.nbytes % kind.itemsize:
        raise ArgumentError(
            f"asarray: a buffer must be one run of whole {kind} values, and this has {view.nbytes} bytes."
        )
    values = np.frombuffer(view, kind)
    if kind == np.bool_ and (values.view(np.uint8) > 1).any():
        raise ArgumentError("asarray: a buffer of bools must hold only 0 and 1.")
    return from_numpy(values)


def _sharing(obj: Any, dtype: DType | None) -> Tensor | None:
    """A tensor over the memory of `obj`, if there can be one."""
    if isinstance(obj, bytes | bytearray | memoryview | array):
        return _over_bytes(obj, dtype)
    if not hasattr(obj, "__dlpack__"):
        return None
    try:
        shared = as_tensor(obj)
    except TypeError:  # A dtype that has to be converted.
        return None
    return None if isinstance(obj, np.ndarray) and obj.size and shared.data_ptr() != obj.ctypes.data else shared


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor of `obj`, which shares its memory if it can. With `copy` it never does, and with `copy=False` it must.

    The bytes of a buffer, such as a bytearray, are read as `dtype`. `requires_grad` is by default that of `obj`.
    """
    shared = _sharing(obj, dtype)
    result = as_tensor(obj if shared is None else shared, dtype, device)
    if copy is False and result is not shared:
        raise ArgumentError(f"asarray: this {type(obj).__name__} has to be copied, but `copy` is False.")
    if copy and shared is not None and result is shared:
        result = result.clone()
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()
