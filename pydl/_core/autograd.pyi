from collections.abc import Callable
from typing import Any, final

from pydl._core.tensor import Tensor

@final
class Node:
    @property
    def name(self) -> str: ...

@final
class Deferred:
    def __init__(self, add_to: Callable[[Any], object]) -> None: ...

def is_grad_enabled() -> bool: ...
def swap_grad_mode(enabled: bool) -> bool: ...
def check_writable(op: str, target: Tensor) -> None: ...
