from pydl._core.tensor.tensor import Tensor

def matmul(input: Tensor, other: Tensor) -> Tensor: ...
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor: ...

class _Methods:
    matmul = matmul
