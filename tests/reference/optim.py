"""One step on the rows `rows` of `weights`, in place. `state` is a dict that starts empty."""

import numpy as np


def sgd(weights, grad, rows, state, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    grad = (-grad if maximize else grad)[rows] + weight_decay * weights[rows]
    if momentum:
        uptake = 1 - dampening if state else 1
        velocity = state.setdefault("velocity", np.zeros_like(weights))
        velocity[rows] = momentum * velocity[rows] + uptake * grad
        grad = grad + momentum * velocity[rows] if nesterov else velocity[rows]
    weights[rows] -= lr * grad


def adam(
    weights, grad, rows, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
    decoupled_weight_decay=False,
):  # fmt: skip
    grad = (-grad if maximize else grad)[rows]
    if decoupled_weight_decay:
        weights[rows] *= 1 - lr * weight_decay
    else:
        grad = grad + weight_decay * weights[rows]
    step = state["step"] = state.get("step", 0) + 1
    mean, square, peak = (state.setdefault(name, np.zeros_like(weights)) for name in ("mean", "square", "peak"))
    mean[rows] = betas[0] * mean[rows] + (1 - betas[0]) * grad
    square[rows] = betas[1] * square[rows] + (1 - betas[1]) * grad**2
    peak[rows] = np.maximum(peak[rows], square[rows])
    spread = np.sqrt((peak if amsgrad else square)[rows] / (1 - betas[1] ** step))
    weights[rows] -= lr * mean[rows] / (1 - betas[0] ** step) / (spread + eps)
