"""Running the graph backward from several outputs, or towards chosen inputs."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

from pydl._core.autograd.backward import run_backward, run_grad
from pydl._core.dispatch.checks import checked_tensor
from pydl._core.ops.creation import zeros_like
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, AutogradError, DTypeError, kind_of

_Item = TypeVar("_Item")


def _as_tuple(op: str, name: str, tensors: Tensor | Iterable[_Item]) -> tuple[Tensor | _Item, ...]:
    if isinstance(tensors, Tensor):
        return (tensors,)
    if not isinstance(tensors, Iterable):
        raise DTypeError(f"{op}: `{name}` must be a Tensor or a sequence of them, not {kind_of(tensors)}.")
    return tuple(tensors)


def backward(
    tensors: Tensor | Iterable[Tensor],
    grad_tensors: Tensor | Iterable[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """`Tensor.backward` for several outputs at once."""
    outputs = _as_tuple("backward", "tensors", tensors)
    seeds = (None,) * len(outputs) if grad_tensors is None else _as_tuple("backward", "grad_tensors", grad_tensors)
    targets = None if inputs is None else _as_tuple("backward", "inputs", inputs)
    run_backward(outputs, seeds, retain_graph, create_graph, targets)


def grad(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Iterable[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`, which need not be leaves. No `.grad` is changed.

    An input that the outputs do not depend on gets None with `allow_unused`, and zeros with `materialize_grads`.
    With `create_graph` the gradients are dense, and can be differentiated in turn.
    """
    if not only_inputs:
        raise ArgumentError("grad: `only_inputs` must be True. To fill every `.grad`, use backward().")
    if materialize_grads and allow_unused is False:
        raise ArgumentError("grad: materialize_grads=True contradicts allow_unused=False.")
    roots, targets = _as_tuple("grad", "outputs", outputs), _as_tuple("grad", "inputs", inputs)
    seeds = (None,) * len(roots) if grad_outputs is None else _as_tuple("grad", "grad_outputs", grad_outputs)
    grads = run_grad(roots, seeds, retain_graph, create_graph, targets)
    for position in [at for at, found in enumerate(grads) if found is None]:
        if materialize_grads:
            grads[position] = zeros_like(targets[position]).requires_grad_(create_graph)
        elif not allow_unused:
            raise AutogradError(
                f"grad: input {position} appears to not have been used in the graph. "
                "Pass allow_unused=True to get None for it."
            )
    return tuple(grads)


class _AnyTensor(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """What older scripts wrap their tensors in: a new leaf over the same memory. Every tensor is an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if volatile:
            warnings.warn("Variable: `volatile` does nothing. Use `with no_grad():`.", stacklevel=2)
        return checked_tensor("Variable", "data", data).detach().requires_grad_(requires_grad)
