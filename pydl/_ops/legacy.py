"""PyTorch's older spellings: tensor classes by dtype, and small queries."""

from typing import Any, overload

from pydl._core.ops.creation import legacy_tensor
from pydl._core.tensor import dtypes
from pydl._core.tensor.tensor import Tensor, attach, method
from pydl._ops.arguments import checked_tensor
from pydl.errors import DTypeError

__all__ = [
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "ShortTensor",
    "is_floating_point", "is_tensor", "numel",
]  # fmt: skip


class TensorType:
    """`LongTensor([1, 2])` holds those values, `LongTensor(2, 3)` has that shape, and `isinstance` tests the dtype."""

    def __init__(self, name: str, dtype: dtypes.dtype) -> None:
        self.__name__, self.dtype = name, dtype
        self.__doc__ = f"Makes a `{dtype}` tensor, of the values in a list or of the sizes that it is given."
        _BY_NAME[name] = _BY_DTYPE[dtype] = self

    def __call__(self, *data: Any) -> Tensor:
        return legacy_tensor(self.dtype, data)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype is self.dtype and value.is_cpu

    # For annotations such as `LongTensor | None`.
    def __or__(self, other: Any) -> Any:
        return Tensor | other

    def __ror__(self, other: Any) -> Any:
        return other | Tensor

    def __repr__(self) -> str:
        return f"pydl.{self.__name__}"


_BY_NAME: dict[str, TensorType] = {}
_BY_DTYPE: dict[dtypes.dtype, TensorType] = {}

FloatTensor, DoubleTensor = TensorType("FloatTensor", dtypes.float32), TensorType("DoubleTensor", dtypes.float64)
LongTensor, IntTensor = TensorType("LongTensor", dtypes.int64), TensorType("IntTensor", dtypes.int32)
ShortTensor, CharTensor = TensorType("ShortTensor", dtypes.int16), TensorType("CharTensor", dtypes.int8)
ByteTensor, BoolTensor = TensorType("ByteTensor", dtypes.uint8), TensorType("BoolTensor", dtypes.bool_)


@overload
def tensor_type(self: Tensor, dtype: None = None, non_blocking: bool = False) -> str: ...
@overload
def tensor_type(self: Tensor, dtype: dtypes.dtype | TensorType | str, non_blocking: bool = False) -> Tensor: ...
def tensor_type(
    self: Tensor, dtype: dtypes.dtype | TensorType | str | None = None, non_blocking: bool = False
) -> Tensor | str:
    """This tensor as another type; or its type's name, spelled as in PyTorch because scripts compare it."""
    if dtype is None:
        return f"torch.{'cuda.' if self.is_cuda else ''}{_BY_DTYPE[self.dtype].__name__}"
    if isinstance(dtype, str):
        path = dtype.split(".")
        if path[-1] not in _BY_NAME:
            raise DTypeError(f"type: {dtype!r} is not a tensor type such as 'torch.FloatTensor'.")
        return self.to("cuda" if "cuda" in path else "cpu", _BY_NAME[path[-1]].dtype)
    return self.to("cpu", dtype.dtype) if isinstance(dtype, TensorType) else self.to(dtype=dtype)


@method
def new(self: Tensor, *data: Any) -> Tensor:
    """A tensor of this one's dtype and device, with the given values or sizes."""
    return legacy_tensor(self.dtype, data).to(self.device)


@method
def pin_memory(self: Tensor) -> Tensor:
    """This tensor as it is: pinning is only a hint."""
    return self


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a `Tensor`, which a `Parameter` is too."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype of `input` is float32 or float64."""
    return checked_tensor("is_floating_point", "input", input).is_floating_point()


def numel(input: Tensor) -> int:
    """The number of elements, which is the product of the sizes."""
    return checked_tensor("numel", "input", input).numel()


attach("type", tensor_type)
attach("nelement", Tensor.numel)
attach("ndimension", Tensor.dim)
attach("is_cpu", property(lambda self: self.device.type == "cpu", doc="Whether the elements are in the CPU's memory."))
attach("is_cuda", property(lambda self: self.device.type == "cuda", doc="Whether the elements are in a GPU's memory."))
attach("is_mps", property(lambda self: False, doc="Always False: pydl cannot use Apple's GPUs."))
attach("is_xpu", property(lambda self: False, doc="Always False: pydl cannot use Intel's GPUs."))
attach("nbytes", property(lambda self: self.numel() * self.element_size(), doc="`numel() * element_size()`."))
