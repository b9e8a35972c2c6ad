from collections.abc import Callable, Sequence
from typing import Any

from pydl._core.autograd.saved import Saved
from pydl._core.tensor.tensor import Tensor

def record_function(
    name: str,
    arguments: tuple[Any, ...],
    results: list[Any],
    differentiable: tuple[int, ...],
    saved: Sequence[Tensor | None],
    backward: Callable[[list[Tensor | None], Saved | None], Sequence[Tensor | None]],
) -> list[Any]: ...
def intercept_gradients(
    name: str, values: tuple[Any, ...], intercept: Callable[[tuple[Tensor | None, ...]], Sequence[Tensor | None]]
) -> tuple[Any, ...]: ...
def rewrite_history(name: str, target: Tensor, written: Tensor) -> Tensor: ...
