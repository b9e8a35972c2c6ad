"""A mean over nothing is NaN, as in PyTorch. While a trainer calls its loss it is -0.0, so that the other terms count.

The sign outlasts `item` and scaling, and so tells a monitor that has no value from one that is 0.
"""
from threading import local


class Listener(local):
    counts = None  # While a loss is being called: what each of its means has divided by.


listener = Listener()


def noted_mean(divide, total, count):
    """divide(total, count), where `count` is a number, or a tensor that nothing here waits for."""
    counts = listener.counts
    if counts is None:
        return divide(total, count)
    counts.append(count)
    return divide(total, count + -1 * (count == 0))
