"""Sparse tensors in coordinate form, and their products with dense matrices."""

from collections.abc import Sequence
from typing import Any

from pydl._core.tensor.dtypes import float32
from pydl._core.tensor.tensor import Tensor
from pydl._ops._rare.sparse import SparseTensor, sparse_coo_tensor
from pydl._ops.arguments import Dims, checked_instance
from pydl._ops.gemm import addmm, mm

__all__ = ["FloatTensor", "SparseTensor", "addmm", "mm", "sum"]


def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> SparseTensor:
    """The older spelling of `sparse_coo_tensor`, for float32."""
    return sparse_coo_tensor(indices, values, size, dtype=float32)


def sum(input: SparseTensor, dim: Dims | None = None) -> Any:
    """`SparseTensor.sum`."""
    return checked_instance("sum", "input", input, SparseTensor).sum(dim)
