"""Some of the workloads in JAX, with the whole step jitted, and in ONNX Runtime.

They have the sizes and arithmetic of workloads.py, but weights and data of their own.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from workloads import DISTINCT_BATCHES, Losses

Weights = dict[str, Any]
_random = np.random.default_rng(0)


def _weights(**shapes: tuple[int, ...]) -> Weights:
    """A matrix or filter of each shape, whose last axis is the outputs, and a bias for each."""
    weights = {}
    for name, shape in shapes.items():
        weights[name] = (_random.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)
        weights[f"{name}_bias"] = np.zeros(shape[-1], np.float32)
    return weights


def _linear(weights: Weights, name: str, x: Any) -> Any:
    return x @ weights[name] + weights[f"{name}_bias"]


def _cross_entropy(logits: Any, targets: Any) -> Any:
    import optax

    return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def _training(
    jax: Any, optimizer: Any, loss_of: Callable[..., Any], weights: Weights, draw: Callable[[], Any]
) -> Losses:
    import optax

    @partial(jax.jit, donate_argnums=0)
    def step(carried: Any, batch: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(carried[0], *batch)
        changes, moments = optimizer.update(gradients, carried[1])
        return (optax.apply_updates(carried[0], changes), moments), loss

    carried = jax.device_put((weights, optimizer.init(weights)))
    for batch in itertools.cycle(jax.device_put([draw() for _ in range(DISTINCT_BATCHES)])):
        carried, loss = jax.block_until_ready(step(carried, batch))
        yield float(loss)


def _recurrence(jax: Any, weights: Weights, name: str, inputs: Any) -> Any:
    """An LSTM or a GRU, by its number of gates."""
    sigmoid, tanh, width = jax.nn.sigmoid, jax.numpy.tanh, len(weights[f"{name}_state"])

    def step(state: Any, from_input: Any) -> Any:
        (h, c), count = state, from_input.shape[1] // width
        a, b = (jax.numpy.split(each, count, 1) for each in (from_input, _linear(weights, f"{name}_state", h)))
        if count == 4:
            c = sigmoid(a[0] + b[0]) * tanh(a[2] + b[2]) + sigmoid(a[1] + b[1]) * c
            h = sigmoid(a[3] + b[3]) * tanh(c)
        else:
            candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2])
            h = candidate + sigmoid(a[1] + b[1]) * (h - candidate)
        return (h, c), h

    start = jax.numpy.zeros((inputs.shape[1], width))
    return jax.lax.scan(step, (start, start), _linear(weights, name, inputs))[1]


def perceptron(jax: Any) -> Losses:
    import optax

    def loss_of(weights: Weights, pixels: Any, digits: Any) -> Any:
        return _cross_entropy(_linear(weights, "out", jax.nn.relu(_linear(weights, "hidden", pixels))), digits)

    def draw() -> Any:
        return _random.random((100, 784), np.float32), _random.integers(10, size=100)

    return _training(jax, optax.sgd(0.01), loss_of, _weights(hidden=(784, 64), out=(64, 10)), draw)


def convolutional(jax: Any) -> Losses:
    import optax

    def loss_of(weights: Weights, images: Any, digits: Any) -> Any:
        layout = ("NHWC", "HWIO", "NHWC")
        for name in ("first", "second"):
            images = jax.lax.conv_general_dilated(images, weights[name], (1, 1), "VALID", dimension_numbers=layout)
            images, side = jax.nn.relu(images + weights[f"{name}_bias"]), images.shape[1] // 2
            images = images.reshape(128, side, 2, side, 2, -1).max(axis=(2, 4))
        return _cross_entropy(_linear(weights, "out", images.reshape(128, 800)), digits)

    def draw() -> Any:
        return _random.random((128, 28, 28, 1), np.float32), _random.integers(10, size=128)

    weights = _weights(first=(5, 5, 1, 20), second=(5, 5, 20, 50), out=(800, 10))
    return _training(jax, optax.sgd(0.01, momentum=0.9), loss_of, weights, draw)


def classifier(jax: Any, gates: int) -> Losses:
    import optax

    def loss_of(weights: Weights, words: Any, labels: Any) -> Any:
        states = _recurrence(jax, weights, "rnn", weights["table"][words])
        return _cross_entropy(_linear(weights, "out", states[-1]), labels)

    def draw() -> Any:
        return _random.integers(5000, size=(100, 32)), _random.integers(2, size=32)

    weights = _weights(table=(5000, 128), rnn=(128, gates * 128), rnn_state=(128, gates * 128), out=(128, 2))
    return _training(jax, optax.adam(1e-3), loss_of, weights, draw)


def language_model(jax: Any) -> Losses:
    import optax

    def loss_of(weights: Weights, text: Any) -> Any:
        states = _recurrence(jax, weights, "upper", _recurrence(jax, weights, "lower", weights["table"][text[:-1]]))
        return _cross_entropy(_linear(weights, "out", states.reshape(-1, 200)), text[1:].reshape(-1))

    layers = dict.fromkeys(("lower", "lower_state", "upper", "upper_state"), (200, 800))
    weights = _weights(table=(10_000, 200), out=(200, 10_000), **layers)
    optimizer = optax.chain(optax.clip_by_global_norm(0.25), optax.sgd(1.0))
    return _training(jax, optimizer, loss_of, weights, lambda: [_random.integers(10_000, size=(36, 20))])


def hand_written_cell(jax: Any) -> Losses:
    import optax

    def loss_of(weights: Weights, sequence: Any, wanted: Any) -> Any:
        def step(state: Any, item: Any) -> Any:
            gates = jax.nn.standardize(_linear(weights, "gates", jax.numpy.hstack([item, state])))
            gates = jax.nn.sigmoid(gates * weights["gain"] + weights["gain_bias"])
            reset, update = gates[:, :64], gates[:, 64:]
            proposal = jax.numpy.tanh(_linear(weights, "propose", jax.numpy.hstack([item, reset * state])))
            return update * state + (1 - update) * proposal, None

        return optax.squared_error(jax.lax.scan(step, jax.numpy.zeros_like(wanted), sequence)[0], wanted).mean()

    def draw() -> Any:
        return _random.standard_normal((50, 16, 64), np.float32), _random.random((16, 64), np.float32)

    weights = _weights(gates=(128, 128), gain=(128,), propose=(128, 64))
    return _training(jax, optax.adam(1e-3), loss_of, weights, draw)


def serving(onnxruntime: Any) -> Losses:
    """The least graph that does the job: two LSTM nodes."""
    import onnx

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        serving (float[50, 1, 128] x) => (float[50, 1, 128] y) <int64[1] direction = {1}> {
            lower = LSTM <hidden_size = 128> (x, W0, R0, B0)
            middle = Squeeze(lower, direction)
            upper = LSTM <hidden_size = 128> (middle, W1, R1, B1)
            y = Squeeze(upper, direction)
        }""")
    for name in ("W0", "R0", "B0", "W1", "R1", "B1"):
        values = _random.uniform(-0.09, 0.09, (1, 1024) if name[0] == "B" else (1, 512, 128))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {"x": _random.standard_normal((50, 1, 128), np.float32)}
    while True:
        yield float(np.abs(session.run(None, feed)[0]).sum())


PEERS: dict[str, tuple[str, Callable[[Any], Losses]]] = {
    "mlp": ("jax", perceptron),
    "lenet": ("jax", convolutional),
    "lstm": ("jax", partial(classifier, gates=4)),
    "gru": ("jax", partial(classifier, gates=3)),
    "lm_full": ("jax", language_model),
    "custom_cell": ("jax", hand_written_cell),
    "lstm_serve": ("onnxruntime", serving),
}
