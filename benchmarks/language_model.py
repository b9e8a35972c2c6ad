"""Validation perplexity against minutes: `pydl train lm` beside a 2x200 LSTM with a full softmax in PyTorch.

The unit of time is one epoch of PyTorch's. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import logging
import math
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from isolation import import_library, in_fresh_process

PYTORCH_VALIDATIONS = 3

Curve = list[tuple[float, float]]  # Seconds since the start, and validation perplexity.


def _train_pydl(train: Path, valid: Path, flags: str, out: Path) -> tuple[Curve, float]:
    """The curve, whose last time is that of the whole command, and the final perplexity with the cache."""
    started, marks = time.perf_counter(), []
    from pydl.cli import main
    from pydl.tasks import load

    class AfterEachEpoch(logging.Filter):
        def filter(self, record: logging.LogRecord) -> bool:
            if record.getMessage().startswith("validation perplexity"):
                marks.append(time.perf_counter() - started)
            return True

    logging.getLogger("pydl").addFilter(AfterEachEpoch())
    if main(["train", "lm", str(train), "--valid", str(valid), "--out", str(out), *shlex.split(flags)]):
        raise SystemExit(1)
    marks[-1] = time.perf_counter() - started
    rows = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    curve = [(seconds, row["valid_perplexity"]) for seconds, row in zip(marks, rows, strict=True)]
    return curve, load(out).evaluate(valid, cache=True)["perplexity"]


def _train_pytorch(train: Path, valid: Path, seconds: float) -> tuple[Curve, float]:
    """The curve over `seconds`, and an epoch's time at that pace. Unlike pydl's, they count only training steps."""
    from pydl.tasks._lm.batches import TokenBatches
    from pydl.tasks._lm.corpus import read_spaced, without_spaces

    torch, (vocabulary, tokens) = import_library("torch"), without_spaces(read_spaced(train))
    nn, batches, words = torch.nn, TokenBatches(tokens, vocabulary, 20), len(vocabulary)
    valid_tokens = without_spaces(read_spaced(valid)).in_terms_of(vocabulary)
    torch.manual_seed(0)
    embed, rnn, output = nn.Embedding(words, 200), nn.LSTM(200, 200, 2, dropout=0.2), nn.Linear(200, words)
    layers = nn.ModuleList([embed, rnn, output, dropout := nn.Dropout(0.2)])
    nn.init.uniform_(embed.weight, -0.1, 0.1)
    optimizer = torch.optim.SGD(layers.parameters(), lr=20)

    def losses(batches: TokenBatches, reduction: str) -> Iterator[Any]:
        state = None
        for batch in batches:
            inputs, targets = (torch.from_numpy(part).long() for part in batch)
            features, state = rnn(dropout(embed(inputs)), state)
            state, logits = tuple(part.detach() for part in state), output(dropout(features))
            yield nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction=reduction)

    stream = itertools.chain.from_iterable(losses(batches, "mean") for _ in itertools.count())
    curve, spent, steps = [], 0.0, 0
    for part in range(1, PYTORCH_VALIDATIONS + 1):
        layers.train()
        while spent < seconds * part / PYTORCH_VALIDATIONS:
            started = time.perf_counter()
            optimizer.zero_grad()
            next(stream).backward()
            nn.utils.clip_grad_norm_(layers.parameters(), 0.25)
            optimizer.step()
            spent, steps = spent + time.perf_counter() - started, steps + 1
        layers.eval()
        with torch.no_grad():
            total = sum(map(float, losses(TokenBatches.for_evaluation(valid_tokens, vocabulary), "sum")))
        curve.append((spent, math.exp(total / len(valid_tokens))))
    return curve, spent / steps * len(batches)


def draw(curves: dict[str, Curve], unit: float, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        minutes, perplexities = [seconds / 60 for seconds, _ in curve], [each for _, each in curve]
        axes.plot(minutes, perplexities, marker="o", markersize=4, label=name)
        axes.annotate(f"{perplexities[-1]:.0f}", (minutes[-1], perplexities[-1]), (5, -3), textcoords="offset points")
    axes.axvline(unit / 60, color="0.3", linewidth=0.8, linestyle="--", label="One epoch of PyTorch's")
    axes.set(xlabel="Minutes", ylabel="Validation perplexity", yscale="log", xlim=(0, None))
    axes.set_yticks(ticks := [100, 200, 400, 800, 1600], map(str, ticks))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pydl"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--also", action="append", default=[], metavar="FLAGS", help="another run, with these flags")
    parser.add_argument("--pytorch-minutes", type=float, default=5, help="how long PyTorch trains")
    parser.add_argument("--chart", type=Path, metavar="FILE")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to leave the models")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    texts = arguments.train, arguments.valid
    theirs, unit = in_fresh_process(_train_pytorch, *texts, 60 * arguments.pytorch_minutes)
    print(f"PyTorch: {unit:.0f} s an epoch; {[(round(seconds), round(each, 1)) for seconds, each in theirs]}")
    curves = {"PyTorch, 2x200 with a full softmax": theirs}
    with tempfile.TemporaryDirectory() as folder:
        for number, flags in enumerate(["", *arguments.also]):
            curve, cached = in_fresh_process(_train_pydl, *texts, flags, Path(arguments.keep or folder, str(number)))
            curves[name := f"pydl train lm {flags}".strip()] = curve
            seconds, best = curve[-1][0], min(each for _, each in curve)
            print(f"{name}: {seconds:.0f} s, {seconds / unit:.2f} units; {best:.1f}, with the cache {cached:.1f}")
            print(f"  {[(round(seconds), round(each, 1)) for seconds, each in curve]}")
            if arguments.chart:
                draw(curves, unit, arguments.chart)


if __name__ == "__main__":
    main()
