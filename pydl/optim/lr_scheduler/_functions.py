"""Schedules given by the user's own function of the step."""

from collections.abc import Callable, Sequence
from inspect import isroutine
from typing import Any

from pydl._ops.arguments import require
from pydl.optim.lr_scheduler._base import LRScheduler, for_each_group, rates_of
from pydl.optim.optimizer import Optimizer

Factor = Callable[[int], float]


def state_of_callable(function: object) -> dict[str, Any] | None:
    """A function cannot be saved, but the attributes of a callable object can."""
    return None if isroutine(function) else dict(getattr(function, "__dict__", {}))


class _FromFunctions(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas: list[Factor] = for_each_group(self, optimizer, "lr_lambda", lr_lambda)
        require(self, all(map(callable, self.lr_lambdas)), "lr_lambda", lr_lambda, "a function of the step")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "lr_lambdas": [state_of_callable(function) for function in self.lr_lambdas]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_state(state_dict, "lr_lambdas")
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=False):
            if state:
                vars(function).update(state)


class LambdaLR(_FromFunctions):
    """base_lr * lr_lambda(step)."""

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(_FromFunctions):
    """Multiply the rate by lr_lambda(step) at every step."""

    def get_lr(self) -> list[float]:
        rates = rates_of(self.optimizer)
        if self._is_initial or self.last_epoch == 0:
            return rates
        return [rate * factor(self.last_epoch) for rate, factor in zip(rates, self.lr_lambdas, strict=False)]
