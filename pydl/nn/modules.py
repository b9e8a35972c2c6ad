"""PyTorch's longer paths to the layers, such as `nn.modules.module.Module`. Each leads to the names in `pydl.nn`."""

import sys
from importlib import import_module
from typing import Any

__all__: list[str] = []
__path__: list[str] = []  # Only a package may have submodules.

# fmt: off
_FAMILIES = (
    "activation", "batchnorm", "container", "conv", "dropout", "flatten", "linear", "loss", "module", "normalization",
    "padding", "pooling", "rnn", "sparse", "transformer", "upsampling",
)
# fmt: on
# Private in PyTorch too, but scripts test layers against them and derive losses from them.
_BASES = {
    "_BatchNorm": ("_layers.normalisation", "_BatchNorm"),
    "_ConvNd": ("_layers.convolution", "_Filters"),
    "_Loss": ("_layers.losses", "Loss"),
    "_WeightedLoss": ("_layers.losses", "_WeightedLoss"),
}

sys.modules.update({f"{__name__}.{family}": sys.modules[__name__] for family in _FAMILIES})


def __getattr__(name: str) -> Any:
    if name in _FAMILIES:
        return sys.modules[__name__]
    if name in _BASES:
        home, base = _BASES[name]
        return getattr(import_module(f"pydl.nn.{home}"), base)
    layer = getattr(sys.modules["pydl.nn"], name, None)
    if not isinstance(layer, type):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return layer
