import numpy as np


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def relu(x):
    return np.maximum(x, 0)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def cross_entropy(logits, targets, ignored=-100):
    """Per target, for logits (N, C, ...)."""
    is_kept = targets != ignored
    chosen = np.take_along_axis(log_softmax(logits, 1), np.where(is_kept, targets, 0)[:, None], 1)[:, 0]
    return np.where(is_kept, -chosen, 0)
