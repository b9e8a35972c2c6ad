"""Optimizer updates, on a whole parameter or on chosen rows of it."""
import cupy

from pydl._core.cuda._runtime.launcher import load, per_element
from pydl._core.cuda.pointwise import sum_squares

KERNELS = load("optim")
# As in optim.cu, like the order of the settings.
RULES = ("sgd", "adam", "adagrad", "adadelta", "rmsprop", "adamax", "asgd")
DEFAULTS = {
    "rate": None, "grad_scale": None, "weight_decay": None, "shrink": 1, "momentum": 0, "dampening": 0, "nesterov": 0,
    "beta1": 0, "beta2": 0, "epsilon": 0, "second_moment_scale": 1,
}
MAX_STATES = 3


def step(rule, updates, settings):
    numbers = [settings.get(name, default) for name, default in DEFAULTS.items()]
    for arrays, ids, grad in updates:
        width = grad.size // len(ids) if ids is not None and len(ids) else 1
        arrays = [*arrays, *[None] * (MAX_STATES + 1 - len(arrays))]
        KERNELS.update(per_element(grad.size), RULES.index(rule), grad.size, *arrays, grad, ids, width, *numbers)


def sums_of_squares(arrays):
    return cupy.concatenate([sum_squares(array).reshape(1) for array in arrays]).tolist()
