"""Sparse tensors in coordinate form, for products with dense matrices."""

import copy
import math
from collections.abc import Sequence
from typing import Any

from pydl._core.dispatch.op import public_op
from pydl._core.ops.creation import as_tensor
from pydl._core.ops.joining import cat, stack
from pydl._core.ops.sparse import Pattern, sparse_product
from pydl._core.tensor import layouts
from pydl._core.tensor.device import device as Device
from pydl._core.tensor.dtypes import bool_, float32, float64, int64
from pydl._core.tensor.dtypes import dtype as DType
from pydl._core.tensor.tensor import Size, Tensor, method
from pydl._ops.arguments import (
    DeviceLike,
    Dims,
    checked_dim,
    checked_dims,
    checked_integer,
    checked_ndim,
    checked_number,
    checked_sizes,
    checked_tensor,
    require,
)
from pydl._ops.gemm import mm
from pydl.errors import DTypeError, IndexRangeError, ShapeError, UnsupportedError

__all__ = ["sparse_coo_tensor", "spmm"]


class SparseTensor(layouts.Sparse):
    """A tensor that is 0 but for `values` (entries, ...) at `indices` (sparse dimensions, entries). Repeats add up.

    `sparse_coo_tensor` and `Tensor.to_sparse` make one. It is not a Tensor: it has only the methods here, and gradients
    reach its values. A matrix sorts its entries at its first product, and keeps that order for later ones.
    """

    is_sparse, layout = True, layouts.sparse_coo

    def __init__(self, indices: Tensor, values: Tensor, shape: Sequence[int], is_coalesced: bool = False) -> None:
        """The arguments have been checked, and nothing else holds `indices`."""
        self._ids, self._entries, self.shape, self._is_coalesced = indices, values, Size(shape), is_coalesced
        # The pattern, once there is one, is shared with the transpose and with any copy that has other values.
        self._patterns: dict[int, Pattern] = {}
        self._is_transposed = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_patterns": {}, "_is_transposed": False}

    def _with_values(self, values: Tensor) -> "SparseTensor":
        if values.device != self.device:
            return SparseTensor(self._ids.to(values.device), values, self.shape, self._is_coalesced)
        twin = copy.copy(self)
        vars(twin).update(vars(self), _entries=values)
        return twin

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self._entries.dtype

    @property
    def device(self) -> Device:
        """The device that holds the values."""
        return self._entries.device

    @property
    def is_cuda(self) -> bool:
        """Whether the values are on a GPU."""
        return self._entries.is_cuda

    @property
    def ndim(self) -> int:
        """The number of dimensions, sparse and dense together."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """Of the indices and the values."""
        return self._ids.nbytes + self._entries.nbytes

    @property
    def requires_grad(self) -> bool:
        """Whether the values require a gradient."""
        return self._entries.requires_grad

    @property
    def grad(self) -> "SparseTensor | None":
        """The gradient of the values, if they are a leaf."""
        grad = self._entries.grad
        return self._with_values(grad) if isinstance(grad, Tensor) else None

    def size(self, dim: int | None = None) -> Any:
        """The shape of the dense form, or with `dim` the size of that one dimension."""
        return self.shape if dim is None else self.shape[checked_dim("size", dim, self.ndim)]

    def dim(self) -> int:
        """The number of dimensions, sparse and dense together."""
        return self.ndim

    def sparse_dim(self) -> int:
        """How many leading dimensions the indices address."""
        return self._ids.size(0)

    def dense_dim(self) -> int:
        """How many dimensions each entry has. They follow the sparse ones."""
        return self._entries.ndim - 1

    def indices(self) -> Tensor:
        """A copy, as (sparse dimensions, entries)."""
        return self._ids.clone()

    def values(self) -> Tensor:
        """The stored entries themselves, as (entries, ...), in the order of `indices`."""
        return self._entries

    def _values(self) -> Tensor:
        return self._entries.detach()

    def _nnz(self) -> int:
        return self._ids.size(1)

    _indices = indices

    def is_coalesced(self) -> bool:
        """Whether the entries are known to be sorted and free of repeats, as after `coalesce`."""
        return self._is_coalesced

    def requires_grad_(self, requires_grad: bool = True) -> "SparseTensor":
        """Set `requires_grad` on the values, and return this tensor."""
        self._entries.requires_grad_(requires_grad)
        return self

    def detach(self) -> "SparseTensor":
        """The same entries in the same memory, without their history."""
        return self._with_values(self._entries.detach())

    def clone(self) -> "SparseTensor":
        """With a copy of the values, through which gradients flow back."""
        return self._with_values(self._entries.clone())

    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """With the values converted or moved, as by `Tensor.to`."""
        return self._with_values(self._entries.to(*args, **kwargs))

    def cpu(self) -> "SparseTensor":
        """With the entries on the CPU."""
        return self.to("cpu")

    def cuda(self) -> "SparseTensor":
        """With the entries on the GPU."""
        return self.to("cuda")

    def float(self) -> "SparseTensor":
        """With the values in float32."""
        return self.to(float32)

    def double(self) -> "SparseTensor":
        """With the values in float64."""
        return self.to(float64)

    def to_sparse(self) -> "SparseTensor":
        """This tensor, which is sparse already."""
        return self

    def _places(self) -> Tensor:
        """Each entry's position in the flattened sparse dimensions."""
        places = self._ids.new_zeros(self._nnz())
        for ids, size in zip(self._ids, self.shape, strict=False):
            places = places * size + ids
        return places

    def _summed(self, slots: Tensor, count: int) -> Tensor:
        return self._entries.new_zeros(count, *self._entries.shape[1:]).index_add(0, slots, self._entries)

    def to_dense(self) -> Tensor:
        """A `Tensor` of the whole shape, with repeated entries summed and zeros elsewhere."""
        return self._summed(self._places(), math.prod(self.shape[: self.sparse_dim()])).reshape(self.shape)

    def coalesce(self) -> "SparseTensor":
        """With the entries sorted by their indices, and repeats summed."""
        if self._is_coalesced:
            return self
        distinct, slots = self._places().unique(return_inverse=True)
        ids = self._ids.new_zeros(self.sparse_dim(), distinct.size(0))
        ids[:, slots] = self._ids
        return SparseTensor(ids, self._summed(slots, distinct.size(0)), self.shape, True)

    def _check_matrix(self, op: str) -> None:
        if (self.sparse_dim(), self.ndim) != (2, 2):
            raise ShapeError(f"{op}: a sparse tensor of shape {tuple(self.shape)} is not a matrix of single entries.")

    def t(self) -> "SparseTensor":
        """The transpose of a matrix."""
        self._check_matrix("t")
        turned = SparseTensor(self._ids.flip(0), self._entries, self.shape[::-1])
        turned._patterns, turned._is_transposed = self._patterns, not self._is_transposed
        return turned

    @property
    def T(self) -> "SparseTensor":
        """The transpose of a matrix, as from `t()`."""
        return self.t()

    def transpose(self, dim0: int, dim1: int) -> "SparseTensor":
        """A matrix with `dim0` and `dim1` swapped."""
        return self if checked_dim("transpose", dim0, 2) == checked_dim("transpose", dim1, 2) else self.t()

    def _times(self, dense: Any, is_transposed: bool) -> Tensor:
        self._check_matrix("mm")
        if isinstance(dense, SparseTensor):
            raise UnsupportedError("mm: only one of the matrices may be sparse. Use to_dense().")
        if not self._patterns:
            way = -1 if self._is_transposed else 1
            self._patterns[0] = Pattern("mm", self._ids[::way], *self.shape[::way])
        is_vector = checked_ndim("mm", "mat2", dense, 1, 2).ndim == 1
        matrix, is_transposed = dense.unsqueeze(1) if is_vector else dense, is_transposed != self._is_transposed
        product = sparse_product("mm", self._patterns[0], is_transposed, self._entries, matrix)
        return product.squeeze(1) if is_vector else product

    def matmul(self, other: Tensor) -> Tensor:
        """This matrix (m, k) times a dense (k, n) or (k,)."""
        return self._times(other, False)

    __matmul__ = mm = mv = matmul

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return self._times(checked_ndim("mm", "input", other, 1, 2).t(), True).t().contiguous()

    def __mul__(self, factor: Any) -> "SparseTensor":
        is_scalar = isinstance(factor, Tensor) and not factor.ndim
        return self._with_values(self._entries * (factor if is_scalar else checked_number("mul", "other", factor)))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "SparseTensor":
        return self._with_values(self._entries / checked_number("div", "other", divisor))

    def __neg__(self) -> "SparseTensor":
        return self._with_values(-self._entries)

    def __add__(self, other: Any) -> Any:
        """Sparse if both are."""
        if not isinstance(other, SparseTensor):
            return self.to_dense() + other
        if (self.shape, self.sparse_dim()) != (other.shape, other.sparse_dim()):
            raise ShapeError(f"add: sparse tensors of shapes {tuple(self.shape)} and {tuple(other.shape)} differ.")
        return SparseTensor(cat([self._ids, other._ids], 1), cat([self._entries, other._entries]), self.shape)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def sum(self, dim: Dims | None = None) -> Any:
        """Over the sparse dimensions `dim`, or over everything. The result is sparse while one of those remains."""
        if dim is None:
            return self._entries.sum()
        axes = checked_dims("sum", dim, self.ndim)
        require("sum", max(axes, default=0) < self.sparse_dim(), "dim", dim, "among the sparse dimensions")
        kept = [axis for axis in range(self.ndim) if axis not in axes]
        ids = [self._ids[axis] for axis in kept if axis < self.sparse_dim()]
        if not ids:
            return self._entries.sum(0)
        return SparseTensor(stack(ids), self._entries, [self.shape[axis] for axis in kept]).coalesce()

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self._ids!r},\nvalues={self._entries!r},\nsize={tuple(self.shape)})"


@public_op
def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    """The sparse tensor with `values` (entries, ...) at `indices` (sparse dimensions, entries).

    Without `size` it is just large enough. The indices are always checked, so the last two arguments are only hints.
    """
    op, entries = "sparse_coo_tensor", as_tensor(values, dtype, device)
    ids = checked_ndim(op, "indices", as_tensor(indices, device=entries.device), 2)
    if ids.numel() and (ids.dtype is bool_ or (ids.is_floating_point() and not ids.equal(ids.round()))):
        raise DTypeError(f"{op}: `indices` must hold whole numbers.")
    ids = ids.detach().to(int64, copy=True)
    if entries.shape[:1] != ids.shape[1:]:
        raise ShapeError(f"{op}: there are {ids.size(1)} indices, but `values` has shape {tuple(entries.shape)}.")
    needed = [top + 1 for top in ids.amax(1).tolist()] if ids.numel() else [0] * ids.size(0)
    shape = (*needed, *entries.shape[1:]) if size is None else checked_sizes(op, (size,))
    sizes = shape[: len(needed)]
    if len(sizes) < len(needed) or shape[len(needed) :] != entries.shape[1:] or not 0 <= math.prod(sizes) < 2**63:
        raise ShapeError(f"{op}: `size` {shape} does not suit {tuple(ids.shape)} indices of {tuple(entries.shape)}.")
    if (ids < 0).any() or any(need > have for need, have in zip(needed, sizes, strict=True)):
        raise IndexRangeError(f"{op}: an index is out of bounds for the size {shape}.")
    return SparseTensor(ids, entries.detach().requires_grad_() if requires_grad else entries, shape)


@method
def to_sparse(self: Tensor, sparse_dim: int | None = None) -> SparseTensor:
    """The sparse form of the non-zero elements; or of slices that have one, in the first `sparse_dim` dimensions."""
    count = checked_tensor("to_sparse", "input", self).ndim
    count = count if sparse_dim is None else checked_integer("to_sparse", "sparse_dim", sparse_dim)
    require("to_sparse", min(1, self.ndim) <= count <= self.ndim, "sparse_dim", count, f"from 1 to {self.ndim}")
    is_kept = (self != 0).reshape(*self.shape[:count], math.prod(self.shape[count:])).any(-1)
    return SparseTensor(is_kept.nonzero().T.contiguous(), self[is_kept], self.shape, True)


@method
def to_dense(self: Tensor) -> Tensor:
    """This tensor, which is dense already."""
    return checked_tensor("to_dense", "input", self)


spmm = mm
