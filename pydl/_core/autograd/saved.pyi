from typing import final

from pydl._core.tensor.tensor import Tensor

@final
class Saved:
    def output(self, port: int, values: Tensor) -> Tensor: ...
