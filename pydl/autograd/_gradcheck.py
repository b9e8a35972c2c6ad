"""Checking gradients against central differences."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pydl._core.ops.creation import tensor, zeros_like
from pydl._core.tensor.dtypes import float64
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl._nested import tensors_in
from pydl.autograd._gradients import grad
from pydl.autograd._modes import enable_grad, no_grad
from pydl.errors import ArgumentError, AutogradError

Array = np.ndarray[Any, Any]
Evaluate = Callable[[], list[Tensor]]


def _flat(tensors: Iterable[Tensor]) -> Array:
    return np.concatenate([np.empty(0), *(each.numpy(force=True).ravel() for each in tensors)])


def _like(model: Tensor, values: Array) -> Tensor:
    return tensor(values.reshape(model.shape), dtype=model.dtype, device=model.device)


def _pull_back(outputs: list[Tensor], inputs: list[Tensor], weights: Array) -> Array:
    """By backward: the gradient of `weights` . outputs, with the outputs and the inputs each laid end to end."""
    pieces = np.split(weights, np.cumsum([output.numel() for output in outputs])[:-1])
    seeds = {at: _like(output, pieces[at]) for at, output in enumerate(outputs) if output.requires_grad}
    grads = grad([outputs[at] for at in seeds], inputs, seeds.values(), retain_graph=True, materialize_grads=True)
    return _flat(each.to_dense() if isinstance(each, SparseRows) else each for each in grads)


def _push_forward(evaluate: Evaluate, x: Tensor, direction: Array, eps: float) -> Array:
    """By differences: the slope of the outputs along `direction`. `x` itself moves, as the function may capture it."""
    start, step, sides = x.detach().clone(), _like(x, eps * direction), []
    try:
        for moved in (start + step, start - step):
            x.data.copy_(moved)
            with no_grad():
                sides.append(_flat(evaluate()))
    finally:
        x.data.copy_(start)
    slopes: Array = (sides[0] - sides[1]) / (2 * eps)
    return slopes


def _element(tensors: list[Tensor], position: int, role: str) -> str:
    number = 0
    while position >= tensors[number].numel():
        position, number = position - tensors[number].numel(), number + 1
    return f"{role} {number} at {tuple(map(int, np.unravel_index(position, tensors[number].shape)))}"


def _unit(size: int, position: int) -> Array:
    return np.eye(1, size, position).ravel()


def _first_mismatch(
    evaluate: Evaluate, outputs: list[Tensor], inputs: list[Tensor], eps: float, close: Callable[[Any, Any], Any]
) -> str | None:
    size = sum(output.numel() for output in outputs)
    columns = [_push_forward(evaluate, x, _unit(x.numel(), at), eps) for x in inputs for at in range(x.numel())]
    for row, numerical in enumerate(np.reshape(columns, (len(columns), size)).T):
        analytical = _pull_back(outputs, inputs, _unit(size, row))
        for column in np.flatnonzero(~close(analytical, numerical))[:1]:
            return (
                f"Jacobian mismatch for {_element(outputs, row, 'output')} with respect to "
                f"{_element(inputs, int(column), 'input')}: backward gives {analytical[column]:.8g}, "
                f"but central differences give {numerical[column]:.8g}."
            )
    return None


def _mismatch_along_a_line(
    evaluate: Evaluate, outputs: list[Tensor], inputs: list[Tensor], eps: float, close: Callable[[Any, Any], Any]
) -> str | None:
    random = np.random.default_rng(0)
    weights = random.standard_normal(sum(output.numel() for output in outputs))
    for number, x in enumerate(inputs):
        direction = random.standard_normal(x.numel())
        analytical = _pull_back(outputs, [x], weights) @ direction
        numerical = weights @ _push_forward(evaluate, x, direction, eps)
        if not close(analytical, numerical):
            return (
                f"Jacobian mismatch along a random direction of input {number}: backward gives {analytical:.8g}, "
                f"but central differences give {numerical:.8g}."
            )
    return None


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func(*inputs)` agree with central differences.

    Every input that requires a gradient is checked, inside lists and dicts too, and should be float64. `fast_mode`
    checks one random direction of each, instead of every entry of the Jacobian.
    """
    arguments = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    checked = [x for x in tensors_in(arguments) if x.requires_grad]
    if not checked:
        raise ArgumentError("gradcheck: none of the inputs requires grad.")
    if not eps > 0:
        raise ArgumentError(f"gradcheck: `eps` must be positive, not {eps}.")
    if any(x.dtype != float64 for x in checked):
        warnings.warn("gradcheck: an input is not float64, so rounding is likely to fail the check.", stacklevel=3)
    results = tensors_in(func(*arguments))
    # As in PyTorch, outputs without a history are left out, unless there is no other: those must then be constant.
    kept = [at for at, result in enumerate(results) if result.requires_grad]
    kept = kept or [at for at, result in enumerate(results) if result.is_floating_point()]
    if not kept:
        raise ArgumentError("gradcheck: `func` returned no floating-point tensor.")

    def evaluate() -> list[Tensor]:
        moved = tensors_in(func(*arguments))
        return [moved[at] for at in kept]

    def close(analytical: Any, numerical: Any) -> Any:
        return np.abs(analytical - numerical) <= atol + rtol * np.abs(numerical)

    search = _mismatch_along_a_line if fast_mode else _first_mismatch
    with np.errstate(invalid="ignore"):
        mismatch = search(evaluate, [results[at] for at in kept], checked, eps, close)
    if mismatch is not None and raise_exception:
        raise AutogradError(f"gradcheck: {mismatch}")
    return mismatch is None


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """`gradcheck` of the gradients of `func(*inputs)`, as a function of the inputs and of `grad_outputs`.

    There is one of those for each output that requires a gradient. By default they are drawn from a fixed seed.
    """
    arguments = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    checked = [x for x in tensors_in(arguments) if x.requires_grad]

    def outputs() -> list[Tensor]:
        return [result for result in tensors_in(func(*arguments)) if result.requires_grad]

    @enable_grad()
    def gradients(arguments: object, seeds: list[Tensor]) -> tuple[Tensor, ...]:
        found = grad(outputs(), checked, seeds, create_graph=True, materialize_grads=True)
        # Tied to the inputs, so that a gradient which has lost its history is checked, not left out.
        return tuple(each + x.where(zeros_like(x).bool(), 0) for each, x in zip(found, checked, strict=True))

    if not checked:
        raise ArgumentError("gradgradcheck: none of the inputs requires grad.")
    random, seeds = np.random.default_rng(0), tensors_in(grad_outputs)
    if grad_outputs is None:
        seeds = [_like(output, random.uniform(-1, 1, output.numel())).requires_grad_() for output in outputs()]
    options: dict[str, Any] = {"eps": eps, "atol": atol, "rtol": rtol, "fast_mode": fast_mode}
    return gradcheck(gradients, (arguments, seeds), raise_exception=raise_exception, **options)
