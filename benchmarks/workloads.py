"""Steps to time, each written once for both libraries. Data and first weights come from NumPy, so the two agree."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

Losses = Iterator[float]  # Each item costs one step.
DISTINCT_BATCHES = 8


def _with_common_weights(library: Any, model: Any) -> Any:
    random = np.random.default_rng(0)
    with library.no_grad():
        for parameter in model.parameters():
            bound = parameter.shape[-1] ** -0.5 if parameter.ndim > 1 else 0.05
            parameter.copy_(library.from_numpy(random.uniform(-bound, bound, tuple(parameter.shape))))
    return model


def _training(
    library: Any, optimizer: Any, loss_of: Callable[..., Any], draw_batch: Callable[[Any], Any], max_norm: float = 0
) -> Losses:
    random, parameters = np.random.default_rng(1), optimizer.param_groups[0]["params"]
    batches = [[library.from_numpy(part) for part in draw_batch(random)] for _ in range(DISTINCT_BATCHES)]
    for batch in itertools.cycle(batches):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        if max_norm:
            library.nn.utils.clip_grad_norm_(parameters, max_norm)
        optimizer.step()
        yield loss.item()


def perceptron(library: Any) -> Losses:
    nn = library.nn
    model = _with_common_weights(library, nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)))
    return _training(
        library,
        library.optim.SGD(model.parameters(), lr=0.01),
        lambda pixels, digits: nn.functional.cross_entropy(model(pixels), digits),
        lambda random: (random.random((100, 784), np.float32), random.integers(10, size=100)),
    )


def classifier(library: Any, cell: str, shortest: int = 100) -> Losses:
    nn = library.nn
    layers = nn.ModuleList([nn.Embedding(5000, 128), getattr(nn, cell)(128, 128), nn.Linear(128, 2)])
    embed, rnn, decide = _with_common_weights(library, layers)

    def loss_of(words: Any, lengths: Any, labels: Any) -> Any:
        vectors = embed(words)
        if shortest < 100:
            vectors = nn.utils.rnn.pack_padded_sequence(vectors, lengths, enforce_sorted=False)
        final = rnn(vectors)[1]
        return nn.functional.cross_entropy(decide((final[0] if cell == "LSTM" else final)[0]), labels)

    def draw_batch(random: Any) -> Any:
        return random.integers(5000, size=(100, 32)), random.integers(shortest, 101, 32), random.integers(2, size=32)

    return _training(library, library.optim.Adam(layers.parameters(), fused=True), loss_of, draw_batch)


def language_model(library: Any, words: int, is_factored: bool) -> Losses:
    """`is_factored`: sparse embeddings, and the library's own layer for many classes in place of a full softmax."""
    nn, frequencies = library.nn, 1 / np.arange(1, words + 1)
    layers = nn.ModuleList([nn.Embedding(words, 200, sparse=is_factored), nn.LSTM(200, 200, 2)])
    if not is_factored:
        layers.append(nn.Linear(200, words))
    elif library.__name__ == "pydl":
        layers.append(nn.SoftmaxTree(200, library.Tree.from_counts(frequencies)))
    else:
        layers.append(nn.AdaptiveLogSoftmaxWithLoss(200, words, [2000, 10_000]))
    embed, rnn, output = _with_common_weights(library, layers)

    def loss_of(text: Any) -> Any:
        features, targets = rnn(embed(text[:-1]))[0].flatten(0, 1), text[1:].flatten()
        if not is_factored:
            return nn.functional.cross_entropy(output(features), targets)
        return output.loss(features, targets) if library.__name__ == "pydl" else output(features, targets).loss

    return _training(
        library,
        library.optim.SGD(layers.parameters(), lr=1),
        loss_of,
        lambda random: [random.choice(words, (36, 20), p=frequencies / frequencies.sum())],
        max_norm=0 if is_factored else 0.25,  # PyTorch cannot clip sparse gradients.
    )


def serving(library: Any) -> Losses:
    rnn = _with_common_weights(library, library.nn.LSTM(128, 128, 2)).eval()
    sequence = library.from_numpy(np.random.default_rng(1).standard_normal((50, 1, 128), np.float32))
    while True:
        with library.no_grad():
            result = rnn(sequence)[0].abs().sum().item()
        yield result


WORKLOADS: dict[str, Callable[[Any], Losses]] = {
    "mlp": perceptron,
    "lstm": partial(classifier, cell="LSTM"),
    "lstm_ragged": partial(classifier, cell="LSTM", shortest=10),
    "gru": partial(classifier, cell="GRU"),
    "lstm_serve": serving,
    "lm_full": partial(language_model, words=10_000, is_factored=False),
    "lm_100k": partial(language_model, words=100_000, is_factored=True),
}
DIFFERENT_MODELS = {"lm_100k"}  # The libraries' output layers differ, so their losses cannot be compared.
