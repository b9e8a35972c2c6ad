"""Controllers: they watch training, change the learning rate, and may stop it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pydl.errors import ArgumentError, DTypeError
from pydl.train._batches import Row
from pydl.train._feed import has_state
from pydl.train._nested import copied

if TYPE_CHECKING:
    from pydl.train._trainer import Trainer


NUMBERS = int | float | np.integer | np.floating
PER_STEP_SCHEDULERS = {"OneCycleLR", "CyclicLR"}


class Controller:
    """Override any of these. What `state_dict` returns is saved in checkpoints, and given back on resuming."""

    _saved: tuple[str, ...] = ()
    _restores_best = False

    def after_step(self, trainer: Trainer) -> object:
        """A true result stops training."""
        return False

    def after_epoch(self, trainer: Trainer, row: Row) -> object:
        """A true result stops training."""
        return False

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._saved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for name in self._saved:
            own, saved = getattr(self, name), state_dict.get(name) if isinstance(state_dict, Mapping) else None
            if not isinstance(saved, int | float if isinstance(own, float) else type(own)):
                raise ArgumentError(f"{type(self).__name__}: the saved `{name}` cannot be {saved!r}.")
            setattr(self, name, saved)

    def _require(self, smallest: float, **values: float) -> None:
        for name, value in values.items():
            if not isinstance(value, NUMBERS) or not smallest <= value < math.inf:
                raise ArgumentError(f"{type(self).__name__}: `{name}` must be at least {smallest}, not {value!r}.")

    def _check(self, trainer: Trainer) -> None:
        """Raise now what would otherwise go wrong after an epoch."""

    def _name(self) -> str:
        return type(self).__name__

    def _settings(self) -> list[Any]:
        return [value for name, value in vars(self).items() if name not in self._saved]


class Schedule(Controller):
    """Steps a scheduler of `pydl.optim.lr_scheduler` after `every` "epoch" or "step".

    The default is "step" for OneCycleLR and CyclicLR, and "epoch" for the rest. ReduceLROnPlateau is given the row's
    `monitor`: by default `valid_loss`, or `loss` if there is no validation set.
    """

    def __init__(self, scheduler: Any, *, every: str | None = None, monitor: str | None = None) -> None:
        kinds = {kind.__name__ for kind in type(scheduler).__mro__}
        self.scheduler, self.monitor, self._needs_value = scheduler, monitor, "ReduceLROnPlateau" in kinds
        self.every = every or ("step" if kinds & PER_STEP_SCHEDULERS else "epoch")
        if self.every not in (allowed := ("epoch",) if self._needs_value else ("epoch", "step")):
            raise ArgumentError(f"Schedule: `every` must be {' or '.join(map(repr, allowed))}, not {every!r}.")

    def _check(self, trainer: Trainer) -> None:
        if getattr(self.scheduler, "optimizer", trainer.optimizer) is not trainer.optimizer:
            raise ArgumentError(f"Trainer: the {self._name()} is for another optimizer. Build it on trainer.optimizer.")

    def _name(self) -> str:
        return type(self.scheduler).__name__

    def after_step(self, trainer: Trainer) -> None:
        if self.every == "step":
            self.scheduler.step()

    def after_epoch(self, trainer: Trainer, row: Row) -> None:
        if self._needs_value:
            name = self.monitor or ("loss" if trainer._sets["valid"] is None else "valid_loss")
            if name in row:
                self.scheduler.step(row[name])
            elif self.monitor and "valid_loss" in row:
                raise ArgumentError(f"Schedule: `monitor` is {name!r}; choose from {', '.join(row)}.")
        elif self.every == "epoch":
            self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        return dict(self.scheduler.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.scheduler.load_state_dict(state_dict)

    def _scale(self, factor: float) -> None:
        """Some schedulers work each rate out afresh from their base rates, and would undo a change."""
        schedulers = [self.scheduler]
        for scheduler in schedulers:
            schedulers += getattr(scheduler, "_schedulers", [])
            for name in {"base_lrs", "max_lrs"} & vars(scheduler).keys():
                setattr(scheduler, name, [rate * factor for rate in getattr(scheduler, name)])


class _Function(Controller):
    def __init__(self, function: Any) -> None:
        self._function = function

    def after_epoch(self, trainer: Trainer, row: Row) -> object:
        return self._function(trainer, row)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._function.state_dict()) if has_state(self._function) else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if state_dict and has_state(self._function):
            self._function.load_state_dict(state_dict)

    def _name(self) -> str:
        return str(getattr(self._function, "__qualname__", type(self._function).__name__))

    def _settings(self) -> list[Any]:
        if not hasattr(self._function, "__code__"):
            return list(getattr(self._function, "__dict__", {}).values())
        cells = [cell.cell_contents for cell in self._function.__closure__ or () if "empty" not in repr(cell)]
        return [*self._function.__code__.co_consts, *(self._function.__defaults__ or ()), *cells]


def _as_controller(given: Any) -> Controller:
    if isinstance(given, Controller):
        return given
    if hasattr(given, "step") and has_state(given) and not hasattr(given, "param_groups"):
        return Schedule(given)
    if callable(given) and not isinstance(given, type):
        return _Function(given)
    raise DTypeError(f"Trainer: a controller must be a Controller, a scheduler or a function, not {given!r}.")


def _numbers_among(values: list[Any]) -> list[float]:
    plain = [value.item() if isinstance(value, np.number) else value for value in values]
    return [value for value in plain if type(value) in (int, float)]


class Controllers:
    """Those of one run. Saved state is matched to them by name, so one may be added or dropped on resuming."""

    def __init__(self, given: Iterable[Any] = ()) -> None:
        self.named: dict[str, Controller] = {}
        for controller in map(_as_controller, given):
            name = controller._name()
            while name in self.named:
                name += "'"
            self.named[name] = controller
        self.schedules = {name: each for name, each in self.named.items() if isinstance(each, Schedule)}
        self.per_step = {
            n: each for n, each in self.named.items() if type(each).after_step is not Controller.after_step
        }
        # A stop stands for as long as the controller that ordered it is there with the same numbers.
        self.labels = {name: f"{name}{_numbers_among(each._settings())}" for name, each in self.named.items()}

    def state_dict(self, only_schedules: bool = False) -> dict[str, Any]:
        chosen = self.schedules if only_schedules else self.named
        return {name: copied(each.state_dict()) for name, each in chosen.items()}

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        for name, controller in self.named.items():
            if name in states:
                controller.load_state_dict(copied(states[name]))
