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


def adamw(weights, grad, rows, state, lr, weight_decay=0.01, **options):
    adam(weights, grad, rows, state, lr, weight_decay=weight_decay, decoupled_weight_decay=True, **options)


def sparseadam(weights, grad, rows, state, lr, betas=(0.9, 0.999), eps=1e-8, maximize=False):
    correction = np.sqrt(1 - betas[1] ** (state.get("step", 0) + 1))
    adam(weights, grad, rows, state, lr, betas, eps / correction, maximize=maximize)


def adagrad(
    weights, grad, rows, state, lr, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10, maximize=False
):
    grad = (-grad if maximize else grad)[rows] + weight_decay * weights[rows]
    step = state["step"] = state.get("step", 0) + 1
    total = state.setdefault("total", np.full_like(weights, initial_accumulator_value))
    total[rows] += grad**2
    weights[rows] -= lr / (1 + (step - 1) * lr_decay) * grad / (np.sqrt(total[rows]) + eps)


def adadelta(weights, grad, rows, state, lr, rho=0.9, eps=1e-6, weight_decay=0, maximize=False):
    grad = (-grad if maximize else grad)[rows] + weight_decay * weights[rows]
    square, moved = (state.setdefault(name, np.zeros_like(weights)) for name in ("square", "moved"))
    square[rows] = rho * square[rows] + (1 - rho) * grad**2
    change = np.sqrt(moved[rows] + eps) / np.sqrt(square[rows] + eps) * grad
    moved[rows] = rho * moved[rows] + (1 - rho) * change**2
    weights[rows] -= lr * change


def rmsprop(
    weights, grad, rows, state, lr, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False, maximize=False
):
    grad = (-grad if maximize else grad)[rows] + weight_decay * weights[rows]
    square, mean, velocity = (state.setdefault(name, np.zeros_like(weights)) for name in ("square", "mean", "velocity"))
    square[rows] = alpha * square[rows] + (1 - alpha) * grad**2
    mean[rows] = alpha * mean[rows] + (1 - alpha) * grad
    spread = np.sqrt(square[rows] - centered * mean[rows] ** 2)
    velocity[rows] = momentum * velocity[rows] + grad / (spread + eps)
    weights[rows] -= lr * velocity[rows]


def adamax(weights, grad, rows, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, maximize=False):
    grad = (-grad if maximize else grad)[rows] + weight_decay * weights[rows]
    step = state["step"] = state.get("step", 0) + 1
    mean, peak = (state.setdefault(name, np.zeros_like(weights)) for name in ("mean", "peak"))
    mean[rows] = betas[0] * mean[rows] + (1 - betas[0]) * grad
    peak[rows] = np.maximum(betas[1] * peak[rows], np.abs(grad) + eps)
    weights[rows] -= lr * mean[rows] / (1 - betas[0] ** step) / peak[rows]


def _moments(weights, grad, rows, state, lr, betas, weight_decay=0, decoupled_weight_decay=False, maximize=False):
    """Decays the weights, and returns the step's number, the gradient, and its two running means."""
    grad = (-grad if maximize else grad)[rows] + (not decoupled_weight_decay) * weight_decay * weights[rows]
    weights[rows] *= 1 - decoupled_weight_decay * lr * weight_decay
    state["step"] = state.get("step", 0) + 1
    mean, square = (state.setdefault(name, np.zeros_like(weights)) for name in ("mean", "square"))
    mean[rows] = betas[0] * mean[rows] + (1 - betas[0]) * grad
    square[rows] = betas[1] * square[rows] + (1 - betas[1]) * grad**2
    return state["step"], grad, mean[rows], square[rows]


def nadam(weights, grad, rows, state, lr, betas=(0.9, 0.999), eps=1e-8, momentum_decay=4e-3, **options):
    step, grad, mean, square = _moments(weights, grad, rows, state, lr, betas, **options)
    momenta = betas[0] * (1 - 0.96 ** (np.arange(1, step + 2) * momentum_decay) / 2)
    blend = (1 - momenta[-2]) * grad / (1 - momenta[:-1].prod()) + momenta[-1] * mean / (1 - momenta.prod())
    weights[rows] -= lr * blend / (np.sqrt(square / (1 - betas[1] ** step)) + eps)


def radam(weights, grad, rows, state, lr, betas=(0.9, 0.999), eps=1e-8, **options):
    step, _, mean, square = _moments(weights, grad, rows, state, lr, betas, **options)
    change, limit = lr * mean / (1 - betas[0] ** step), 2 / (1 - betas[1]) - 1
    length = limit - 2 * step * betas[1] ** step / (1 - betas[1] ** step)
    if length > 5:
        change *= np.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
        change *= np.sqrt(1 - betas[1] ** step) / (np.sqrt(square) + eps)
    weights[rows] -= change


def asgd(weights, grad, rows, state, lr, lambd=1e-4, alpha=0.75, t0=1e6, weight_decay=0, maximize=False):
    """Without the average, which is all that `t0` changes."""
    grad = (-grad if maximize else grad)[rows] + weight_decay * weights[rows]
    taken = state["taken"] = state.get("taken", -1) + 1
    rate = lr / (1 + lambd * lr * taken) ** alpha
    weights[rows] = (1 - lambd * rate) * weights[rows] - rate * grad
