"""Calling a module that has hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydl._core.autograd.custom import intercept_gradients
from pydl._core.autograd.record import is_grad_enabled
from pydl._core.tensor.tensor import Tensor
from pydl.errors import AutogradError, DTypeError

if TYPE_CHECKING:
    from pydl.nn._module.module import Module

Gradients = tuple[Tensor | None, ...]


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def _replaced(module: Module, grads: Gradients, replacement: Sequence[Tensor | None] | None) -> Gradients:
    if replacement is None:
        return grads
    if not isinstance(replacement, tuple | list) or len(replacement) != len(grads):
        raise AutogradError(f"A backward hook of {type(module).__name__} must return None or {len(grads)} gradients.")
    return tuple(replacement)


class _BackwardHooks:
    """The backward hooks of one call. They run in two nodes, put just before the module and just after it."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._pre_hooks, self._hooks = [*module._backward_pre_hooks.values()], [*module._backward_hooks.values()]
        self._grad_output: Gradients | None = None
        self._input_count, self._has_input_node = 0, False

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._input_count = len(args)
        self._has_input_node = any(isinstance(each, Tensor) and each.requires_grad for each in args)
        return intercept_gradients("module_input", args, self._at_inputs)

    def watch_output(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return intercept_gradients("module_output", (output,), self._at_outputs)[0]
        watched = intercept_gradients("module_output", tuple(output), self._at_outputs)
        return output._make(watched) if hasattr(output, "_make") else type(output)(watched)

    def _at_outputs(self, grads: Gradients) -> Gradients:
        for hook in self._pre_hooks:
            grads = _replaced(self._module, grads, hook.function(self._module, grads))
        self._grad_output = grads
        if not self._has_input_node:
            self._at_inputs((None,) * self._input_count)
        return grads

    def _at_inputs(self, grads: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, None
        for hook in self._hooks if grad_output is not None else ():
            grads = _replaced(self._module, grads, hook.function(self._module, grads, grad_output))
        return grads


def _before(hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    result = hook.function(module, args, kwargs) if hook.with_kwargs else hook.function(module, args)
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not isinstance(result, tuple) or len(result) != 2:
        raise DTypeError(f"A forward pre-hook with_kwargs must return None or (args, kwargs), not {result!r}.")
    return result


def _after(hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    result = hook.function(module, args, kwargs, output) if hook.with_kwargs else hook.function(module, args, output)
    return output if result is None else result


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    has_backward_hooks = is_grad_enabled() and (module._backward_hooks or module._backward_pre_hooks)
    backward = _BackwardHooks(module) if has_backward_hooks else None
    output, called = None, set()
    try:
        for hook in list(module._forward_pre_hooks.values()):  # A copy, since a hook may remove itself.
            args, kwargs = _before(hook, module, args, kwargs)
        if backward is not None:
            args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        for key, hook in list(module._forward_hooks.items()):
            called.add(key)
            output = _after(hook, module, args, kwargs, output)
    except Exception:
        for key, hook in list(module._forward_hooks.items()):
            if hook.always_call and key not in called:
                _after(hook, module, args, kwargs, output)
        raise
    return output if backward is None else backward.watch_output(output)
