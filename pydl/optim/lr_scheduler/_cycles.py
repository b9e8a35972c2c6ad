"""Schedules that rise as well as fall."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pydl._ops.arguments import checked_choice, require
from pydl.errors import ArgumentError
from pydl.optim.lr_scheduler._base import LRScheduler, checked_optimizer, for_each_group, set_rates
from pydl.optim.lr_scheduler._decays import half_cosine
from pydl.optim.lr_scheduler._functions import state_of_callable
from pydl.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`. The first takes `T_0` steps, and each is `T_mult` times as long as the last.

    `step` takes a fractional epoch, for a rate that changes with every batch.
    """

    T_cur: float
    T_i: int

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in {"T_0": T_0, "T_mult": T_mult}.items():
            require(self, hasattr(value, "__index__") and value >= 1, name, value, "a positive integer")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_cur, self.T_i = self._place(last_epoch) if last_epoch >= 0 else (-1, T_0)
        super().__init__(optimizer, last_epoch)

    def _place(self, epoch: float) -> tuple[float, int]:
        """How far `epoch` is into its cycle, and that cycle's length."""
        length = self.T_0
        if self.T_mult == 1:
            return epoch % length, length
        while epoch >= length:
            epoch, length = epoch - length, length * self.T_mult
        return epoch, length

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * half_cosine(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        else:
            epoch = 0 if epoch is None else epoch
            require(self, 0 <= epoch < math.inf, "epoch", epoch, "finite and not negative")
            self.last_epoch, (self.T_cur, self.T_i) = math.floor(epoch), self._place(epoch)
        self._apply(self.get_lr())


class _WithMomentum(LRScheduler):
    """A schedule that can move the momentum, or Adam's first beta, against the rate."""

    def _prepare_momentum(self, optimizer: Optimizer, cycle_momentum: bool) -> None:
        self.cycle_momentum, self.use_beta1 = cycle_momentum, "betas" in checked_optimizer(self, optimizer).defaults
        if cycle_momentum and not self.use_beta1 and "momentum" not in optimizer.defaults:
            raise ArgumentError(
                f"{type(self).__name__}: {type(optimizer).__name__} has no momentum. Pass cycle_momentum=False."
            )

    def _momentums(self) -> list[float]:
        raise NotImplementedError

    def _set_momentums(self) -> None:
        if self.cycle_momentum:
            for group, momentum in zip(self.optimizer.param_groups, self._momentums(), strict=False):
                group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})

    def _apply(self, rates: Sequence[float]) -> None:
        super()._apply(rates)
        self._set_momentums()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_state(state_dict, "cycle_momentum")
        super().load_state_dict(state_dict)
        self._set_momentums()


class CyclicLR(_WithMomentum):
    """Triangles from `base_lr` up to `max_lr` and back.

    Their height stays ("triangular"), halves each cycle ("triangular2"), shrinks by `gamma` each step ("exp_range"),
    or is scaled by `scale_fn` of the cycle or the step, as `scale_mode` says.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes, down = ("triangular", "triangular2", "exp_range"), step_size_down
        require(self, mode in modes or scale_fn is not None, "mode", mode, f"one of {modes}")
        checked_choice(self, "scale_mode", scale_mode, ("cycle", "iterations"))
        require(self, step_size_up > 0, "step_size_up", step_size_up, "positive")
        require(self, down is None or down >= 0, "step_size_down", down, "at least 0")
        self._prepare_momentum(optimizer, cycle_momentum)
        base_lrs = for_each_group(self, optimizer, "base_lr", base_lr)
        self.max_lrs = for_each_group(self, optimizer, "max_lr", max_lr)
        self.base_momentums = for_each_group(self, optimizer, "base_momentum", base_momentum)
        self.max_momentums = for_each_group(self, optimizer, "max_momentum", max_momentum)
        self.total_size = float(step_size_up + (step_size_up if down is None else down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        if last_epoch == -1:
            set_rates(optimizer, base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs
        self._apply(self.get_lr())

    def scale_fn(self, x: float) -> float:
        """The factor on the height at cycle or step x: the given function, or by `mode` 1, 0.5^(x - 1) or gamma^x."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return math.pow(self.gamma, x) if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode[-1] == "2" else 1

    def _between(self, starts: list[float], ends: list[float]) -> list[float]:
        finished, progress = divmod(self.last_epoch, self.total_size)
        progress, rise = progress / self.total_size, self.step_ratio
        height = progress / rise if progress <= rise else (1 - progress) / (1 - rise)
        height *= self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        return [start + (end - start) * height for start, end in zip(starts, ends, strict=True)]

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    def _momentums(self) -> list[float]:
        return self._between(self.max_momentums, self.base_momentums)

    def state_dict(self) -> dict[str, Any]:
        custom = self._scale_fn_custom
        return {**super().state_dict(), "_scale_fn_custom": None if custom is None else state_of_callable(custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._check_state(state_dict, "max_lrs", "_scale_fn_custom")
        if state_dict["_scale_fn_custom"] and self._scale_fn_custom is not None:
            vars(self._scale_fn_custom).update(state_dict["_scale_fn_custom"])
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


def _phase(end_step: float, start_lr: str, end_lr: str, start_momentum: str, end_momentum: str) -> dict[str, Any]:
    """A stretch of the cycle. It runs between values that each parameter group holds under these names."""
    rates = {"start_lr": f"{start_lr}_lr", "end_lr": f"{end_lr}_lr"}
    momentums = {"start_momentum": f"{start_momentum}_momentum", "end_momentum": f"{end_momentum}_momentum"}
    return {"end_step": end_step, **rates, **momentums}


class OneCycleLR(_WithMomentum):
    """Up from max_lr / div_factor to `max_lr` in the first `pct_start` of the steps, then far below the start.

    With `three_phase`, it first comes back to the start as fast as it rose. Step it after every batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ArgumentError("OneCycleLR: give either `total_steps`, or both `epochs` and `steps_per_epoch`.")
            require(self, epochs > 0, "epochs", epochs, "positive")
            total_steps = epochs * steps_per_epoch
        sizes = {"total_steps": total_steps, "div_factor": div_factor, "final_div_factor": final_div_factor}
        for name, value in sizes.items():
            require(self, value > 0, name, value, "positive")
        require(self, 0 <= pct_start <= 1, "pct_start", pct_start, "in [0, 1]")
        checked_choice(self, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self._prepare_momentum(optimizer, cycle_momentum)
        self.total_steps, self._anneal_func_type, peak = total_steps, anneal_strategy, pct_start * total_steps - 1
        self._schedule_phases = [_phase(peak, "initial", "max", "max", "base")]
        if three_phase:
            self._schedule_phases.append(_phase(2 * peak, "max", "initial", "base", "max"))
            self._schedule_phases.append(_phase(total_steps - 1, "initial", "min", "max", "max"))
        else:
            self._schedule_phases.append(_phase(total_steps - 1, "max", "min", "base", "max"))
        given = {"max_lr": max_lr}
        if cycle_momentum:
            given.update(base_momentum=base_momentum, max_momentum=max_momentum)
        options = {name: for_each_group(self, optimizer, name, value) for name, value in given.items()}
        if last_epoch == -1:
            for number, group in enumerate(optimizer.param_groups):
                group.update({name: values[number] for name, values in options.items()})
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _values(self, kind: str) -> list[float]:
        phases = self._schedule_phases
        number = next((at for at, each in enumerate(phases) if self.last_epoch <= each["end_step"]), -1)
        phase, start = phases[number], phases[number - 1]["end_step"] if number else 0.0
        progress = (self.last_epoch - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1
        left = half_cosine(progress) if self._anneal_func_type == "cos" else 1 - progress
        first, last = phase[f"start_{kind}"], phase[f"end_{kind}"]
        groups = self.optimizer.param_groups[: len(self.base_lrs)]
        return [group[last] + (group[first] - group[last]) * left for group in groups]

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR: stepped {self.last_epoch} times, but `total_steps` is {self.total_steps}."
            )
        return self._values("lr")

    def _momentums(self) -> list[float]:
        return self._values("momentum")
