"""Building a stored model's network around the weights in its file."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pydl._core.ops.creation import set_placeholder_mode
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError
from pydl.io._container.schema import require_type
from pydl.nn import Module
from pydl.nn._int8.quantize import is_quantized, make_room_for
from pydl.nn._sparse.tree import Tree

_Network = TypeVar("_Network", bound=Module)
_Record = TypeVar("_Record")


def stored_record(kind: type[_Record], contents: dict[str, Any], key: str) -> _Record:
    require_type(contents[key], kind, key)
    return kind(**contents[key])


def stored_vector(contents: dict[str, Any], key: str, dtype: type[np.generic]) -> Any:
    vector = contents[key]
    if not isinstance(vector, np.ndarray) or vector.dtype != dtype or vector.ndim != 1:
        raise ValueError(f"`{key}` is not a vector of {dtype.__name__}")
    return vector


def stored_tree(softmax: str, weights: dict[str, Tensor], classes: int) -> Tree | None:
    if softmax != "tree":
        return None
    tree = Tree._from_arrays(weights["output.fan_outs"].numpy(), weights["output.node_ids"].numpy())
    if not np.array_equal(tree.classes, np.arange(classes)):
        raise ValueError("its tree does not match its classes")
    return tree


def require_trainable(network: Module, name: str) -> None:
    if is_quantized(network):
        raise ArgumentError(f"{name}: a quantised model cannot be trained. Give `init` the one that it was made from.")


def _converted(name: str, weight: Tensor, own: Tensor) -> Tensor:
    if weight.dtype is not own.dtype and not (weight.is_floating_point() and own.is_floating_point()):
        raise ValueError(f"`{name}` is {weight.dtype}, not {own.dtype}")
    return weight.to(own.dtype)


def built_around(weights: dict[str, Tensor], build: Callable[[], _Network]) -> _Network:
    """The network from `build`, holding `weights` themselves.

    Its own never get memory or first values, so no size in a file is acted on before the weights have borne it out.
    """
    try:
        set_placeholder_mode(True)
        try:
            network = build()
            make_room_for(network, weights)
        finally:
            set_placeholder_mode(False)
        own = network.state_dict()
        state = {name: _converted(name, weight, own.get(name, weight)) for name, weight in weights.items()}
        network.load_state_dict(state, assign=True)
    except ValueError as error:
        raise ValueError(f"its settings do not match its weights: {error}") from None
    return network
