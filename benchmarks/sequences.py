"""`CTCLoss` with its gradient beside PyTorch's, in processor time on one thread; then the decoders and the CRF."""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from isolation import import_library

# Steps, batch, classes and the longest target.
CASES = {
    "phonemes": (24, 128, 40, 10),
    "OCR": (64, 64, 80, 20),
    "speech": (400, 16, 30, 120),
    "subwords": (150, 16, 1000, 40),
}


def milliseconds(steps: list[Callable[[], Any]], seconds: float) -> list[float]:
    """The median of each, called in turn."""
    rounds, end = list[list[float]](), time.process_time() + seconds
    while time.process_time() < end or len(rounds) < 5:
        marks = [time.process_time()]
        for step in steps:
            step()
            marks.append(time.process_time())
        rounds.append(np.diff(marks).tolist())
    return [1000 * median(each) for each in zip(*rounds, strict=True)]


def ctc_step(library: Any, steps: int, batch: int, classes: int, longest: int) -> Callable[[], Any]:
    rng, criterion = np.random.default_rng(0), library.nn.CTCLoss()
    log_probs = library.tensor(rng.standard_normal((steps, batch, classes), np.float32)).log_softmax(2).requires_grad_()
    targets = library.tensor(rng.integers(1, classes, (batch, longest)))
    lengths = [library.tensor(rng.integers(most * 2 // 3, most + 1, batch)) for most in (steps, longest)]
    return lambda: library.autograd.grad(criterion(log_probs, targets, *lengths), log_probs)[0]


def other_steps(pydl: Any) -> dict[str, Callable[[], Any]]:
    frames, crf = (4 * pydl.randn(CASES["OCR"][:3])).log_softmax(2), pydl.nn.CRF(17)
    emissions, tags = pydl.randn(30, 64, 17, requires_grad=True), pydl.randint(17, (30, 64))
    return {
        "ctc_greedy_decode, OCR": lambda: pydl.nn.utils.ctc_greedy_decode(frames),
        "ctc_beam_decode, OCR, 10 beams": lambda: pydl.nn.utils.ctc_beam_decode(frames),
        "CRF.loss and backward, 30 x 64 x 17": lambda: crf.loss(emissions, tags).backward(),
        "CRF.decode, 30 x 64 x 17": lambda: crf.decode(emissions),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each case")
    seconds, libraries = parser.parse_args().seconds, [import_library(name) for name in ("pydl", "torch")]
    for library in libraries:
        library.set_num_threads(1)
    for name, sizes in CASES.items():
        steps = [ctc_step(library, *sizes) for library in libraries]
        ours, theirs = (step().numpy() for step in steps)
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())
        ours, theirs = milliseconds(steps, seconds)
        print(f"CTCLoss, {name:9}{sizes!s:22} pydl {ours:6.2f} ms, PyTorch {theirs:6.2f} ms: {theirs / ours:.1f}x")
    for name, step in other_steps(libraries[0]).items():
        print(f"{name:40} pydl {milliseconds([step], seconds)[0]:6.2f} ms")


if __name__ == "__main__":
    main()
