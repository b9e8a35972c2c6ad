"""Schedules that change the groups' present rates step by step, so that several can act on one optimizer."""

import math
from collections import Counter
from collections.abc import Iterable

from pydl._ops.arguments import require
from pydl.optim.lr_scheduler._base import LRScheduler, rates_of
from pydl.optim.optimizer import Optimizer


class _Scaling(LRScheduler):
    """A schedule of the form base_lr * factor(epoch)."""

    def _factor(self, epoch: float) -> float:
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """factor(epoch) / factor(epoch - 1), for epoch > 0."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1

    def get_lr(self) -> list[float]:
        if self._is_initial and self.last_epoch != 0:  # Built at a later epoch, it finds the rates already there.
            return rates_of(self.optimizer)
        change = self._change(self.last_epoch) if self.last_epoch else self._factor(0)
        return [rate * change for rate in rates_of(self.optimizer)]

    def _get_closed_form_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiply the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        require(self, step_size > 0, "step_size", step_size, "positive")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return math.pow(self.gamma, epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1 if epoch % self.step_size else self.gamma


class MultiStepLR(_Scaling):
    """Multiply the rate by `gamma` at each of `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        # A milestone such as 0.5 * epochs is a float, which cannot be a key in a saved file.
        self.milestones = Counter(int(epoch) if epoch == int(epoch) else epoch for epoch in milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if 0 <= milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Scaling):
    """Multiply the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return math.pow(self.gamma, epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma


class ConstantLR(_Scaling):
    """Hold the rate at `factor` times itself for `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(self, 0 <= factor <= 1, "factor", factor, "in [0, 1]")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1

    def get_lr(self) -> list[float]:
        if self.factor == 0 and self.last_epoch == self.total_iters:  # No product brings a rate back from zero.
            return self._get_closed_form_lr()
        return super().get_lr()


class LinearLR(_Scaling):
    """Move the rate in a straight line from `start_factor` to `end_factor` times itself, over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(self, 0 < start_factor <= 1, "start_factor", start_factor, "in (0, 1]")
        require(self, 0 <= end_factor <= 1, "end_factor", end_factor, "in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        if epoch >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters


class PolynomialLR(_Scaling):
    """base_lr (1 - step / total_iters) ** power, and then zero."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        require(self, total_iters > 0, "total_iters", total_iters, "positive")
        require(self, power >= 0, "power", power, "at least 0")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return math.pow(1 - min(epoch / self.total_iters, 1), self.power)


def half_cosine(progress: float) -> float:
    """From 1 at a progress of 0 down to 0 at a progress of 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Follow half a cosine down to `eta_min` in `T_max` steps. Further steps follow it up again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        require(self, T_max > 0, "T_max", T_max, "positive")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        rates, floor = rates_of(self.optimizer), self.eta_min
        if self._is_initial:
            return rates
        before, now = (half_cosine(epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if before == 0:
            return [rate + (base - floor) * now for rate, base in zip(rates, self.base_lrs, strict=False)]
        return [floor + (rate - floor) * now / before for rate in rates]

    def _get_closed_form_lr(self) -> list[float]:
        share = half_cosine(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]
