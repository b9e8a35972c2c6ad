import math
import weakref
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance, require
from pydl.errors import ArgumentError, UnsupportedError
from pydl.optim.optimizer import Optimizer

PERIODS = ("T_max", "T_0", "T_i", "step_size", "total_steps", "total_size")  # The attributes that steps are divided by.

_living: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # In order of birth.


def _with_their_parts(schedulers: Sequence[Any]) -> list[Any]:
    return [*schedulers, *(part for each in schedulers for part in _with_their_parts(getattr(each, "_schedulers", ())))]


def schedulers_of(optimizer: Optimizer, besides: Sequence[Any]) -> list["LRScheduler"]:
    """Those that have been made for it and are still there, unless they are parts of others."""
    found = [each for each in list(_living.values()) if getattr(each, "optimizer", None) is optimizer]
    taken = {*map(id, _with_their_parts(besides)), *map(id, _with_their_parts(found)[len(found) :])}
    return [each for each in found if id(each) not in taken]


def scale_rates(optimizer: Optimizer, schedulers: Sequence[Any], factor: float) -> None:
    """Some schedulers work each rate out afresh from base rates, their own or the groups', and would undo a change."""
    for group in optimizer.param_groups:
        group.update({name: group[name] * factor for name in ("lr", "initial_lr", "max_lr", "min_lr") if name in group})
    for scheduler in _with_their_parts(schedulers):
        for name in {"base_lrs", "max_lrs"} & vars(scheduler).keys():
            setattr(scheduler, name, [rate * factor for rate in getattr(scheduler, name)])


def checked_optimizer(scheduler: object, optimizer: Optimizer) -> Optimizer:
    """Every constructor comes here, so it is also where `schedulers_of` learns of them."""
    _living[id(scheduler)] = scheduler
    return checked_instance(scheduler, "optimizer", optimizer, Optimizer)


def for_each_group(scheduler: object, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """An argument that is given once for all parameter groups, or once for each."""
    count = len(checked_optimizer(scheduler, optimizer).param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(scheduler, len(values) == count, name, value, f"one value, or one for each of the {count} groups")
    return values


def rates_of(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, rates: Sequence[float]) -> None:
    """Groups that were added after the scheduler was made may have no rate here, and then keep theirs."""
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        if isinstance(group["lr"], Tensor):  # It may be shared with other groups, so it is replaced, not filled.
            group["lr"] = group["lr"].detach().clone().fill_(rate)
        else:
            group["lr"] = float(rate)


def _is_like(saved: object, own: object) -> bool:
    """Whether a saved attribute is a number, or a list of numbers, if the scheduler's own is."""
    if isinstance(own, list) and own and isinstance(own[0], Real):
        return isinstance(saved, list | tuple) and all(_is_like(item, own[0]) for item in saved)
    return not isinstance(own, Real) or isinstance(saved, Real) or getattr(saved, "shape", None) == ()


class LRScheduler:
    """The base class. A subclass defines `get_lr`, from `last_epoch` and either `base_lrs` or the groups' rates."""

    _is_initial = False  # True during the step that the constructor takes.

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked_optimizer(self, optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise ArgumentError(
                    f"{type(self).__name__}: resuming at `last_epoch` needs an optimizer whose groups have "
                    "'initial_lr'. Load the optimizer's state first."
                )
            group.setdefault("initial_lr", float(group["lr"]))
        self.base_lrs: list[float] = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`. To read the rates in use, call `get_last_lr`."""
        raise UnsupportedError(f"{type(self).__name__} does not define get_lr().")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates for `last_epoch`, whatever the groups' rates now are."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rate of each group, as the latest step left it."""
        return list(self._last_lr)

    def _apply(self, rates: Sequence[float]) -> None:
        set_rates(self.optimizer, rates)
        self._last_lr = rates_of(self.optimizer)

    def step(self, epoch: Any = None) -> None:
        """Go on by one step, or jump to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._apply(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's attributes, and the rates that the optimizer now has."""
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        return {**state, "_group_lrs": rates_of(self.optimizer)}

    def _check_state(self, state_dict: dict[str, Any], *names: str) -> None:
        op, count = type(self).__name__, len(self.optimizer.param_groups)
        for name in ("_last_lr", *names):
            if not isinstance(state_dict, Mapping) or name not in state_dict:
                raise ArgumentError(f"{op}: `state_dict` has no `{name}`, so this kind of scheduler did not save it.")
        known = vars(self) if type(self).__module__.startswith("pydl.") else {}  # A user's attributes may change type.
        for name, own in (known | {"_group_lrs": [0.0]}).items():
            value, floor = state_dict.get(name, own), 0 if name in PERIODS else -math.inf
            if not _is_like(value, own) or (
                name in (*PERIODS, "last_epoch") and value != own and not floor < value < math.inf
            ):
                raise ArgumentError(f"{op}: the saved `{name}` cannot be {value!r}.")
        if (saved := len(state_dict.get("_group_lrs", state_dict["_last_lr"]))) != count:
            raise ArgumentError(f"{op}: the state is for {saved} parameter groups, but the optimizer has {count}.")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also puts back the optimizer's rates, so it does not matter which of the two was built or loaded first."""
        self._check_state(state_dict)
        vars(self).update({name: value for name, value in state_dict.items() if name != "optimizer"})
        set_rates(self.optimizer, vars(self).pop("_group_lrs", self._last_lr))
