"""From a forest's logits to probabilities, fitted on held-out texts (Platt 1999)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.linear.answers import calibrated

Floats = NDArray[np.float64]

PRIOR = np.array([1.0, 0.0, 0.0])  # The logits as they are. A few held-out texts cannot move far from it.
PRIOR_WEIGHT, LEAST_SLOPE = 2.0, 0.1
MOST_STEPS, TOLERANCE = 50, 1e-6


@dataclass(frozen=True)
class Calibration:
    """p = sigmoid(slope z + rival z_best + shift), or softmax(slope z) if a text's labels exclude each other."""

    is_exclusive: bool
    slope: float = 1.0
    rival: float = 0.0
    shift: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.slope < 1e6 and abs(self.rival) < 1e6 and abs(self.shift) < 1e6):
            raise ValueError("its calibration is damaged")

    def __call__(self, logits: Floats) -> Floats:
        """`logits` is (texts, candidates), with the best first."""
        return calibrated(logits, self.is_exclusive, self.slope, self.rival, self.shift)


def _minimised(objective: Any, size: int) -> list[float]:
    """Newton's method, with halved steps, on a convex (value, gradient, Hessian) plus the distance from PRIOR."""

    def penalised(point: Floats) -> Any:
        (value, gradient, hessian), away = objective(point), point - PRIOR[:size]
        value += PRIOR_WEIGHT * (away @ away) / 2
        return value, gradient + PRIOR_WEIGHT * away, hessian + PRIOR_WEIGHT * np.eye(size)

    point = PRIOR[:size]
    here = penalised(point)
    step = np.linalg.solve(here[2], here[1])
    for _ in range(MOST_STEPS):
        if np.abs(step).max() < TOLERANCE:
            break
        if (there := penalised(point - step))[0] <= here[0]:
            point, here, step = point - step, there, np.linalg.solve(there[2], there[1])
        else:
            step /= 2
    # Rounded, so that the last bits of NumPy's sums do not reach the model's file.
    return [round(each, 4) for each in [max(float(point[0]), LEAST_SLOPE), *point[1:].tolist()]]


def fitted(logits: Floats, is_right: NDArray[np.bool_], is_exclusive: bool) -> Calibration:
    """The calibration that makes `is_right` likeliest. Both arrays are (texts, candidates)."""
    if is_exclusive:
        gaps, is_right = logits - logits[:, :1], is_right.copy()
        is_right[~is_right.any(1), -1] = True  # A label that was not found counts as the last that was.

        def softmax_loss(point: Floats) -> Any:
            scaled = point[0] * gaps
            log_sums = np.logaddexp.reduce(scaled, 1, keepdims=True)
            weighted = np.exp(scaled - log_sums) * gaps
            means = weighted.sum(1)
            curvature = (weighted * gaps).sum() - (means * means).sum()
            return log_sums.sum() - scaled[is_right].sum(), means.sum() - gaps[is_right].sum(), curvature

        return Calibration(True, *_minimised(softmax_loss, 1))

    inputs = np.stack(np.broadcast_arrays(logits, logits[:, :1], 1.0)).reshape(3, -1)
    truth = is_right.ravel()

    def logistic_loss(point: Floats) -> Any:
        scores = np.einsum("i,in->n", point, inputs)
        chances = 1 / (1 + np.exp(-np.maximum(scores, -700)))
        gradient = np.einsum("in,n->i", inputs, chances - truth)
        hessian = np.einsum("in,jn->ij", inputs * (chances * (1 - chances)), inputs)
        return np.logaddexp(0, scores).sum() - scores[truth].sum(), gradient, hessian

    return Calibration(False, *_minimised(logistic_loss, 3))
