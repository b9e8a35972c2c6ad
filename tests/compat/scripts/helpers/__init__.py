"""A package that the scripts import, and that imports torch itself."""

import numpy as np
import torch

rng = np.random.default_rng(0)  # NumPy's, because one seed gives each library other numbers.


def noise(*shape):
    return torch.asarray(rng.standard_normal(shape), dtype=torch.float32)


@torch.no_grad()
def initialise(model, spread=0.1):
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        parameter.copy_(noise(*parameter.shape) * spread + is_gain)
    return model


def best_device():
    for name in ("cuda", "xpu"):
        if getattr(torch, name).is_available():
            return torch.device(name)
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
