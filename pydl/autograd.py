"""Switching gradient recording on and off, and ops whose gradient is written in Python."""

import functools
import inspect
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar, cast

from pydl._core.autograd import is_grad_enabled, swap_grad_mode
from pydl._core.engine import run_backward
from pydl._core.ops.creation import zeros_like
from pydl._core.ops.history import record_function
from pydl._core.tensor import Tensor
from pydl.errors import AutogradError, DTypeError, UnsupportedError

__all__ = ["Function", "FunctionCtx", "backward", "enable_grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]

_Callable = TypeVar("_Callable", bound=Callable[..., Any])
_Mode = TypeVar("_Mode", bound="_FixedMode")


class _GradMode:
    """A context manager, and a decorator, that sets whether the current thread records gradients."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer_modes: list[bool] = []

    def __enter__(self) -> None:
        self._outer_modes.append(swap_grad_mode(self._enabled))

    def __exit__(self, *exception: object) -> None:
        swap_grad_mode(self._outer_modes.pop())

    def __call__(self, function: _Callable) -> _Callable:
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        def resumed_in_mode(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode must not leak to the caller while the generator is suspended.
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with _GradMode(self._enabled):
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

    def __new__(cls: type[_Mode], function: Callable[..., Any] | None = None) -> _Mode:
        return super().__new__(cls) if function is None else cast(_Mode, cls()(function))

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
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


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """`Tensor.backward` for several outputs at once."""
    outputs = (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)
    gradients = (grad_tensors,) if isinstance(grad_tensors, Tensor) else tuple(grad_tensors or [None] * len(outputs))
    if len(gradients) != len(outputs):
        raise AutogradError(f"backward: got {len(gradients)} gradients for {len(outputs)} tensors.")
    run_backward(outputs, gradients, retain_graph, create_graph)


class FunctionCtx:
    """What `Function.forward` hands to `Function.backward`. Any attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep `tensors` as `saved_tensors`. Backward fails if one has been written to in the meantime."""
        if not all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors):
            raise DTypeError("save_for_backward: only tensors can be saved. Keep other values as attributes of ctx.")
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._non_differentiable = outputs


class Function:
    """Subclass this with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call it with `apply`.

    `backward` gets a gradient for each output, and returns one (or None) for each input.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError("A Function must define forward().")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise UnsupportedError("This Function does not define backward().")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """If defined, this fills `ctx` after `forward`, which then takes no `ctx`."""

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx(tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        with no_grad():
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(ctx, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        marked, ctx._non_differentiable = {id(output) for output in ctx._non_differentiable}, ()
        tensors = {position: result for position, result in enumerate(results) if isinstance(result, Tensor)}
        differentiable = [
            at for at, tensor in tensors.items() if tensor.is_floating_point() and id(tensor) not in marked
        ]
        others = {position: tensors[position].detach() for position in tensors.keys() - differentiable}
        result_count, input_count = len(results), len(args)

        def rule(grads: list[Tensor]) -> Sequence[Tensor | None]:
            by_position = {position: zeros_like(tensor) for position, tensor in others.items()}
            by_position.update(zip(differentiable, grads, strict=True))
            given = cls.backward(ctx, *map(by_position.get, range(result_count)))
            given = given if isinstance(given, tuple | list) else (given,)
            # There may be a None for each optional argument that `apply` was not given.
            return given if any(grad is not None for grad in given[input_count:]) else given[:input_count]

        outputs = record_function(cls.__name__, args, results, differentiable, list(ctx.saved_tensors), rule)
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]
