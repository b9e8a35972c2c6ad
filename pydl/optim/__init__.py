"""Optimizers. Each takes dense and row-sparse gradients together.

A sparse step is lazy: momentum, moments and decay act on the touched rows only.
"""

from pydl.optim._adam import Adam
from pydl.optim._optimizer import Optimizer
from pydl.optim._sgd import SGD

__all__ = ["SGD", "Adam", "Optimizer"]
