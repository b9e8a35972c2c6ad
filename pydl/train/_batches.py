"""One batch through the user's loss function, and the weighted means over many."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.softmax import empty_mean_count
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, ShapeError
from pydl.nn import Module

LossFunction = Callable[..., Tensor | Mapping[str, Any]]
RESERVED_NAMES = {"epoch", "hidden"}  # A row has the first. The second is kept for penalties on activations.


@dataclass
class Outcome:
    loss: Tensor
    values: dict[str, float]  # The loss and each monitor.
    weight: float
    state: Any  # For the next batch; None if nothing is carried.


def _detached(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _detached(part) for key, part in state.items()}
    if isinstance(state, list | tuple):
        parts = [_detached(part) for part in state]
        return type(state)(*parts) if hasattr(state, "_fields") else type(state)(parts)
    return state.detach() if isinstance(state, Tensor) else state


def _example_count(items: list[Any], batch_dim: int | tuple[int, ...]) -> int:
    dims = batch_dim if isinstance(batch_dim, Sequence) else [batch_dim] * len(items)
    if len(dims) != len(items):
        raise ShapeError(f"Trainer: `batch_dim` has {len(dims)} entries, but a batch has {len(items)} items.")
    for item, dim in zip(items, dims, strict=True):
        if isinstance(item, Tensor) and -item.ndim <= dim < item.ndim:
            return item.size(dim)
    raise ShapeError(f'Trainer: no item of the batch is a tensor with a dimension {batch_dim}. Return a "weight".')


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        shown = f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise ShapeError(f"Trainer: the loss function's {name!r} must be a single number, not {shown}.") from None


def run_batch(
    function: LossFunction, model: Module, batch: Any, state: Any, batch_dim: int | tuple[int, ...]
) -> Outcome:
    items = batch if isinstance(batch, list | tuple) else (batch,)
    items = [from_numpy(item) if isinstance(item, np.ndarray) else item for item in items]
    empty_means = empty_mean_count()
    returned = function(model, *items) if state is None else function(model, *items, state=state)
    entries = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    loss = entries.get("loss")
    if not isinstance(loss, Tensor):
        raise DTypeError('Trainer: the loss function must return a Tensor, or a dict with one under "loss".')
    if reserved := RESERVED_NAMES & entries.keys():
        raise ArgumentError(f"Trainer: {min(reserved)!r} cannot name a monitor.")
    state = _detached(entries.pop("state", None))
    weight = _number("weight", entries.pop("weight")) if "weight" in entries else _example_count(items, batch_dim)
    if not 0 <= weight < math.inf:
        raise ArgumentError(f'Trainer: a batch\'s "weight" must be finite and not negative, but it is {weight}.')
    values = {name: _number(name, value) for name, value in {"loss": loss, **entries}.items()}
    has_no_targets = math.isnan(values["loss"]) and empty_mean_count() > empty_means
    return Outcome(loss, values, 0 if has_no_targets else weight, state)


class Means:
    """The mean of each value over batches, weighted so that it does not depend on how they were cut."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._weights: dict[str, float] = {}

    @property
    def weight(self) -> float:
        return self._weights.get("loss", 0)

    def add(self, outcome: Outcome) -> None:
        for name, value in outcome.values.items():
            self._sums[name] = self._sums.get(name, 0) + value * outcome.weight
            self._weights[name] = self._weights.get(name, 0) + outcome.weight

    def values(self) -> dict[str, float]:
        return {name: total / self._weights[name] for name, total in self._sums.items()}
