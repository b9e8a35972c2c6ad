"""What the trainer costs: time over a hand-written loop, a checkpoint's pause, memory, and the disk.

python benchmarks/trainer.py [overhead] [checkpoint] [memory] [footprint] [epochs]
"""

import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import numpy as np
from isolation import in_fresh_process

import pydl
from pydl import nn
from pydl.nn import functional as F

ROUNDS, STEPS_AN_EPOCH = 100, 600  # An epoch of MNIST in batches of 100.


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def overhead() -> None:
    """A 784-64-10 perceptron, batch 100, SGD. The two loops take turns on one model, an epoch each."""
    model = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    batches = [(pydl.rand(100, 784), pydl.randint(10, (100,))) for _ in range(8)] * (STEPS_AN_EPOCH // 8)
    optimizer = pydl.optim.SGD(model.parameters(), lr=0.01)

    def loss(model: nn.Module, x: pydl.Tensor, y: pydl.Tensor) -> pydl.Tensor:
        return F.cross_entropy(model(x), y)

    def by_hand() -> float:
        total = 0.0
        for x, y in batches:
            optimizer.zero_grad()
            value = loss(model, x, y)
            value.backward()
            optimizer.step()
            total += value.item()
        return total

    epochs = pydl.Trainer(model, loss, method="sgd", max_epochs=ROUNDS, progress=False).train(batches)
    times = [(_seconds(by_hand), _seconds(lambda: next(epochs))) for _ in range(ROUNDS)]
    hand, trainer = (1e6 * median(column) / STEPS_AN_EPOCH for column in zip(*times, strict=True))
    low, middle, high = quantiles([ours / theirs - 1 for theirs, ours in times])
    print(f"A step by hand: {hand:.1f} us. With the trainer: {trainer:.1f} us.")
    print(f"Overhead on {pydl.get_num_threads()} threads: {middle:+.1%} (quartiles {low:+.1%} to {high:+.1%}).")


class _Tagger(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(words, 128, sparse=True), nn.Dropout(0.2)
        self.rnn, self.output = nn.LSTM(128, 128), nn.Linear(128, 20)


def _tagging_loss(model: Any, words: pydl.Tensor, state: Any = None) -> dict[str, Any]:
    features, state = model.rnn(model.dropout(model.embedding(words)), state)
    loss = F.cross_entropy(model.output(features).flatten(0, 1), words.flatten() % 20)
    return {"loss": loss, "state": state, "hidden": features}


def checkpoint() -> None:
    """The time between steps, with and without a checkpoint between them."""
    batches, marks = list(pydl.randint(100_000, (900, 35, 32))), []
    with tempfile.TemporaryDirectory() as folder:
        options = {"checkpoint_dir": folder, "checkpoint_every": 200, "batch_dim": 1, "max_epochs": 1}
        trainer = pydl.Trainer(_Tagger(100_000), _tagging_loss, options, progress=False)
        trainer.add_iter_callback(lambda trainer: marks.append(time.perf_counter()))
        trainer.run(batches)
        size = Path(folder, "checkpoint.safetensors").stat().st_size
        contents = pydl.load(Path(folder, "checkpoint.safetensors"))
        writing = _seconds(lambda: pydl.save(contents, Path(folder, "copy")))
    gaps = 1000 * np.diff(marks)
    print(
        f"A checkpoint of {size / 1e6:.0f} MB pauses training for {np.median(gaps[199::200]) - np.median(gaps):.0f} ms."
    )
    print(f"A step takes {np.median(gaps):.1f} ms, and writing that file {1000 * writing:.0f} ms.")


def memory() -> None:
    """Resident memory after each of 20 epochs, with every regulariser, averaging and checkpoints. Linux only."""
    batches, sizes = list(pydl.randint(20_000, (60, 35, 32))), []
    penalties = dict.fromkeys(["weight_l1", "weight_l2", "hidden_l1", "hidden_l2", "weight_decay"], 1e-5)
    limits = {"gradient_clipping": 5, "gradient_tolerance": 1e3, "weight_bound": 3, "weight_averaging": 0.99}
    with tempfile.TemporaryDirectory() as folder:
        options = {"checkpoint_dir": folder, "batch_dim": 1, "max_epochs": 20, "patience": None, "progress": False}
        trainer = pydl.Trainer(_Tagger(20_000), _tagging_loss, penalties | limits | options)
        for _ in trainer.train(batches[:50], batches[50:]):
            sizes.append(int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024)
    print("MB resident after each epoch:", " ".join(f"{size:.0f}" for size in sizes))


def _sparse_run(folder: str, epochs: int) -> None:
    """Every row is updated, and the first epoch stays the best."""
    model, marks = nn.Embedding(578_000, 128, sparse=True), pydl.arange(578_000).chunk(200)
    options = {"max_epochs": epochs, "checkpoint_dir": folder, "checkpoint_every": 150, "progress": False}
    trainer = pydl.Trainer(model, lambda model, ids, goal: (model(ids) - goal).pow(2).mean(), options)
    seconds = _seconds(lambda: trainer.run([(ids, 9.0) for ids in marks], [(marks[0], -9.0)]))
    weights, on_disk = model.weight.numel() * 4, sum(path.stat().st_size for path in Path(folder).iterdir())
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    print(f"{weights / 1e6:.0f} MB of weights, to epoch {epochs} in {seconds:.0f} s.", end=" ")
    print(f"As multiples of them: peak memory {peak / weights:.2f}, the finished folder {on_disk / weights:.4f}.")


def footprint() -> None:
    """Memory and disk under sparse Adam, for a run and for its extension. Linux only."""
    with tempfile.TemporaryDirectory() as folder:
        for epochs in (2, 4):
            in_fresh_process(partial(_sparse_run, folder, epochs))


def epochs() -> None:
    """Epochs of one tiny step, so that their checkpoints are all the work."""
    for count in (100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            options = {"max_epochs": count, "checkpoint_dir": folder, "progress": False}
            trainer = pydl.Trainer(nn.Linear(4, 1), lambda model, x: model(x).pow(2).mean(), options)
            started = time.process_time()
            trainer.run([pydl.ones(8, 4)])
        print(f"{count:,} epochs: {1000 * (time.process_time() - started) / count:.2f} ms of processor time each.")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (overhead, checkpoint, memory, footprint, epochs)}
    for name in sys.argv[1:] or parts:
        parts[name]() if name == "footprint" else in_fresh_process(parts[name])
