"""Treating a layer as a function of its weights."""

import pydl


def use_weights(layer, weights):
    """Make `layer` compute with these tensors, in the order of its parameters, so that they get the gradients."""
    for (name, _), weight in zip(list(layer.named_parameters()), weights, strict=True):
        vars(layer)[name] = weight
    return layer


def weights_of(layer):
    return [parameter.detach().numpy().astype(float) for parameter in layer.parameters()]


def fill_weights(layer, **values):
    """Set each parameter whose name starts with a key to that value."""
    for name, parameter in layer.named_parameters():
        pydl.nn.init.constant_(parameter, next(value for key, value in values.items() if name.startswith(key)))
    return layer
