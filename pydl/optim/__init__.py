"""Optimizers. Each takes dense and row-sparse gradients together.

A sparse step is lazy: momentum, moments and decay act on the touched rows only.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pydl import _exports, _submodules

if _TYPE_CHECKING:
    from pydl.optim import lr_scheduler as lr_scheduler
    from pydl.optim import optimizer as optimizer
    from pydl.optim._adam import *
    from pydl.optim._adaptive import *
    from pydl.optim._asgd import ASGD as ASGD
    from pydl.optim._lbfgs import LBFGS as LBFGS
    from pydl.optim._sgd import SGD as SGD
    from pydl.optim.optimizer import Optimizer as Optimizer

_exports.publish(
    __name__,
    also="lr_scheduler optimizer",
    on_demand={
        "_adam": "Adam AdamW Adamax NAdam RAdam SparseAdam",
        "_adaptive": "Adadelta Adagrad RMSprop",
        "_asgd": "ASGD",
        "_lbfgs": "LBFGS",
        "_sgd": "SGD",
        "optimizer": "Optimizer",
    },
)
_submodules.stand_for_submodules(
    __name__, "adadelta adagrad adam adamax adamw asgd lbfgs nadam radam rmsprop sgd sparse_adam"
)
