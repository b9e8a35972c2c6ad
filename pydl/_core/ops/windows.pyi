from typing import TypeAlias

from pydl._core.tensor.tensor import Tensor

_Sizes: TypeAlias = tuple[int, ...]

def windows(op: str, x: Tensor, kernel: _Sizes, stride: _Sizes, dilation: _Sizes) -> Tensor: ...
def summed_windows(op: str, x: Tensor, sizes: _Sizes, stride: _Sizes, dilation: _Sizes) -> Tensor: ...
