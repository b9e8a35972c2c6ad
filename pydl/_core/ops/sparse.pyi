from typing import Any, final

from pydl._core.tensor.tensor import Tensor

@final
class Pattern:
    def __new__(cls, *args: Any, **kwargs: Any) -> Pattern: ...

def sparse_product(op: str, pattern: Pattern, is_transposed: bool, values: Tensor, other: Tensor) -> Tensor: ...
