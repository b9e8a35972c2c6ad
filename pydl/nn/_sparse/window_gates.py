"""Gates that turn a distribution over positions into one window of a wider layer, and scales for its units."""

import math
from typing import Any, NamedTuple

from pydl._core.ops.creation import arange
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_choice, checked_floating
from pydl.autograd import Function
from pydl.errors import ShapeError
from pydl.nn._module.arguments import checked_non_negative, checked_size, checked_window_size
from pydl.nn._module.settings import Settings


class Window(NamedTuple):
    """A run of each example's units, (N, width), and where it starts, (N,)."""

    values: Tensor
    start: Tensor


def _ordinals(count: int, like: Tensor) -> Tensor:
    return arange(1, count + 1, dtype=like.dtype, device=like.device)


def _normal_density(count: int, means: Tensor, std: float) -> Tensor:
    """At 1, ..., count, for each of `means`."""
    distances = (_ordinals(count, means) - means.unsqueeze(1)) / std
    return (-0.5 * distances * distances).exp() / (std * math.sqrt(2 * math.pi))


def _start_around(centre: Tensor, width: int, size: int) -> Tensor:
    """A NaN gives 0, so that it reaches the loss instead of failing as an index."""
    return ((centre.detach().nan_to_num() - width / 2).clamp(1, size).ceil().long() - 1).clamp(max=size - width)


class _Gate(Settings):
    def __init__(self, window_size: int, out_features: int, noise_std: float | None, **settings: Any) -> None:
        out_features = checked_size(self, "out_features", out_features, 1)
        window_size = checked_window_size(self, window_size, out_features)
        noise_std = window_size / (2 * out_features) if noise_std is None else noise_std
        noise_std = checked_non_negative(self, "noise_std", noise_std)
        super().__init__(window_size=window_size, out_features=out_features, noise_std=noise_std, **settings)

    def _position(self, input: Tensor) -> Tensor:
        """The mean of each row's distribution, as a share of the way along it."""
        op = type(self).__name__
        if checked_floating(op, "input", input).ndim != 2 or input.shape[1] == 0:
            raise ShapeError(f"{op}: `input` must be (batch, positions), but it is {tuple(input.shape)}.")
        position = input @ _ordinals(input.shape[1], input) / input.shape[1]
        if self.training and self.noise_std:
            position = (position + position.new_empty(position.shape).normal_(0, self.noise_std)).clamp(0, 1)
        return position


class _TowardsTarget(Function):
    """Passes the centre on. The distribution gets the gradient of its cross-entropy with a bell at a better centre."""

    @staticmethod
    def forward(ctx: Any, probs: Tensor, centre: Tensor, rate: float, std: float, size: int) -> Tensor:
        ctx.save_for_backward(probs, centre)
        ctx.settings = rate, std, size
        return centre.clone()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> tuple[Tensor | None, ...]:
        (probs, centre), (rate, std, size) = ctx.saved_tensors, ctx.settings
        target = (centre - rate * grad_outputs[0]) * (probs.shape[1] / size)
        return -_normal_density(probs.shape[1], target, std) / (probs + 1e-7), None, None, None, None


class WindowGate(_Gate):
    """From probabilities (N, n) to (scales, start): a window of `out_features` units around each row's mean.

        centre = out_features * (sum over i of (i + 1) p[i] / n + noise)
        scales[j] = the normal density, with that mean and `std`, at start + j + 1

    `std` is half a window unless given. The noise is drawn in training only, by default with a spread of half a window.
    The gradient is the true one for a fixed `start`. With gradient="target" it is a heuristic instead: the centre takes
    a step of `target_lr`, and `p` is pulled towards a bell there that is `target_std` of its own positions wide.
    """

    def __init__(
        self,
        window_size: int,
        out_features: int,
        *,
        noise_std: float | None = None,
        std: float | None = None,
        gradient: str = "exact",
        target_std: float = 2.0,
        target_lr: float = 0.1,
    ) -> None:
        std = checked_size(self, "window_size", window_size, 1) / 2 if std is None else std
        super().__init__(
            window_size,
            out_features,
            noise_std,
            std=checked_non_negative(self, "std", std, may_be_zero=False),
            gradient=checked_choice(self, "gradient", gradient, ("exact", "target")),
            target_std=checked_non_negative(self, "target_std", target_std, may_be_zero=False),
            target_lr=checked_non_negative(self, "target_lr", target_lr),
        )

    def forward(self, input: Tensor) -> Window:
        centre = self._position(input) * self.out_features
        if self.gradient == "target":
            centre = _TowardsTarget.apply(input, centre.detach(), self.target_lr, self.target_std, self.out_features)
        start = _start_around(centre, self.window_size, self.out_features)
        return Window(_normal_density(self.window_size, centre - start.to(centre.dtype), self.std), start)


class WindowGate2(_Gate):
    """As WindowGate, but the scales are the probabilities around the mean, each repeated out_features / n times.

    That number must be whole, and divide `window_size`.
    """

    def __init__(self, window_size: int, out_features: int, *, noise_std: float | None = None) -> None:
        super().__init__(window_size, out_features, noise_std)

    def forward(self, input: Tensor) -> Window:
        position, count = self._position(input).detach(), input.shape[1]
        repeats, rest = divmod(self.out_features, count)
        if rest or self.window_size % repeats:
            raise ShapeError(
                f"WindowGate2: `input` has {count} columns, so each stands for {self.out_features / count:g} outputs. "
                f"That must be a whole number that divides `window_size`, {self.window_size}."
            )
        width = self.window_size // repeats
        places = _start_around(position * count, width, count).unsqueeze(1) + arange(width, device=input.device)
        scales = input.gather(1, places).unsqueeze(2).expand(-1, -1, repeats).flatten(1)
        return Window(scales, _start_around(position * self.out_features, self.window_size, self.out_features))
