from collections.abc import Callable
from typing import Any, Protocol, TypeVar, type_check_only

_Function = TypeVar("_Function", bound=Callable[..., Any])

@type_check_only
class _Decorator(Protocol):
    def __call__(self, function: _Function) -> _Function: ...

def also_spelled(**usual_names: str) -> _Decorator: ...
def numpy_spelling(function: _Function) -> _Function: ...
