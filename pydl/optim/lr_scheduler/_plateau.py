import math
from collections.abc import Sequence
from typing import SupportsFloat

from pydl._ops.arguments import checked_choice, require
from pydl.optim.lr_scheduler._base import LRScheduler, for_each_group, rates_of
from pydl.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` once the metric has failed to improve more than `patience` times in a row.

    An improvement must beat the best by `threshold`, as a share of it ("rel") or outright ("abs"). NaN is none.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        checked_choice(self, "mode", mode, ("min", "max"))
        checked_choice(self, "threshold_mode", threshold_mode, ("rel", "abs"))
        require(self, 0 <= factor < 1, "factor", factor, "in [0, 1)")
        self.optimizer, self.min_lrs = optimizer, for_each_group(self, optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = rates_of(optimizer)

    @property
    def in_cooldown(self) -> bool:
        """Whether fewer than `cooldown` steps have followed the last reduction. Such steps never count as bad."""
        return self.cooldown_counter > 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < goal if self.mode == "min" else value > goal

    def _reduced_rates(self) -> list[float]:
        if len(self.min_lrs) != len(self.optimizer.param_groups):
            floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = for_each_group(self, self.optimizer, "min_lr", floors)
        rates = rates_of(self.optimizer)
        lowered = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True)]
        return [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=True)]

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the metric's latest value, and lower the rates if `patience` has run out."""
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._apply(self._reduced_rates())
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = rates_of(self.optimizer)
