"""The parts of a gater that chooses blocks, and keeps all of them in use."""

import math

from pydl._core.ops.creation import arange, zeros
from pydl._core.tensor.dtypes import int64
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_floating
from pydl._ops.searching import Picked
from pydl.autograd import no_grad
from pydl.errors import ShapeError
from pydl.nn import functional as F
from pydl.nn._module.arguments import (
    DeviceArgument,
    DTypeArgument,
    checked_non_negative,
    checked_probability,
    checked_size,
)
from pydl.nn._module.settings import Settings


def _as_rows(op: str, input: Tensor, features: int) -> Tensor:
    if checked_floating(op, "input", input).shape[-1:] != (features,):
        raise ShapeError(f"{op}: `input` must be (..., {features}), but it is {tuple(input.shape)}.")
    return input.reshape(-1, features)


class NoisyReLU(Settings):
    """y = relu(x + noise - threshold), over (..., num_features), with thresholds that keep units equally busy.

    In training the noise is normal with `noise_std`, and each call moves a unit's threshold by
    threshold_lr * (running_activity - activity). `running_activity` averages the share of examples for which the unit
    was above its threshold, with a momentum that goes from `initial_momentum` to `momentum` in `momentum_steps` calls.
    """

    threshold: Tensor
    running_activity: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        activity: float = 0.1,
        threshold_lr: float = 0.1,
        noise_std: float = 1.0,
        momentum: float = 0.1,
        initial_momentum: float = 0.5,
        momentum_steps: int = 1000,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            num_features=checked_size(self, "num_features", num_features, 1),
            activity=checked_probability(self, "activity", activity),
            threshold_lr=checked_non_negative(self, "threshold_lr", threshold_lr),
            noise_std=checked_non_negative(self, "noise_std", noise_std),
            momentum=checked_probability(self, "momentum", momentum),
            initial_momentum=checked_probability(self, "initial_momentum", initial_momentum),
            momentum_steps=checked_size(self, "momentum_steps", momentum_steps, 1),
        )
        self.register_buffer("threshold", zeros(num_features, device=device, dtype=dtype))
        self.register_buffer("running_activity", zeros(num_features, device=device, dtype=dtype))
        self.register_buffer("num_batches_tracked", zeros((), device=device, dtype=int64))

    def forward(self, input: Tensor) -> Tensor:
        rows = _as_rows("NoisyReLU", input, self.num_features)
        if self.training and self.noise_std:
            rows = rows + rows.new_empty(rows.shape).normal_(0, self.noise_std)
        output = F.relu(rows - self.threshold)
        if self.training and len(rows):
            self._adapt(output)
        return output.reshape(input.shape)

    @no_grad()
    def _adapt(self, output: Tensor) -> None:
        seen = self.num_batches_tracked.to(self.threshold.dtype)
        progress = (seen / self.momentum_steps).clamp(max=1)
        momentum = self.initial_momentum + (self.momentum - self.initial_momentum) * progress
        active = (output > 0).to(self.threshold.dtype).mean(0)
        self.running_activity += momentum.masked_fill(seen == 0, 1) * (active - self.running_activity)
        self.threshold += self.threshold_lr * (self.running_activity - self.activity)
        self.num_batches_tracked += 1


class LazyKBest(Settings):
    """An approximate, unsorted `topk` of the last dimension: result j is the best of columns j, j + k, j + 2k, ...

    From (..., features) to (values, indices), each (..., k).
    """

    def __init__(self, k: int) -> None:
        super().__init__(k=checked_size(self, "k", k, 1))

    def forward(self, input: Tensor) -> Picked:
        if checked_floating("LazyKBest", "input", input).ndim == 0 or input.shape[-1] < self.k:
            raise ShapeError(f"LazyKBest: `input` must have at least {self.k} columns, but it is {tuple(input.shape)}.")
        rounds = math.ceil(input.shape[-1] / self.k)
        padded = F.pad(input.detach(), (0, rounds * self.k - input.shape[-1]), value=-math.inf)
        indices = padded.unflatten(-1, (rounds, self.k)).argmax(-2) * self.k + arange(self.k, device=input.device)
        return Picked(input.gather(-1, indices), indices)


class Balance(Settings):
    """Even out a gater's probabilities, (..., num_features), in training. In evaluation it changes nothing.

    Each column is divided by its sum over the last `num_batches` batches, this one included, and then each row by its
    own sum. With gradient="constant", backward takes both divisors for constants.
    """

    recent_mass: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        num_batches: int = 10,
        gradient: str = "exact",
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            num_features=checked_size(self, "num_features", num_features, 1),
            num_batches=checked_size(self, "num_batches", num_batches, 1),
            gradient=checked_choice(self, "gradient", gradient, ("exact", "constant")),
        )
        self.register_buffer("recent_mass", zeros(num_batches, num_features, device=device, dtype=dtype))

    def forward(self, input: Tensor) -> Tensor:
        rows = _as_rows("Balance", input, self.num_features)
        if not (self.training and len(rows)):
            return input
        mass, earlier = rows.sum(0), self.recent_mass[1:].clone()
        self.recent_mass[:-1] = earlier
        self.recent_mass[-1] = mass.detach().nan_to_num(0, 0, 0)  # One bad batch must not spoil the next ones.
        rows = self._divided(rows, mass + earlier.sum(0))
        return self._divided(rows, rows.sum(1, keepdim=True)).reshape(input.shape)

    def _divided(self, rows: Tensor, sums: Tensor) -> Tensor:
        sums = sums.masked_fill(sums == 0, 1)
        return rows / (sums if self.gradient == "exact" else sums.detach())
