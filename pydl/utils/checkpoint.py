"""Activation checkpointing, as a hint: the function runs once and its activations are kept, so no memory is saved."""

from collections.abc import Callable, Iterable
from typing import Any

__all__ = ["checkpoint", "checkpoint_sequential"]

_HINTS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, without the keywords that are meant for PyTorch's `checkpoint`."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _HINTS})


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **hints: Any,
) -> Any:
    """`input`, through each of `functions` in turn."""
    for function in functions:
        input = function(input)
    return input
