"""From the name of an update rule to an optimizer."""

from typing import Any

from pydl import optim
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError

RULE_OPTIONS = ("learning_rate", "weight_decay", "momentum", "rho", "beta1", "beta2", "eps")
ADAM_OPTIONS = {"beta1": "beta1", "beta2": "beta2", "eps": "eps"}

# The class, the settings that differ from its defaults, and its own names for the options that it takes.
METHODS: dict[str, tuple[str, dict[str, Any], dict[str, str]]] = {
    "adam": ("Adam", {}, ADAM_OPTIONS),
    "adamw": ("AdamW", {}, ADAM_OPTIONS),
    "adamax": ("Adamax", {}, ADAM_OPTIONS),
    "nadam": ("NAdam", {}, ADAM_OPTIONS),
    "radam": ("RAdam", {}, ADAM_OPTIONS),
    "sgd": ("SGD", {"lr": 0.01}, {"momentum": "momentum"}),
    "momentum": ("SGD", {"lr": 0.01, "momentum": 0.9}, {"momentum": "momentum"}),
    "asgd": ("ASGD", {}, {}),
    "adagrad": ("Adagrad", {}, {"eps": "eps"}),
    # From a sum of 0, Adagrad's first step moves every weight by the whole rate, however well trained it was.
    "finetuning_adagrad": ("Adagrad", {"initial_accumulator_value": 1.0}, {"eps": "eps"}),
    "adadelta": ("Adadelta", {}, {"rho": "rho", "eps": "eps"}),
    "rmsprop": ("RMSprop", {}, {"rho": "alpha", "momentum": "momentum", "eps": "eps"}),
}


def build_optimizer(method: str, given: dict[str, float], parameters: list[Tensor]) -> optim.Optimizer:
    kind, defaults, own_names = METHODS[method]
    names = {"learning_rate": "lr", "weight_decay": "weight_decay", **own_names}
    if unused := given.keys() - names.keys():
        raise ArgumentError(f"TrainerConfig: the method {method!r} has no `{min(unused)}`.")
    settings = defaults | {names[name]: value for name, value in given.items()}
    if "beta1" in names:
        settings["betas"] = settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)
    optimizer: optim.Optimizer = getattr(optim, kind)(parameters, **settings)
    return optimizer
