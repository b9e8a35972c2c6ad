"""Optimizers. Each takes dense and row-sparse gradients together.

A sparse step is lazy: momentum, moments and decay act on the touched rows only.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl._lazy import members_on_demand as _members_on_demand

if _TYPE_CHECKING:
    from pydl.optim import lr_scheduler, optimizer
    from pydl.optim._adam import Adam, AdamW, SparseAdam
    from pydl.optim._adaptive import Adadelta, Adagrad, RMSprop
    from pydl.optim._lbfgs import LBFGS
    from pydl.optim._sgd import SGD
    from pydl.optim.optimizer import Optimizer
else:
    __getattr__, __dir__ = _members_on_demand(
        __name__,
        {
            "_adam": "Adam AdamW SparseAdam",
            "_adaptive": "Adadelta Adagrad RMSprop",
            "_lbfgs": "LBFGS",
            "_sgd": "SGD",
            "optimizer": "Optimizer",
        },
    )

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "SparseAdam",
    "lr_scheduler",
    "optimizer",
]
