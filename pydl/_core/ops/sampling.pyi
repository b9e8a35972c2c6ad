from pydl._core.ops.random import Generator
from pydl._core.tensor.tensor import Tensor

def sample_columns(
    logits: Tensor,
    temperature: float = 1.0,
    generator: Generator | None = None,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    exclude: Tensor | None = None,
) -> Tensor: ...
