"""The public ops and layers."""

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


@functools.cache
def public_layers():
    members = {name: getattr(pydl.nn, name) for name in pydl.nn.__all__}
    return {name: each for name, each in members.items() if inspect.isclass(each) and issubclass(each, pydl.nn.Module)}
