from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar, final, overload

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Aliases: TypeAlias = Mapping[str, str] | tuple[()]

@final
class Op:
    __name__: str
    function: Callable[..., Any]
    kind: int
    most_positional: int
    aliases: dict[str, str | None]
    is_view: bool
    is_random: bool
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def label(self, args: tuple[Any, ...]) -> str: ...

@overload
def public_op(function: _Function, /, *, is_view: bool = False, is_random: bool = False) -> _Function: ...
@overload
def public_op(
    function: None = None, /, *, is_view: bool = False, is_random: bool = False, aliases: _Aliases = ()
) -> Callable[[_Function], _Function]: ...
def layer_op(title: str | None = None, /, *, is_random: bool = False) -> Callable[[_Function], _Function]: ...
def helper(function: _Function) -> _Function: ...
def translator(function: _Function) -> _Function: ...
def public_ops() -> list[Op]: ...
