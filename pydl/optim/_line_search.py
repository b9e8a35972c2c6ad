"""A search for a step that meets the strong Wolfe conditions: Nocedal and Wright's, with cubic interpolation."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pydl._core.tensor.tensor import Tensor

DECREASE = 1e-4  # The loss must fall by this share of what the first slope promises.
FLATTENING = 0.9  # The slope's size must fall to this share of the first.
MARGIN = 0.1  # Of a bracket's width. Trials nearer to an end hardly narrow it.


class Trial(NamedTuple):
    length: float
    loss: float
    slope: float  # Of the loss, along the line.
    gradient: Tensor


def _cubic_minimum(one: Trial, other: Trial, least: float, most: float) -> float:
    """Of the cubic with the losses and slopes of both, kept within the bounds. Their middle if it has none."""
    near, far = (one, other) if one.length <= other.length else (other, one)
    width = far.length - near.length
    try:
        bend = near.slope + far.slope - 3 * (far.loss - near.loss) / width
        root = math.sqrt(bend * bend - near.slope * far.slope)
        length = far.length - width * (far.slope + root - bend) / (far.slope - near.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        length = math.nan
    return (least + most) / 2 if math.isnan(length) else min(max(length, least), most)


class _Search:
    def __init__(self, measure: Callable[[float], Trial], start: Trial, trials: float) -> None:
        self._measure, self._start, self._trials_left = measure, start, trials

    def _try(self, length: float) -> Trial:
        self._trials_left -= 1
        return self._measure(length)

    def _falls_enough(self, trial: Trial) -> bool:
        """False for a loss of NaN, so the search backs away from one."""
        return trial.loss <= self._start.loss + DECREASE * trial.length * self._start.slope

    def _is_flat(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -FLATTENING * self._start.slope

    def widen(self, length: float) -> tuple[Trial, Trial]:
        """A sound trial, and one on the other side of a minimum. Or one trial twice, if the search ends with it."""
        last = self._start
        while True:
            trial = self._try(length)
            if not self._falls_enough(trial) or (last is not self._start and trial.loss >= last.loss):
                return last, trial
            if self._is_flat(trial) or self._trials_left <= 0:
                return trial, trial
            if trial.slope >= 0:
                return trial, last
            length, last = _cubic_minimum(last, trial, length + (length - last.length) / 100, 10 * length), trial

    def narrow(self, best: Trial, other: Trial, resolution: float) -> Trial:
        was_near_an_end = False
        while self._trials_left > 0 and abs(other.length - best.length) >= resolution:
            least, most = sorted((best.length, other.length))
            length, margin = _cubic_minimum(best, other, least, most), MARGIN * (most - least)
            is_near_an_end = min(length - least, most - length) < margin
            if is_near_an_end and (was_near_an_end or not least < length < most):
                length, is_near_an_end = min(max(length, least + margin), most - margin), False
            trial, was_near_an_end = self._try(length), is_near_an_end
            if not self._falls_enough(trial) or trial.loss >= best.loss:
                other = trial
            elif self._is_flat(trial):
                return trial
            else:
                best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
        return best


def strong_wolfe(
    measure: Callable[[float], Trial], start: Trial, length: float, resolution: float, trials: float
) -> Trial:
    """Tries `length` first. If `trials` run out, or the bracket is narrower than `resolution`, gives the best so far.

    The result is never worse than `start`, which is the trial of length 0.
    """
    search = _Search(measure, start, trials)
    return search.narrow(*search.widen(length), resolution)
