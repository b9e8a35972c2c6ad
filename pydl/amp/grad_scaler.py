"""Dynamic loss scaling."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pydl._core.ops.optim import sums_of_squares
from pydl._core.tensor.device import device as Device
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_integer, checked_number, require
from pydl.amp.autocast_mode import is_usable
from pydl.errors import ArgumentError, DTypeError, kind_of
from pydl.nn.utils._clipping import gradient_values
from pydl.optim.optimizer import Optimizer


@dataclass
class _Unscaled:
    """What is known of an optimizer's gradients, from `unscale_` until `update`."""

    are_finite: bool
    has_stepped: bool = False


@np.errstate(over="ignore")
def _as_float32(number: float) -> float:
    return float(np.float32(number))


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before a step. A step is skipped if they are
    not finite.

    After a skipped step the scale is multiplied by `backoff_factor`, and after `growth_interval` sound steps in a row
    by `growth_factor`. Unless `enabled`, `scale` returns what it is given and `step` just steps.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled) and is_usable("GradScaler", Device(device).type)
        self._scale, self._growth_tracker = self._checked_scale("init_scale", init_scale), 0
        self.set_growth_factor(growth_factor)
        self.set_backoff_factor(backoff_factor)
        self.set_growth_interval(growth_interval)
        self._unscaled: dict[int, _Unscaled] = {}

    def _checked_scale(self, name: str, scale: float | Tensor) -> float:
        number = _as_float32(checked_number("GradScaler", name, scale))
        require(self, 0 < number < math.inf, name, scale, "positive, and within float32's range")
        return number

    def scale(self, outputs: Any) -> Any:
        """A tensor, or an iterable of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise DTypeError(f"GradScaler: `outputs` must be a tensor or an iterable of them, not {kind_of(outputs)}.")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide its gradients, dense or sparse, by the scale: to clip them before `step`. At most once a step."""
        if not self._enabled:
            return
        if id(optimizer) in self._unscaled:
            raise ArgumentError("GradScaler: this optimizer's gradients have been unscaled since the last update().")
        values = gradient_values(each for group in optimizer.param_groups for each in group["params"])
        for each in values:
            each.mul_(1 / self._scale)
        # In float64, finite values can have squares that are not.
        pairs = zip(sums_of_squares(values), values, strict=True)
        self._unscaled[id(optimizer)] = _Unscaled(
            all(total < math.inf or each.isfinite().all() for total, each in pairs)
        )

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale, if that has not been done, and return `optimizer.step(...)`; or None if the step is skipped."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise ArgumentError("GradScaler: `step` takes no closure, whose gradients would not be unscaled.")
        if id(optimizer) not in self._unscaled:
            self.unscale_(optimizer)
        gradients = self._unscaled[id(optimizer)]
        if gradients.has_stepped:
            raise ArgumentError("GradScaler: this optimizer has stepped since the last update().")
        gradients.has_stepped = True
        return optimizer.step(*args, **kwargs) if gradients.are_finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Move the scale on, or set it. Call this once all the optimizers have stepped."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = self._checked_scale("new_scale", new_scale)
        elif not self._unscaled:
            raise ArgumentError("GradScaler: update() must follow step() or unscale_().")
        elif not all(gradients.are_finite for gradients in self._unscaled.values()):
            self._rescale(self._backoff_factor)
        else:
            self._growth_tracker += 1
            if self._growth_tracker >= self._growth_interval:
                self._rescale(self._growth_factor)
        self._unscaled.clear()

    def _rescale(self, factor: float) -> None:
        """The scale never leaves float32's normal numbers, from where it could not come back."""
        scale, self._growth_tracker = _as_float32(self._scale * factor), 0
        if float(np.finfo(np.float32).tiny) <= scale < math.inf:
            self._scale = scale

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The present factor on the loss, which is 1 unless enabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after `growth_interval` sound steps in a row."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Change the factor by which the scale grows. It must be above 1."""
        factor = checked_number("GradScaler", "growth_factor", new_factor)
        require(self, factor > 1, "growth_factor", factor, "above 1")
        self._growth_factor: float = factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after a skipped step."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change the factor by which the scale shrinks. It must be between 0 and 1."""
        factor = checked_number("GradScaler", "backoff_factor", new_factor)
        require(self, 0 < factor < 1, "backoff_factor", factor, "between 0 and 1")
        self._backoff_factor: float = factor

    def get_growth_interval(self) -> int:
        """How many sound steps in a row make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Change how many sound steps in a row make the scale grow. It must be at least 1."""
        interval = checked_integer("GradScaler", "growth_interval", new_interval)
        require(self, interval >= 1, "growth_interval", interval, "at least 1")
        self._growth_interval: int = interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, its settings and the count of sound steps. It is empty unless enabled."""
        factors = {"growth_factor": self._growth_factor, "backoff_factor": self._backoff_factor}
        counts = {"growth_interval": self._growth_interval, "_growth_tracker": self._growth_tracker}
        return {"scale": self._scale, **factors, **counts} if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take in what `state_dict` returned, if enabled. A refused state changes nothing."""
        if not self._enabled:
            return
        if not isinstance(state_dict, Mapping) or not state_dict.keys() >= self.state_dict().keys():
            raise ArgumentError("GradScaler: `state_dict` is not the state of an enabled GradScaler.")
        settings = {name: state_dict[name] for name in ("growth_factor", "backoff_factor", "growth_interval")}
        loaded = GradScaler("cpu", state_dict["scale"], **settings)
        loaded._growth_tracker = checked_integer("GradScaler", "_growth_tracker", state_dict["_growth_tracker"])
        vars(self).update(vars(loaded))
