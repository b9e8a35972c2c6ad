"""Which layers of a model get int8 weights, and giving them those."""

import copy
from collections.abc import Container, Iterable, Iterator
from typing import TypeVar

from pydl._core.tensor.dtypes import float32
from pydl._ops.arguments import checked_instance, checked_items
from pydl.errors import ArgumentError, DeviceError, DTypeError
from pydl.nn._int8.layers import FORMS, TABLES
from pydl.nn._int8.weight import Int8Weight, saves_memory
from pydl.nn._module.members import join
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter

_Model = TypeVar("_Model", bound=Module)
Layers = list[tuple[str, Module]]


def _matrices(layer: Module) -> dict[str, Parameter]:
    """None at all, if the layer has no int8 form. A subclass has none, since it may read its weights."""
    if type(layer) not in FORMS or getattr(layer, "max_norm", None) is not None or getattr(layer, "proj_size", 0):
        return {}
    starts = FORMS[type(layer)][1]
    found = {name: each for name, each in layer._parameters.items() if name.startswith(starts) and each is not None}
    if any(name.endswith(("_g", "_v", "_orig")) for name in found):  # A hook computes the weight from these.
        return {}
    return found if all(each.ndim == 2 and each.numel() for each in found.values()) else {}


def _candidates(model: Module, skip: Iterable[str]) -> Iterator[tuple[str, Module]]:
    kept = [model.get_submodule(checked_instance("quantize", "skip", name, str)) for name in skip]
    for module in model.modules():  # A model of pydl's own names the layers whose weights it reads.
        kept += [module.get_submodule(name) for name in getattr(type(module), "_float_layers", ())]
    skipped = {id(each) for module in kept for each in module.modules()}
    return ((path, layer) for path, layer in model.named_modules() if id(layer) not in skipped and _matrices(layer))


def _multiplied(layers: Layers) -> set[int]:
    return {id(each) for _, layer in layers if type(layer) not in TABLES for each in _matrices(layer).values()}


def _new_weights(layers: Layers, multiplied: Container[int]) -> dict[int, Int8Weight]:
    """One without values for each matrix, by its `id`."""
    matrices = {id(each): each for _, layer in layers for each in _matrices(layer).values()}
    return {key: Int8Weight(each.size(0), each.size(1), key in multiplied) for key, each in matrices.items()}


def _convert(layer: Module, weights: dict[str, Int8Weight]) -> None:
    for name, weight in weights.items():
        layer.add_module(name, weight)
    layer.__class__ = FORMS[type(layer)][0]


def is_quantized(model: Module) -> bool:
    return any(isinstance(module, Int8Weight) for module in model.modules())


def make_room_for(model: Module, stored: Container[str]) -> None:
    """Convert, in place and without values, the layers that have int8 weights among the `stored` keys of a state."""
    named = _candidates(model, ())
    layers = [(path, layer) for path, layer in named if f"{join(path, next(iter(_matrices(layer))))}.codes" in stored]
    weights = _new_weights(layers, _multiplied(layers))
    for _, layer in layers:
        _convert(layer, {name: weights[id(each)] for name, each in _matrices(layer).items()})
    if layers:
        model.requires_grad_(False)


def quantize(model: _Model, *, skip: Iterable[str] = ()) -> _Model:
    """A copy of a float32 model for inference on the CPU, with 8-bit weights. `model` is not changed.

    Linear, the embeddings, the recurrent layers, MultiheadAttention and SoftmaxTree each store a matrix as
    W[i, j] = scales[i] * code[i, j] * column_scales[j] + centres[j], and round their inputs to 8 bits as they go.
    Inputs and outputs keep their shapes, and stay float32. Tied weights stay tied. Other layers stay as they are, and
    so do those too small to gain, and the submodules named in `skip`.
    """
    checked_instance("quantize", "model", model, Module)
    if isinstance(skip, str):
        raise ArgumentError(f"quantize: `skip` must be a list of names, such as [{skip!r}].")
    for name, parameter in model.named_parameters():
        if parameter.device.type != "cpu":
            raise DeviceError(f"quantize: `{name}` is on {parameter.device}, but int8 runs on the CPU. Call cpu().")
        if parameter.is_floating_point() and parameter.dtype is not float32:
            raise DTypeError(f"quantize: `{name}` is {parameter.dtype}, not float32. Call float().")
    layers = list(_candidates(model, checked_items("quantize", "skip", skip)))
    multiplied = _multiplied(layers)

    def gains(layer: Module) -> bool:
        return any(saves_memory(len(each), each.size(1), id(each) in multiplied) for each in _matrices(layer).values())

    layers = [(path, layer) for path, layer in layers if gains(layer)]
    weights, rounded = _new_weights(layers, _multiplied(layers)), set()
    # The copy finds a converted twin in the place of each layer, and so never copies a float32 matrix.
    twins: dict[int, Module] = {}
    for path, layer in layers:
        matrices, twins[id(layer)] = _matrices(layer), copy.copy(layer)
        for name, matrix in matrices.items():
            if id(matrix) not in rounded:
                weights[id(matrix)].round_from(join(path, name), matrix)
                rounded.add(id(matrix))
        _convert(twins[id(layer)], {name: weights[id(matrix)] for name, matrix in matrices.items()})
    return _copied(model, twins, weights.values()).eval().requires_grad_(False)


def _copied(model: _Model, twins: dict[int, Module], weights: Iterable[Int8Weight]) -> _Model:
    """A deep copy, with each layer's twin in its place. The `weights` are not copied."""
    memo: dict[int, object] = {id(weight): weight for weight in weights}
    memo |= {id(each): Parameter(each.detach().clone(), False) for each in _float_parameters(model, twins)}
    blanks = {key: object.__new__(type(twin)) for key, twin in twins.items()}
    memo |= blanks | {id(twins[key]): blank for key, blank in blanks.items()}
    for key, twin in twins.items():
        state = copy.deepcopy(vars(twin), memo)
        getattr(blanks[key], "__setstate__", vars(blanks[key]).update)(state)
    return copy.deepcopy(model, memo)


def _float_parameters(model: Module, twins: dict[int, Module]) -> set[Parameter]:
    """They are copied apart, to leave their gradients behind."""
    return {each for module in model.modules() for each in twins.get(id(module), module).parameters(recurse=False)}
