"""Activations, padding and the other layers without a matrix, through their modules."""

import numpy as np
from scipy import special

from reference.activations import log_softmax, relu, sigmoid, softmax
from table import Ids, Layer, Row, Values


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def softplus(x):
    return np.logaddexp(0, x)


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


# name: (arguments, twin). The first group also takes `inplace`.
OVERWRITING = {
    "ReLU": ((), relu),
    "ReLU6": ((), lambda x: x.clip(0, 6)),
    "LeakyReLU": ((0.2,), lambda x: np.where(x > 0, x, 0.2 * x)),
    "ELU": ((0.5,), lambda x: elu(x, 0.5)),
    "CELU": ((2.0,), lambda x: 2 * elu(x / 2)),
    "SELU": ((), lambda x: 1.0507009873554805 * elu(x, 1.6732632423543778)),
    "SiLU": ((), lambda x: x * sigmoid(x)),
    "Mish": ((), lambda x: x * np.tanh(softplus(x))),
    "Hardtanh": ((-2, 1), lambda x: x.clip(-2, 1)),
    "Hardsigmoid": ((), lambda x: (x / 6 + 0.5).clip(0, 1)),
    "Hardswish": ((), lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    "Threshold": ((1, -4), lambda x: np.where(x > 1, x, -4)),
}
OTHERS = [
    ("Sigmoid", (), sigmoid),
    ("Hardtanh", (), lambda x: x.clip(-1, 1)),
    ("Tanh", (), np.tanh),
    ("LogSigmoid", (), lambda x: -softplus(-x)),
    ("Softsign", (), lambda x: x / (1 + abs(x))),
    ("GELU", (), lambda x: x * special.ndtr(x)),
    ("GELU", ("tanh",), gelu_tanh),
    ("Softplus", (), softplus),
    ("Softplus", (2, 5), lambda x: np.where(x > 2.5, x, softplus(2 * x) / 2)),
    ("GLU", (0,), lambda x: x[: len(x) // 2] * sigmoid(x[len(x) // 2 :])),
    ("Softmax", (0,), lambda x: softmax(x, 0)),
    ("LogSoftmax", (-1,), log_softmax),
    ("Flatten", (0,), np.ravel),
    ("Unflatten", (0, (-1, 2)), lambda x: x.reshape(-1, 2, *x.shape[1:])),
]
PADS = {"Zero": ((), {}), "Constant": ((1.5,), {"constant_values": 1.5})}
PADS |= {"Reflection": ((), {"mode": "reflect"}), "Replication": ((), {"mode": "edge"})}


def layer(name, arguments, twin, shape="2*n ...", label="", **options):
    def build(nn):
        return getattr(nn, name)(*arguments)

    # PyTorch holds the 1/6 in this one's slope as a float32, in float64 too.
    tolerance = 100 if name == "Hardsigmoid" else 1
    return Layer(
        f"{name}{arguments}{label}", build, lambda w, x: twin(x), Values(shape, -7, 7), tolerance=tolerance, **options
    )


def overwritten(module, x):
    copy = x * 1
    module(copy)
    return copy


def padding(kind, ndim):
    arguments, options = PADS[kind]
    widths = [(0, 0), (0, 1), (2, 1)] if ndim == 2 else [(0, 0), (0, 0), (2, 1)]
    amounts = (2, 1, 0, 1)[: 2 * ndim]
    return layer(f"{kind}Pad{ndim}d", (amounts, *arguments), lambda x: np.pad(x, widths, **options), "n m+1 k+2")


def switched_off(name, shape):
    """What dropout does while training is random, and has its own tests."""
    return layer(name, (0.5,), np.copy, shape, call=lambda module, x: module.eval()(x))


ROWS = [
    *(layer(name, arguments, twin) for name, (arguments, twin) in OVERWRITING.items()),
    *(layer(name, (*arguments, True), twin, call=overwritten) for name, (arguments, twin) in OVERWRITING.items()),
    *(layer(*each) for each in OTHERS),
    *(padding(kind, ndim) for kind in PADS for ndim in (1, 2)),
    *map(switched_off, ("Dropout", "AlphaDropout", "Dropout1d", "Dropout2d"), ("...", "...", "n k m", "n k 2 m")),
    Layer("PReLU", lambda nn: nn.PReLU(), lambda w, x: np.where(x > 0, x, w["weight"][0] * x), "..."),
    Layer(
        "PReLU by channel", lambda nn: nn.PReLU(3), lambda w, x: np.where(x > 0, x, w["weight"][:, None] * x), "n 3 k"
    ),
    Row(
        "circular padding",
        lambda lib, x: lib.nn.functional.pad(x, (2, 1), "circular"),
        lambda x: np.pad(x, [(0, 0), (0, 0), (2, 1)], "wrap"),
        "n m k+1",
    ),
    Row(
        "padding that cuts",
        lambda lib, x: [lib.nn.functional.pad(x, (-1, 2), mode) for mode in ("constant", "replicate", "circular")],
        lambda x: [np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 2)], mode) for mode in ("constant", "edge", "wrap")],
        "n m k+2",
    ),
    Row("one_hot", lambda lib, i: lib.nn.functional.one_hot(i, 5), lambda i: np.eye(5, dtype=int)[i], Ids("...", "5")),
    Row(
        "normalize",
        lambda lib, x: (lib.nn.functional.normalize(x), lib.nn.functional.normalize(x, 1, 0)),
        lambda x: (x / np.linalg.norm(x, axis=1, keepdims=True), x / abs(x).sum(0)),
        Values("n+1 k+1", 0.2, 2),
    ),
]
