"""Each optimizer, with options that reach every branch of its kernel."""

import io

import pydl

RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.5, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.01, "amsgrad": True, "weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.2, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {"amsgrad": True}),
    ("SparseAdam", {"eps": 0.1, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.5, "weight_decay": 0.1, "initial_accumulator_value": 2, "eps": 0.1, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "centered": True, "eps": 0.1, "maximize": True}),
    ("RMSprop", {"momentum": 0.7, "eps": 0.01, "weight_decay": 0.1}),
    ("Adamax", {"betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"weight_decay": 0.1}),
    ("NAdam", {"momentum_decay": 2, "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("ASGD", {"lambd": 0.5, "alpha": 0.6, "t0": 1, "weight_decay": 0.1, "maximize": True}),
]


def saved(value):
    file = io.BytesIO()
    pydl.save(value, file)
    return file.getvalue()


def through_a_file(value):
    return pydl.load(io.BytesIO(saved(value)))
