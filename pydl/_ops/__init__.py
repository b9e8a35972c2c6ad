"""The ops that are written in terms of others. Like those of the core, each file attaches its own Tensor methods.

A family's `__all__` has the functions that its package takes with a star import. One that has only ops, as a compiled
family or one of `nn.functional` does, gets it from `list_ops`.
"""

from collections import defaultdict
from importlib import import_module

from pydl._core import linked_families
from pydl._core.dispatch.op import public_ops


def list_ops(package: str, families: str) -> None:
    """Import each family that `families` names, and make its `__all__` of the ops that it defines."""
    modules, names = [import_module(f"{package}.{family}") for family in families.split()], defaultdict(list)
    for function in (op.function for op in public_ops()):
        if function.__code__.co_varnames[:1] != ("self",):  # Such an op is only a method.
            names[function.__module__].append(function.__name__)
    for module in modules:
        vars(module)["__all__"] = names[module.__name__]


list_ops("pydl._core.ops", " ".join(linked_families("ops")))
