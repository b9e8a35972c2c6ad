"""Ops whose gradient is written in Python."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from pydl._core.autograd.custom import record_function, rewrite_history
from pydl._core.autograd.record import is_grad_enabled, swap_grad_mode
from pydl._core.autograd.saved import Saved
from pydl._core.ops.creation import zeros
from pydl._core.tensor.device import device as Device
from pydl._core.tensor.dtypes import dtype as DType
from pydl._core.tensor.layouts import Sparse
from pydl._core.tensor.tensor import Tensor
from pydl.autograd._modes import no_grad
from pydl.errors import AutogradError, DTypeError, UnsupportedError

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


def once_differentiable(fn: _Callable) -> _Callable:
    """Mark a `backward` that cannot itself be differentiated, so that an attempt raises an error."""

    @functools.wraps(fn)
    def unrecorded(*args: Any) -> Any:
        with no_grad():
            return fn(*args)

    vars(unrecorded)["_is_first_order"] = True
    return cast(_Callable, unrecorded)


class FunctionCtx:
    """What `Function.forward` hands to `Function.backward`. Any attribute may be set on it."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._materializes_grads = True

    def save_for_backward(self, *tensors: Tensor | Sparse | None) -> None:
        """Keep `tensors` as `saved_tensors`. Backward fails if one has been written to in the meantime."""
        if not all(tensor is None or isinstance(tensor, (Tensor, Sparse)) for tensor in tensors):
            raise DTypeError("save_for_backward: only tensors can be saved. Keep other values as attributes of ctx.")
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Declare outputs that have no gradient, such as positions. `backward` still gets an argument for each."""
        self._non_differentiable = outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Declare the inputs that `forward` has written to. It must also return them."""
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        """If False, `backward` gets None instead of zeros for an output that has no gradient."""
        self._materializes_grads = value


class Function:
    """Subclass this with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call it with `apply`.

    `backward` gets a gradient for each output, and returns one (or None) for each input. If it is written in
    pydl's ops, on its gradients and on saved inputs and outputs, it can be differentiated in turn.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            self()  # `Op(x)` is the same mistake as `Op()(x)`.

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = type(self).__name__
        raise AutogradError(f"{name}: a Function is called through `{name}.apply(...)`.")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Override this to compute the result, or a tuple of them. Its ops are not recorded."""
        raise UnsupportedError("A Function must define forward().")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Override this to return a gradient, or None, for each input of `forward`, given one for each output."""
        raise UnsupportedError("This Function does not define backward().")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """If defined, this fills `ctx` after `forward`, which then takes no `ctx`."""

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record it as one op whose gradient is `backward`."""
        if cls.setup_context is not Function.setup_context:
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise DTypeError(f"{cls.__name__}.apply: pass `{next(iter(kwargs))}` by position.")
        for arg in args:
            if isinstance(arg, Sparse) and cast(Any, arg).requires_grad and is_grad_enabled():
                raise UnsupportedError(f"{cls.__name__}.apply: a sparse argument gets no gradient. Pass its values.")
        ctx = FunctionCtx(tuple([isinstance(arg, Tensor) and arg.requires_grad for arg in args]))
        was_enabled = swap_grad_mode(False)
        try:
            if cls.setup_context is Function.setup_context:
                returned = cls.forward(ctx, *args)
            else:
                returned = cls.forward(*args)
                cls.setup_context(ctx, args, returned)
        finally:
            swap_grad_mode(was_enabled)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        rule = _Rule(cls, ctx, results)
        read = [cast(Any, each).values() if isinstance(each, Sparse) else each for each in ctx.saved_tensors]
        outputs = record_function(cls.__name__, args, results, rule.differentiable, read, rule)
        for tensor in ctx._dirty:
            places = [at for at, result in enumerate(results) if result is tensor]
            if not places or id(tensor) not in map(id, args):
                raise AutogradError(f"{cls.__name__}: a tensor marked dirty must be both an input and an output.")
            outputs[places[0]] = rewrite_history(cls.__name__, tensor, outputs[places[0]])
        ctx._dirty = ctx._non_differentiable = ()
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


class _Rule:
    """The gradient rule of one call of a Function."""

    __slots__ = ("_ctx", "_function", "_input_count", "_layouts", "_saved_ports", "differentiable")

    def __init__(self, function: type[Function], ctx: FunctionCtx, results: list[Any]) -> None:
        self._function, self._ctx, self._input_count = function, ctx, len(ctx.needs_input_grad)
        marked = set(map(id, ctx._non_differentiable))
        layouts: list[tuple[tuple[int, ...], DType, Device] | None] = [None] * len(results)
        differentiable = []
        for at, result in enumerate(results):
            if isinstance(result, Tensor):
                layouts[at] = tuple(result.shape), result.dtype, result.device
                if result.is_floating_point() and id(result) not in marked:
                    differentiable.append(at)
        self._layouts, self.differentiable = tuple(layouts), tuple(differentiable)
        ports = {id(results[at]): port for port, at in enumerate(differentiable)}
        self._saved_ports = [ports.get(id(tensor)) for tensor in ctx.saved_tensors]

    def __call__(self, arrived: list[Tensor | None], saved: Saved | None) -> Sequence[Tensor | None]:
        if saved is None:
            return self._gradients(arrived)
        ctx, kept = self._ctx, self._ctx.saved_tensors
        # A saved output was saved before it had a history.
        pairs = zip(kept, self._saved_ports, strict=True)
        ctx.saved_tensors = tuple(tensor if port is None else saved.output(port, tensor) for tensor, port in pairs)
        try:
            given = self._gradients(arrived)
        finally:
            ctx.saved_tensors = kept
        if not hasattr(self._function.backward, "_is_first_order"):
            return given
        sources = [saved.output(port, grad) for port, grad in enumerate(arrived) if grad is not None]
        return [None if grad is None else self._refusing(grad, (*arrived, *sources)) for grad in given]

    def _refusing(self, grad: Tensor, sources: tuple[Tensor | None, ...]) -> Any:
        """`grad`, with a history that leads to all that it may depend on, but cannot be followed."""
        name = self._function.__name__

        def refuse(*ignored: object) -> NoReturn:
            raise AutogradError(f"{name}: its backward is marked once_differentiable, so it has no second derivative.")

        return record_function(f"{name}_backward", sources, [grad], (0,), (), refuse)[0]

    def _gradients(self, arrived: list[Tensor | None]) -> Sequence[Tensor | None]:
        grads: list[Tensor | None] = [None] * len(self._layouts)
        for at, grad in zip(self.differentiable, arrived, strict=True):
            grads[at] = grad
        for at, layout in enumerate(self._layouts):
            if grads[at] is None and layout is not None and self._ctx._materializes_grads:
                grads[at] = zeros(layout[0], dtype=layout[1], device=layout[2])
        given = self._function.backward(self._ctx, *grads)
        given = given if isinstance(given, tuple | list) else (given,)
        # There may be a None for each optional argument that `apply` was not given.
        return given if any(grad is not None for grad in given[self._input_count :]) else given[: self._input_count]
