from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydl._core.tensor.tensor import Tensor

def step(
    op: str,
    rule: str,
    groups: Sequence[dict[str, Any]],
    states: Mapping[Tensor, dict[str, Any]],
    buffers_of: Callable[[dict[str, Any]], tuple[tuple[str | None, ...], float]],
    settings_of: Callable[[dict[str, Any], float], dict[str, float]],
    counts_steps: bool,
) -> None: ...
def clear_grads(parameters: Iterable[Tensor]) -> None: ...
def read_numbers(scalars: Iterable[Any], parameters: Iterable[Tensor]) -> tuple[list[float], list[float]]: ...
def sums_of_squares(tensors: Sequence[Tensor]) -> list[float]: ...
def scale_gradients(tensors: list[Tensor], factor: float) -> None: ...
