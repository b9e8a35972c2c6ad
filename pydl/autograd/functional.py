"""Jacobians, Hessians and their products with vectors, of a function of tensors.

`inputs` is a Tensor or a tuple of them, and so is what `func` returns; each result is nested as those are. With
`create_graph` the results can be differentiated in turn. An output that does not depend on an input gives zeros, or
with `strict` an error.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pydl._core.ops.creation import ones_like, zeros_like
from pydl._core.ops.joining import stack
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl.autograd._gradients import grad
from pydl.autograd._modes import enable_grad
from pydl.errors import ArgumentError, AutogradError, DTypeError, ShapeError, kind_of

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Tensors: TypeAlias = Tensor | tuple[Tensor, ...]
_Function: TypeAlias = Callable[..., Any]


def _listed(op: str, name: str, given: object) -> list[Tensor]:
    tensors: list[Any] = list(given) if isinstance(given, tuple) else [given]
    for each in tensors:
        if not isinstance(each, Tensor):
            raise DTypeError(f"{op}: {name} must be a Tensor or a tuple of them, but there is {kind_of(each)}.")
    return tensors


def _like(like: object, items: Sequence[Any]) -> Any:
    return tuple(items) if isinstance(like, tuple) else items[0]


class _Call:
    """One recorded call of a function, on tensors of its own that stand for the inputs."""

    def __init__(self, op: str, func: _Function, inputs: _Tensors, create_graph: bool, strict: bool) -> None:
        self.op, self.create_graph, self.strict = op, create_graph, strict
        given = _listed(op, "`inputs`", inputs)
        self.inputs = [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in given]
        self.returned = func(*self.inputs)
        self.outputs = _listed(op, "what `func` returns", self.returned)

    def vectors(self, v: _Tensors | None, models: list[Tensor]) -> list[Tensor]:
        if v is None and (len(models) != 1 or models[0].numel() != 1):
            raise ArgumentError(f"{self.op}: `v` may be left out only where it would be a single number.")
        vectors = [ones_like(models[0])] if v is None else _listed(self.op, "`v`", v)
        found, needed = ([tuple(each.shape) for each in tensors] for tensors in (vectors, models))
        if found != needed:
            raise ShapeError(f"{self.op}: `v` has the shapes {found}, but it must have {needed}.")
        return vectors

    def pull(
        self, outputs: Sequence[Tensor], inputs: list[Tensor], seeds: Sequence[Tensor], is_inner: bool = False
    ) -> list[Tensor]:
        """seeds @ d outputs / d inputs. An inner one is about to be differentiated again."""
        tracked = [at for at, output in enumerate(outputs) if output.requires_grad]
        roots, weights = [outputs[at] for at in tracked], [seeds[at] for at in tracked]
        grads = grad(roots, inputs, weights, True, is_inner or self.create_graph, allow_unused=True)
        if self.strict and (len(tracked) < len(outputs) or any(each is None for each in grads)):
            raise AutogradError(f"{self.op}: with strict=True, no output or gradient may be independent of an input.")
        grads = tuple(each.to_dense() if isinstance(each, SparseRows) else each for each in grads)
        return [zeros_like(x) if each is None else each for each, x in zip(grads, inputs, strict=True)]

    def push(self, outputs: Sequence[Tensor], vectors: list[Tensor]) -> list[Tensor]:
        """d outputs / d inputs @ vectors. A backward pass is linear in its seeds, so its gradient for them is that."""
        seeds = [zeros_like(output).requires_grad_(output.is_floating_point()) for output in outputs]
        floats = [seed for seed in seeds if seed.requires_grad]
        slopes = iter(self.pull(self.pull(outputs, self.inputs, seeds, True), floats, vectors))
        return [next(slopes) if seed.requires_grad else seed for seed in seeds]

    def gradient(self) -> list[Tensor]:
        if not isinstance(self.returned, Tensor) or self.returned.numel() != 1:
            raise ShapeError(f"{self.op}: `func` must return one Tensor that is a single number.")
        return self.pull(self.outputs, self.inputs, [ones_like(self.returned)], True)

    def blocks(self, output: Tensor) -> list[Tensor]:
        """d output / d input for each input, with the shape of the output followed by that of the input."""
        rows = []
        for position in range(output.numel()):
            seed = output.new_zeros(output.numel())
            seed[position] = 1
            rows.append(self.pull([output], self.inputs, [seed.reshape(output.shape)]))
        columns = [stack([row[at] for row in rows]) if rows else x.new_zeros(0) for at, x in enumerate(self.inputs)]
        return [column.reshape(output.shape + x.shape) for column, x in zip(columns, self.inputs, strict=True)]

    def value(self) -> Any:
        return _like(self.returned, [each if self.create_graph else each.detach() for each in self.outputs])


def _check_strategy(op: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ArgumentError(f"{op}: the strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}.")


@enable_grad()
def vjp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """func(*inputs), and v @ its Jacobian. `v` is shaped as the outputs are, and the product as the inputs."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.pull(call.outputs, call.inputs, call.vectors(v, call.outputs)))


@enable_grad()
def jvp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """func(*inputs), and its Jacobian @ v. `v` is shaped as the inputs are, and the product as the outputs."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    return call.value(), _like(call.returned, call.push(call.outputs, call.vectors(v, call.inputs)))


@enable_grad()
def vhp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar func(*inputs), and v @ its Hessian. It takes one pass fewer than `hvp`."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.pull(call.gradient(), call.inputs, call.vectors(v, call.inputs)))


@enable_grad()
def hvp(
    func: _Function, inputs: _Tensors, v: _Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar func(*inputs), and its Hessian @ v. `v` and the product are shaped as the inputs are."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    return call.value(), _like(inputs, call.push(call.gradient(), call.vectors(v, call.inputs)))


@enable_grad()
def jacobian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """result[i][j] = d output i / d input j, whose shape is the output's followed by the input's.

    It takes a backward pass for each element of the outputs, whatever `vectorize` and `strategy` are.
    """
    _check_strategy("jacobian", strategy)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return _like(call.returned, [_like(inputs, call.blocks(output)) for output in call.outputs])


@enable_grad()
def hessian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """result[i][j] = the second derivative of a scalar `func` for inputs i and j: the Jacobian of its gradient."""
    _check_strategy("hessian", outer_jacobian_strategy)
    call = _Call("hessian", func, inputs, create_graph, strict)
    return _like(inputs, [_like(inputs, call.blocks(each)) for each in call.gradient()])
