"""The graph's inputs and outputs: their names, and which of their axes are free."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from pydl._core.tensor.device import device
from pydl._core.tensor.dtypes import dtype
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves
from pydl.errors import ArgumentError, DTypeError
from pydl.nn._module.module import Module
from pydl.onnx._recording import Input

_SETTINGS = (int, float, str, type(None), np.generic, Enum, dtype, device)


def renamed(argument: str, defaults: list[str], given: Sequence[str] | None, taken: Sequence[str] = ()) -> list[str]:
    given = [] if given is None else given
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given):
        raise DTypeError(f"onnx.export: `{argument}` must be a list of names, not {given!r}.")
    if len(given) > len(defaults):
        raise ArgumentError(f"onnx.export: `{argument}` has {len(given)} names, for {len(defaults)} tensors.")
    names = list(given)
    if len({*names, *taken}) < len(names) + len(taken):
        raise ArgumentError(f"onnx.export: each input and output needs a name of its own, not {[*taken, *names]}.")
    for name in defaults[len(given) :]:
        while name in names or name in taken:
            name += "_"
        names.append(name)
    return names


def free_axes(argument: str, name: str, ndim: int, axes: Any) -> dict[int, str]:
    """From {axis: label}, in which None or a size leaves the axis fixed."""
    labels = {}
    for axis, label in axes.items():
        if type(axis) is not int or not -ndim <= axis < ndim:
            raise ArgumentError(f"onnx.export: `{argument}` names axis {axis!r} of `{name}`, which has {ndim}.")
        if isinstance(label, str) and label:
            labels[axis % ndim] = label
        elif label is not None and type(label) is not int:
            raise DTypeError(f"onnx.export: `{argument}` must give an axis a name, such as 'batch', not {label!r}.")
    return labels


def listed_axes(dynamic_axes: Mapping[str, Any], name: str, ndim: int) -> dict[int, str]:
    axes = dynamic_axes.get(name, {})
    if isinstance(axes, list | tuple):
        axes = {axis: f"{name}_dynamic_axes_{number}" for number, axis in enumerate(axes, 1)}
    if not isinstance(axes, Mapping):
        raise DTypeError(f"onnx.export: `dynamic_axes` must give `{name}` a dict or a list of axes, not {axes!r}.")
    return free_axes("dynamic_axes", name, ndim, axes)


def _tensors_in(name: str, nest: Any, shapes: Any) -> Iterator[Input]:
    """`shapes` is the part of `dynamic_shapes` that has the form of `nest`."""
    if isinstance(nest, Tensor) and isinstance(shapes, Mapping | list | tuple | None):
        axes = shapes if isinstance(shapes, Mapping) else dict(enumerate(shapes or ()))
        yield Input(name, nest, free_axes("dynamic_shapes", name, nest.ndim, axes))
    elif isinstance(nest, tuple | list) and (
        shapes is None or (isinstance(shapes, tuple | list) and len(shapes) == len(nest))
    ):
        for at, item in enumerate(nest):
            yield from _tensors_in(f"{name}_{at}", item, shapes and shapes[at])
    elif isinstance(nest, dict) and (shapes is None or (isinstance(shapes, dict) and shapes.keys() <= nest.keys())):
        for key, item in nest.items():
            yield from _tensors_in(f"{name}_{key}", item, (shapes or {}).get(key))
    elif shapes is not None:
        raise ArgumentError(f"onnx.export: `dynamic_shapes` has {shapes!r} for `{name}`, which is not of that form.")


def _positional_names(model: Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{at}" for at in range(len(names), count)]


def described_inputs(
    model: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: Sequence[str] | None,
    dynamic_axes: Mapping[str, Any],
    dynamic_shapes: Any,
) -> list[Input]:
    for each in leaves((args, kwargs)):
        if not isinstance(each, (Tensor, *_SETTINGS)):  # Whatever it holds would become a constant.
            raise DTypeError(
                "onnx.export: the arguments must be tensors, numbers, strings or None, or tuples, lists and dicts of "
                f"them, not {type(each).__name__}."
            )
    arguments = [*zip(_positional_names(model, len(args)), args, strict=True), *kwargs.items()]
    keys = [key for key, _ in arguments]
    if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(keys):
        dynamic_shapes = dict(zip(keys, dynamic_shapes, strict=True))
    if dynamic_shapes is not None and not (isinstance(dynamic_shapes, dict) and dynamic_shapes.keys() <= set(keys)):
        raise ArgumentError(f"onnx.export: `dynamic_shapes` must match the arguments {keys}, not {dynamic_shapes!r}.")
    found = [each for key, nest in arguments for each in _tensors_in(key, nest, (dynamic_shapes or {}).get(key))]
    inputs, sizes = [], dict[str, int]()
    for name, (_, example, axes) in zip(
        renamed("input_names", [each.name for each in found], names), found, strict=True
    ):
        inputs.append(Input(name, example, axes or listed_axes(dynamic_axes, name, example.ndim)))
        for axis, label in inputs[-1].free_axes.items():
            if sizes.setdefault(label, example.size(axis)) != example.size(axis):
                raise ArgumentError(
                    f"onnx.export: axes called {label!r} must be equally long, but the examples have {sizes[label]} "
                    f"and {example.size(axis)}."
                )
    return inputs
