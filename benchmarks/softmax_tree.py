"""The softmax tree on one thread: a training step with a tied embedding, and searching and sampling for one row."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

import pydl
from pydl import nn


def zipf(classes: int) -> np.ndarray:
    weights = 1 / np.arange(1, classes + 1)
    return weights / weights.sum()


def time_step(classes: int, width: int, steps: int) -> None:
    rng, counts = np.random.default_rng(0), zipf(classes)
    output = nn.SoftmaxTree(width, pydl.Tree.from_counts(counts, rng.standard_normal((classes, 4))))
    embedding, optimizer, runs = nn.TreeEmbedding(output), pydl.optim.AdamW(output.parameters()), []
    for ids in pydl.tensor(rng.choice(classes, (steps, 36, 32), p=counts)):
        marks = [time.thread_time()]
        vectors = embedding(ids[:-1])
        marks.append(time.thread_time())
        loss = output.loss(vectors, ids[1:])
        marks.append(time.thread_time())
        loss.backward()
        marks.append(time.thread_time())
        nn.utils.clip_grad_norm_(output.parameters(), 0.01)
        marks.append(time.thread_time())
        optimizer.step()
        optimizer.zero_grad()
        runs.append(np.diff([*marks, time.thread_time()]))
    parts = zip(("embedding", "loss", "backward", "clipping", "AdamW"), np.median(runs, 0), strict=True)
    print(f"A step of 35 x 32 tokens, {classes:,} classes, width {width}; median ms")
    print(", ".join(f"{name} {1000 * seconds:.2f}" for name, seconds in parts))


def mean_microseconds(call: Callable[[], object], seconds: float) -> float:
    """The median of three means: a sample's cost varies from draw to draw."""
    call()
    means = []
    for _ in range(3):
        start, count = time.thread_time(), 0
        while (spent := time.thread_time() - start) < seconds / 3:
            call()
            count += 1
        means.append(1e6 * spent / count)
    return median(means)


@pydl.no_grad()
def time_one_row(classes: int, seconds: float) -> None:
    output, x, unknown = nn.SoftmaxTree(200, pydl.Tree.from_counts(zipf(classes))), pydl.randn(1, 200), pydl.tensor([0])
    calls = {"log_prob": partial(output.log_prob, x), "topk, k=10": partial(output.topk, x, 10)}
    for options in ({}, {"top_p": 0.9}, {"top_k": 40, "top_p": 0.9}):
        calls[f"sample at 0.8 {options or ''}"] = partial(output.sample, x, 0.8, exclude=unknown, **options)
    print(f"\nOne row of width 200, {classes:,} classes with Zipf's frequencies; us")
    for name, call in calls.items():
        print(f"{name:<45}{mean_microseconds(call, seconds):10.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, nargs="+", default=[33_000, 1_000_000], help="the step takes the first")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each call on one row")
    arguments = parser.parse_args()
    pydl.set_num_threads(1)
    pydl.manual_seed(0)
    time_step(arguments.classes[0], 256, arguments.steps)
    for classes in arguments.classes:
        time_one_row(classes, arguments.seconds)


if __name__ == "__main__":
    main()
