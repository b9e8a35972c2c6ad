"""The public ops, layers and optimizers."""

import functools
import inspect

import pydl

NAMESPACES = {
    "pydl": pydl,
    "functional": pydl.nn.functional,
    "rnn": pydl.nn.utils.rnn,
    "special": pydl.special,
    "linalg": pydl.linalg,
    "Tensor": pydl.Tensor,
}


def public_functions():
    """(label, namespace, name, function) for each."""
    for label, namespace in NAMESPACES.items():
        names = getattr(namespace, "__all__", None) or [name for name in vars(namespace) if name[0] != "_"]
        for name in names:
            if inspect.isroutine(getattr(namespace, name)):
                yield label, namespace, name, getattr(namespace, name)


def _subclasses_in(namespace, base):
    members = {name: getattr(namespace, name) for name in namespace.__all__}
    return {name: each for name, each in members.items() if inspect.isclass(each) and issubclass(each, base)}


@functools.cache
def public_layers():
    return _subclasses_in(pydl.nn, pydl.nn.Module)


def public_optimizers():
    return _subclasses_in(pydl.optim, pydl.optim.Optimizer)
