"""A mean over nothing is NaN, as in PyTorch. While a trainer calls its loss it is 0, so that the other terms count."""
from threading import local


class Listener(local):
    means = None  # While a loss is being called: each mean's count and its result.


listener = Listener()


def noted_mean(divide, total, count):
    """divide(total, count), where `count` is a number, or a tensor that nothing here waits for."""
    means = listener.means
    if means is None:
        return divide(total, count)
    result = divide(total, count + (count == 0))
    means.append((count, result))
    return result
