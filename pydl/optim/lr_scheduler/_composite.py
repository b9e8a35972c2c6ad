"""Schedules made of others."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from pydl._ops.arguments import require
from pydl.errors import ArgumentError, DTypeError
from pydl.optim.lr_scheduler._base import LRScheduler, checked_optimizer, rates_of, set_rates
from pydl.optim.lr_scheduler._plateau import ReduceLROnPlateau
from pydl.optim.optimizer import Optimizer


class _Composite(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        op, self._schedulers = type(self).__name__, list(schedulers)
        require(self, bool(self._schedulers), "schedulers", schedulers, "at least one scheduler")
        for scheduler in self._schedulers:
            if not isinstance(scheduler, LRScheduler) or isinstance(scheduler, ReduceLROnPlateau):
                raise DTypeError(f"{op}: {type(scheduler).__name__} is not a scheduler that steps without a metric.")
        self.optimizer = checked_optimizer(self, self._schedulers[0].optimizer if optimizer is None else optimizer)
        if any(scheduler.optimizer is not self.optimizer for scheduler in self._schedulers):
            raise ArgumentError(f"{op}: all of `schedulers` must belong to the same optimizer.")
        self._last_lr = rates_of(self.optimizer)

    def _rewind(self) -> None:
        """Put every part before its first step."""
        for scheduler in self._schedulers:
            scheduler.last_epoch = -1
            if isinstance(scheduler, _Composite):
                scheduler._rewind()

    def _in_force_last(self, state_dict: dict[str, Any]) -> list[int]:
        return list(range(len(self._schedulers)))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_state(state_dict, "_schedulers")
        saved, count = state_dict["_schedulers"], len(self._schedulers)
        if len(saved) != count:
            raise ArgumentError(f"{type(self).__name__}: the state is of {len(saved)} schedulers, not of {count}.")
        for number in self._in_force_last(state_dict):  # Each part sets the momentum that it controls.
            self._schedulers[number].load_state_dict(saved[number])
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class SequentialLR(_Composite):
    """Each of `schedulers` in turn. At each of `milestones`, the next one starts from its own beginning."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        self._milestones, count = list(milestones), len(self._schedulers) - 1
        fits = len(self._milestones) == count and self._milestones == sorted(self._milestones)
        require(self, fits, "milestones", milestones, f"{count} ascending steps, one between each two schedulers")
        self._rewind()
        self._initial_step()
        for _ in range(last_epoch + 1):
            self.step()

    def _initial_step(self) -> None:
        self.last_epoch = 0
        self._start(self._schedulers[bisect_right(self._milestones, 0)])

    def _start(self, scheduler: LRScheduler) -> None:
        groups = self.optimizer.param_groups
        set_rates(self.optimizer, [group.get("initial_lr", group["lr"]) for group in groups])
        scheduler._initial_step()
        self._last_lr = rates_of(self.optimizer)

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        number = bisect_right(self._milestones, self.last_epoch)
        scheduler = self._schedulers[number]
        if number > 0 and self.last_epoch - 1 < self._milestones[number - 1]:
            self._start(scheduler)
        else:
            scheduler.step()
            self._last_lr = rates_of(self.optimizer)

    def _in_force_last(self, state_dict: dict[str, Any]) -> list[int]:
        self._check_state(state_dict, "_milestones", "last_epoch")
        current = bisect_right(state_dict["_milestones"], state_dict["last_epoch"])
        return sorted(range(len(self._schedulers)), key=lambda number: number == current)


class ChainedScheduler(_Composite):
    """All of `schedulers` at every step, each acting on the rates that the one before left."""

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = rates_of(self.optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = rates_of(self.optimizer)
