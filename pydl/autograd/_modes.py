"""Switching gradient recording on and off."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from pydl._core.autograd.record import swap_grad_mode

_Callable = TypeVar("_Callable", bound=Callable[..., Any])
_Mode = TypeVar("_Mode", bound="_FixedMode")

_this_thread = threading.local()


class _GradMode:
    """A context manager, and a decorator, that sets whether the current thread records gradients."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer_modes: list[bool] = []

    def _fresh(self) -> "_GradMode":
        """The same mode, for one call of a decorated function, which may recurse or run on several threads."""
        return _GradMode(self._enabled)

    def __enter__(self) -> None:
        self._outer_modes.append(swap_grad_mode(self._enabled))

    def __exit__(self, *exception: object) -> None:
        swap_grad_mode(self._outer_modes.pop())

    def __call__(self, function: _Callable) -> _Callable:
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with self._fresh():
                return function(*args, **kwargs)

        def resumed_in_mode(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode must not leak to the caller while the generator is suspended.
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with self._fresh():
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        wrapper = resumed_in_mode if inspect.isgeneratorfunction(function) else in_mode
        return cast(_Callable, functools.wraps(function)(wrapper))


class _FixedMode(_GradMode):
    """A mode that takes no argument, so it can also decorate without parentheses."""

    _enabled: bool

    def __new__(cls: type[_Mode], function: Callable[..., Any] | None = None, /) -> _Mode:
        return super().__new__(cls) if function is None else cast(_Mode, cls()(function))

    def __init__(self, function: Callable[..., Any] | None = None, /) -> None:
        super().__init__(self._enabled)


class no_grad(_FixedMode):
    """Do not record gradients, on this thread. A context manager, or a decorator with or without parentheses."""

    _enabled = False


class enable_grad(_FixedMode):
    """Record gradients, even inside `no_grad`."""

    _enabled = True


class set_grad_enabled(_GradMode):
    """Set the mode at once. As a context manager it also restores the earlier mode afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer_modes:  # The constructor has already entered once.
            super().__enter__()

    def __call__(self, function: _Callable) -> _Callable:
        self.__exit__()
        return super().__call__(function)


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`. A plain `no_grad` does not count."""
    return getattr(_this_thread, "is_inferring", False)


class inference_mode(_GradMode):
    """`no_grad` under PyTorch's other name. With `mode=False`, gradients are recorded."""

    def __new__(cls, mode: bool | Callable[..., Any] = True) -> "inference_mode":
        return cast(inference_mode, cls()(mode)) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool | Callable[..., Any] = True) -> None:
        super().__init__(not mode)
        self._outer_flags: list[bool] = []

    def _fresh(self) -> _GradMode:
        return inference_mode(not self._enabled)

    def __enter__(self) -> None:
        self._outer_flags.append(is_inference_mode_enabled())
        _this_thread.is_inferring = not self._enabled
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        _this_thread.is_inferring = self._outer_flags.pop()
        super().__exit__()
