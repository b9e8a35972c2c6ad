"""From gradients to a step: penalties, guards, clipping, the update rule and the bound."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydl._core.ops.optim import clear_grads, read_numbers
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, TrainingError
from pydl.nn import Module
from pydl.nn.utils._clipping import gradient_values, scale_down
from pydl.optim import Optimizer
from pydl.train._config import Options, as_config, rule_options
from pydl.train._step.methods import build_optimizer

logger = logging.getLogger("pydl")

BLOCK = 1 << 16  # Elements worked on at once, so that a temporary is small and stays in cache.
LARGEST_NORM = 1e19  # Beyond this, the square of a gradient can overflow float32 in the optimizer's state.
OPTIONS_AROUND_THE_UPDATE = ("gradient_tolerance", "gradient_clipping", "weight_l2", "weight_bound", "weight_averaging")


def blocks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching views that cover tensors of one shape."""
    first = tensors[0]
    if first.numel() <= BLOCK or first.is_cuda:
        yield tensors
        return
    rows = max(BLOCK * len(first) // first.numel(), 1)
    for start in range(0, len(first), rows):
        yield tuple(tensor[start : start + rows] for tensor in tensors)


def _resolve(entry: object, model: Module | None) -> list[Tensor]:
    if isinstance(entry, Tensor):
        return [entry]
    if isinstance(entry, Module):
        return list(entry.parameters())
    named = model.named_parameters(remove_duplicate=False) if model is not None else ()
    found: list[Tensor] = [each for name, each in named if f"{name}.".startswith(f"{entry}.")]
    if not found:
        raise ArgumentError(f"TrainerConfig: `fixed_parameters` has {entry!r}, which names no part of the model.")
    return found


class GradientPipeline:
    """What a Trainer does between `backward` and the next batch, for a loop of your own.

    `model` is a Module or some parameters. `config` and `changes` are options of TrainerConfig: the update rule (unless
    `optimizer` is given), clipping, tolerance, `avoid_nan`, weight penalties, the bound and fixed parameters.
    A sparse gradient stays sparse: penalties and the bound act on its rows only.
    """

    def __init__(
        self,
        model: Module | Iterable[Tensor],
        config: Options = None,
        *,
        optimizer: Optimizer | None = None,
        **changes: Any,
    ) -> None:
        self.config = as_config(config, **changes)
        self._model = model if isinstance(model, Module) else None
        self._given: list[Tensor] = list(model.parameters() if isinstance(model, Module) else model)
        self._fixed = {each for entry in self.config.fixed_parameters or () for each in _resolve(entry, self._model)}
        if optimizer is None:
            free = [each for each in self._given if each not in self._fixed]
            optimizer = build_optimizer(self.config.method or "adam", rule_options(self.config), free)
        elif clashes := ["method"] if self.config.method else list(rule_options(self.config)):
            raise ArgumentError(f"Trainer: give either `optimizer` or the option `{clashes[0]}`.")
        self.optimizer = optimizer
        if not self._fixed <= {*self._given, *self._optimized()}:
            raise ArgumentError("TrainerConfig: `fixed_parameters` has a tensor that is not a parameter of the model.")
        modules = self._model.modules() if self._model is not None and self.config.avoid_compute_embed_norm else ()
        tables = [module for module in modules if hasattr(module, "num_embeddings")]
        self._unmeasured = {each for module in tables for each in module.parameters()}
        self.gradient_norm = math.nan  # Of the last step, before clipping.
        self._is_finite = True
        self._is_plain = not any(getattr(self.config, name) for name in (*OPTIONS_AROUND_THE_UPDATE, "workers"))
        self._refresh()

    def _optimized(self) -> list[Tensor]:
        return [each for group in self.optimizer.param_groups for each in group["params"]]

    def _refresh(self) -> None:
        """Take note of the optimizer's groups, which the caller may add to, and of their device."""
        self._parameters = [each for each in self._optimized() if each not in self._fixed]
        self._everything = list(dict.fromkeys([*self._given, *self._optimized()]))
        self._gpu = self._everything[0].device if self._everything[0].is_cuda else None  # Where batches must go.

    @contextmanager
    def _freezing(self) -> Iterator[None]:
        """Spare `backward` the gradients of the fixed parameters."""
        frozen = [each.requires_grad_(False) for each in self._fixed if each.requires_grad]
        try:
            yield
        finally:
            for each in frozen:
                each.requires_grad_(True)

    def zero_grad(self) -> None:
        """Set `.grad` to None, on the parameters that it was given and on the optimizer's."""
        clear_grads(self._everything)

    def _active(self) -> list[Tensor]:
        return [each for each in self._parameters if each.grad is not None]

    def _penalize(self, strength: float, of_sign: bool) -> None:
        for parameter, values in zip(self._active(), gradient_values(self._parameters), strict=True):
            grad, weights = parameter.grad, parameter.detach()
            if isinstance(grad, SparseRows):
                weights = grad._rows_of(weights)
            for value_block, weight_block in blocks(values, weights):
                value_block.add_(weight_block.sign() if of_sign else weight_block, alpha=strength)

    def _bound(self, bound: float) -> None:
        for parameter in self._active():
            grad, weights = parameter.grad, parameter.detach()
            if isinstance(grad, SparseRows):
                rows = grad.indices()[0]
                weights[rows] = weights[rows].clamp(-bound, bound)
            else:
                for (block,) in blocks(weights):
                    block.clamp_(-bound, bound)

    def _measure(self, scalars: Sequence[Any] = ()) -> list[float]:
        """Add the L1 penalty and judge the gradients. `scalars` are read from the device along with their norm."""
        config = self.config
        if config.weight_l1:
            self._penalize(config.weight_l1, of_sign=True)
        numbers, squares = read_numbers(scalars, self._parameters)
        whole = self.gradient_norm = math.sqrt(sum(squares))
        if self._unmeasured and whole < math.inf:
            pairs = zip(squares, self._parameters, strict=True)
            self.gradient_norm = math.sqrt(sum(square for square, each in pairs if each not in self._unmeasured))
        self._is_finite = whole < LARGEST_NORM or (
            self.gradient_norm == whole < math.inf and bool(config.gradient_clipping or config.gradient_tolerance)
        )
        return numbers

    def _apply(self) -> bool:
        config = self.config
        if config.gradient_tolerance and self.gradient_norm > config.gradient_tolerance:
            logger.warning("A gradient norm of %.4g is above `gradient_tolerance`: no step.", self.gradient_norm)
            return False
        if config.gradient_clipping:
            scale_down(gradient_values(self._parameters), self.gradient_norm, config.gradient_clipping)
        if config.weight_l2:
            self._penalize(2 * config.weight_l2, of_sign=False)
        self.optimizer.step()
        if config.weight_bound:
            self._bound(config.weight_bound)
        return True

    def step(self) -> bool:
        """Update the parameters from their gradients. False if the step was refused, and then nothing has changed.

        It is refused if the norm is above `gradient_tolerance`, or not finite. Without `avoid_nan` the latter raises.
        """
        self._refresh()
        for each in self._fixed:
            each.grad = None
        self._measure()
        if not self._is_finite and not self.config.avoid_nan:
            raise TrainingError(f"GradientPipeline: the gradients have a norm of {self.gradient_norm:.4g}.")
        return self._is_finite and self._apply()
