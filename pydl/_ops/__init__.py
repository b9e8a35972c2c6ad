"""The ops that are written in terms of others. Like those of the core, each file attaches its own Tensor methods.

A family's `__all__` has the functions that its package takes with a star import. A compiled family gets it here.
"""

from importlib import import_module

from pydl._core import linked_families
from pydl._core.dispatch.op import public_ops

_BEHIND_LAYERS = {"block_sparse", "crf", "ctc", "int8", "rnn", "tree"}  # They have no public op, and load with a layer.
_families = [import_module(f"pydl._core.ops.{name}") for name in linked_families("ops") if name not in _BEHIND_LAYERS]
# An op whose first parameter is `self` is only a method.
_functions = [op.function for op in public_ops() if op.function.__code__.co_varnames[:1] != ("self",)]
for _family in _families:
    vars(_family)["__all__"] = [each.__name__ for each in _functions if each.__module__ == _family.__name__]
