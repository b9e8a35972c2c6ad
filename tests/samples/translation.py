"""A sample's arguments and functions, with pydl in the place of PyTorch."""

import operator
import types
import weakref

import numpy as np
import torch

import pydl

_constructions = weakref.WeakKeyDictionary()


def remember_constructions():
    """Some samples hold a finished module. From now on, for good, each one's arguments are kept."""

    def new(kind, *args, **kwargs):
        module = object.__new__(kind)
        _constructions[module] = args, kwargs
        return module

    torch.nn.Module.__new__ = new


def named(path):
    """The function at that path in pydl, or else the method."""
    try:
        return operator.attrgetter(path)(pydl)
    except AttributeError:
        return operator.attrgetter(path)(pydl.Tensor)


def is_glue(function):
    """Whether it belongs to the samples, as a lambda that reorders an op's arguments does."""
    return isinstance(function, types.FunctionType) and function.__module__.startswith("torch.testing")


def rebound(glue, lib):
    """With `torch` meaning `lib`, and without the seeding that would hide a draw of random numbers."""
    names = glue.__globals__ | {"torch": lib, "wrapper_set_seed": lambda op, *args, **kwargs: op(*args, **kwargs)}
    copy = types.FunctionType(glue.__code__, names, glue.__name__, glue.__defaults__, glue.__closure__)
    copy.__kwdefaults__ = glue.__kwdefaults__
    return copy


def mapped(function, value):
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, torch.nn.utils.rnn.PackedSequence | pydl.nn.utils.rnn.PackedSequence):
        return function(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(function, item) for item in value)
    return function(value)


def _translated(value):
    if isinstance(value, torch.Tensor):
        _translated(value.dtype)
        if value.layout != torch.strided:
            _translated(value.layout)
        if value.is_sparse:
            return pydl.sparse_coo_tensor(*translated([value._indices(), value._values()]), value.shape)
        return pydl.from_numpy(np.array(value.numpy(force=True), order="K")).requires_grad_(value.requires_grad)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(pydl, str(value).removeprefix("torch."))
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return pydl.nn.utils.rnn.PackedSequence(*translated(tuple(value)))
    if isinstance(value, torch.nn.Module):
        args, kwargs = translated(_constructions[value])
        return getattr(pydl.nn, type(value).__name__)(*args, **kwargs)
    if is_glue(value):
        return rebound(value, pydl)
    return getattr(pydl.nn.functional, value.__name__) if callable(value) else value


def translated(value):
    """Tensors are copied. A name that pydl lacks, such as a dtype's, raises AttributeError."""
    return mapped(_translated, value)
