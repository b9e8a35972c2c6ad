"""The trainer's options."""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.optim import SGD, Adam, Optimizer

DEFAULT_RATES = {"adam": 1e-3, "sgd": 0.01, "momentum": 0.01}


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """How a Trainer trains.

    method: "adam" (the default), "sgd" or "momentum" (0.9), in any letter case.
    learning_rate: by default 0.001 for Adam and 0.01 for the others.
    gradient_clipping: a cap on the joint L2 norm of the gradients.
    batch_dim: the dimension that counts examples, for every item of a batch or for each in turn.
    progress: whether to report progress on standard error.
    """

    method: str | None = None
    learning_rate: float | None = None
    max_epochs: int = 10
    gradient_clipping: float | None = None
    batch_dim: int | tuple[int, ...] = 0
    progress: bool = True

    def __post_init__(self) -> None:
        if self.method is not None and str(self.method).lower() not in DEFAULT_RATES:
            raise ArgumentError(f"TrainerConfig: `method` is {self.method!r}; choose from {', '.join(DEFAULT_RATES)}.")
        dims = self.batch_dim if isinstance(self.batch_dim, Sequence) else [self.batch_dim]
        if not all(hasattr(dim, "__index__") for dim in dims):
            raise ArgumentError(f"TrainerConfig: `batch_dim` must be an integer or several, not {self.batch_dim!r}.")
        if not hasattr(self.max_epochs, "__index__") or self.max_epochs < 0:
            raise ArgumentError(f"TrainerConfig: `max_epochs` must be a whole number, not {self.max_epochs!r}.")
        if self.learning_rate is not None and not 0 <= self.learning_rate < math.inf:
            raise ArgumentError(f"TrainerConfig: `learning_rate` must be finite and >= 0, not {self.learning_rate}.")
        if self.gradient_clipping is not None and not self.gradient_clipping > 0:
            raise ArgumentError(f"TrainerConfig: `gradient_clipping` must be positive, not {self.gradient_clipping}.")


def as_config(options: TrainerConfig | Mapping[str, Any] | None) -> TrainerConfig:
    if isinstance(options, TrainerConfig):
        return options
    known = [field.name for field in fields(TrainerConfig)]
    for key in options or ():
        if key not in known:
            guesses = difflib.get_close_matches(str(key), known, 1)
            advice = f"Did you mean {guesses[0]!r}?" if guesses else f"The options are {', '.join(known)}."
            raise ArgumentError(f"TrainerConfig has no option {key!r}. {advice}")
    return TrainerConfig(**(options or {}))


def build_optimizer(config: TrainerConfig, parameters: Iterable[Tensor]) -> Optimizer:
    method = (config.method or "adam").lower()
    rate = DEFAULT_RATES[method] if config.learning_rate is None else config.learning_rate
    if method == "adam":
        return Adam(parameters, rate)
    return SGD(parameters, rate, momentum=0.9 if method == "momentum" else 0)
