"""Calls that can be made again with other arguments."""

import functools
import inspect
import re
from dataclasses import dataclass, field, replace

import numpy as np

import pydl


@dataclass(frozen=True, eq=False)
class Given:
    """Stands for a tensor, which each attempt makes afresh."""

    values: np.ndarray
    requires_grad: bool = False
    layout: str = "contiguous"


def mapped(function, value, path=()):
    """`value` with function(leaf, path) for each leaf of its dicts, lists and tuples."""
    if type(value) is dict:
        return {key: mapped(function, item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(function, item, (*path, key)) for key, item in enumerate(value)]
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
    return function(value, path)


def frozen(arguments):
    def freeze(value, _):
        return Given(value.numpy(force=True).copy(), value.requires_grad) if isinstance(value, pydl.Tensor) else value

    return mapped(freeze, arguments)


@functools.cache
def _signature(function):
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


class Signature:
    """Turns a call's arguments into one dict by name, defaults and all, and back."""

    def __init__(self, function, args, kwargs):
        try:
            self.signature = _signature(function)
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:  # A keyword has its second spelling.
            self.signature = inspect.signature(lambda *args, **kwargs: None)
            bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self.arguments = frozen(dict(bound.arguments))

    def call(self, function, arguments):
        args, kwargs = [], {}
        for name, parameter in self.signature.parameters.items():
            if name not in arguments:
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += arguments[name]
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs.update(arguments[name])
            elif parameter.kind is parameter.KEYWORD_ONLY:
                kwargs[name] = arguments[name]
            else:
                args.append(arguments[name])
        return function(*args, **kwargs)

    def fixed(self, *prefix):
        """The paths of *args and **kwargs, which Python itself keeps a tuple and a dict."""
        kinds = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        return {(*prefix, name) for name, each in self.signature.parameters.items() if each.kind in kinds}


@dataclass
class Call:
    """`run(arguments)` makes the call. `subject` is the public function or class that it tests."""

    name: str
    subject: object
    run: object
    arguments: dict
    fixed: set = field(default_factory=set)  # Paths whose kind cannot change: a tensor stays a tensor.


def function_call(name, function, *args, **kwargs):
    signature = Signature(function, args, kwargs)
    arguments, fixed = signature.arguments, signature.fixed()
    first = next(iter(arguments), None)
    path = (first, 0) if (first,) in fixed else (first,)
    if name.startswith("Tensor."):
        fixed.add(path)
    if name[-1] == "_" != name[-2] or re.search("__i(?!n[dtv]|ter)|__setitem", name) or arguments.get("inplace"):

        def untracked(value, at):  # A leaf that requires a gradient cannot be written to.
            return replace(value, requires_grad=False) if at == path and isinstance(value, Given) else value

        arguments = mapped(untracked, arguments)
    return Call(name, function, functools.partial(signature.call, function), arguments, fixed)


def layer_call(layer, construction, method, args, kwargs):
    """Its arguments are the constructor's, the method's, and tensors to put in place of parameters and buffers."""
    kind, building = type(layer), Signature(*construction)
    calling = Signature(getattr(kind, method), (None, *args), kwargs)
    del building.arguments["self"], calling.arguments["self"]
    fresh, training = kind(*construction[1][1:], **construction[2]), layer.training
    state = frozen(dict(fresh.state_dict(keep_vars=True)))

    def run(arguments):
        module = building.call(kind, arguments["init"]).train(training)
        for path, value in arguments["state"].items():
            parent, _, leaf = path.rpartition(".")
            owner = module.get_submodule(parent)
            delattr(owner, leaf)
            setattr(owner, leaf, value)
        return calling.call(getattr(module, method), arguments["call"])

    arguments = {"init": building.arguments, "call": calling.arguments, "state": state}
    fixed = {("init",), ("call",), ("state",), *building.fixed("init"), *calling.fixed("call")}
    return Call(f"nn.{kind.__name__}.{method}", kind, run, arguments, fixed | {("state", path) for path in state})
