"""The time of one step in each library, and whether they compute the same thing."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from isolation import import_library, in_fresh_process, median_milliseconds
from workloads import (
    DIFFERENT_MODELS,
    DISTINCT_BATCHES,
    MULTIPLY_ADDS,
    TEXTS,
    WORKLOADS,
    Losses,
    classifier,
    language_model,
)

SECONDS = 1.5
COMPARED_STEPS = 2 * DISTINCT_BATCHES
Workload = Callable[[Any], Losses]
Peer = tuple[str, Workload]  # A library, and the workload as written for it.
Peak = Callable[[], float]  # Measures the machine's GFLOP/s.


class Comparison(NamedTuple):
    name: str
    is_right: bool
    speed_up: float
    peer: str  # A third library, or "".
    speed_up_over_peer: float


def _measure(library: str, workload: Workload) -> tuple[float, list[float]]:
    """The median milliseconds of a step, and the losses of two passes over the batches, which are also the warm-up."""
    steps = workload(import_library(library))
    losses = list(itertools.islice(steps, COMPARED_STEPS))
    return median_milliseconds(steps.__next__, SECONDS), losses


def _is_right(name: str, ours: list[float], theirs: list[float]) -> bool:
    if name in DIFFERENT_MODELS:
        return 0 < sum(ours[DISTINCT_BATCHES:]) < sum(ours[:DISTINCT_BATCHES])
    return bool(np.allclose(ours, theirs, rtol=1e-3))


def _compare(name: str, rounds: int, workload: Workload, peer: Peer | None, peak: Peak | None) -> Comparison:
    entrants, runs, peaks = [("torch", workload), *([peer] if peer else []), ("pydl", workload)], [], []
    for _ in range(rounds):
        runs.append([in_fresh_process(_measure, *entrant) for entrant in entrants])
        peaks += [peak()] if peak else []
    theirs, *peers, ours = ([milliseconds for milliseconds, _ in column] for column in zip(*runs, strict=True))
    ratios, over_peer = np.divide(theirs, ours), median(np.divide(peers[0], ours)) if peer else 0
    is_right = all(_is_right(name, run[-1][1], run[0][1]) for run in runs)
    verdict = "WRONG" if not is_right else "fall" if name in DIFFERENT_MODELS else "agree"
    share = (
        f"{median(2e-6 * MULTIPLY_ADDS[name] / np.multiply(ours, peaks)):.0%} of {median(peaks):.0f}" if peak else ""
    )
    spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
    third = f"{peer[0]}: {median(peers[0]):.2f} ms, {over_peer:.2f}x" if peer else ""
    print(f"{name:<12}{median(theirs):12.2f}{median(ours):10.2f}{median(ratios):9.2f}x", end="  ")
    print(f"{spread:<12}{verdict:<7}{share:>12}  {third}")
    return Comparison(name, is_right, median(ratios), peer[0] if peer else "", over_peer)


def compare_steps(
    names: list[str],
    rounds: int,
    workloads: Mapping[str, Workload] = WORKLOADS,
    peers: Mapping[str, Peer] | None = None,
    peak: Peak | None = None,
) -> list[Comparison]:
    """Print a row for each workload."""
    print(f"{'step':<12}{'PyTorch ms':>12}{'pydl ms':>10}{'speed-up':>10}  {'range':<12}losses peak GFLOP/s")
    return [_compare(name, rounds, workloads[name], (peers or {}).get(name), peak) for name in names]


def compare_class_counts(rounds: int) -> None:
    models = [partial(language_model, words=words, is_factored=True) for words in (100_000, 1_000_000)]
    runs = [[in_fresh_process(_measure, "pydl", model)[0] for model in models] for _ in range(rounds)]
    ratio = median(large / small for small, large in runs)
    print(f"A step with 1,000,000 classes takes {ratio:.2f}x the time of one with 100,000.")


def compare_repeats(rounds: int) -> None:
    """The `lstm` workload on texts that repeat their words more and more. They take short turns in one process."""
    times = in_fresh_process(_times_on_each_text, 5 * rounds)
    for text, gain in zip(TEXTS, np.median(times[:, :1] / times, 0), strict=True):
        print(f"lstm on {text}: {gain:.2f}x as fast as on the first")


def _times_on_each_text(turns: int) -> np.ndarray:
    steps = [classifier(import_library("pydl"), "LSTM", text=text).__next__ for text in TEXTS]
    return np.array([[median_milliseconds(step, SECONDS / 15) for step in steps] for _ in range(turns)])
