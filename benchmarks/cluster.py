"""Steps of `pydl train text --model lstm` in one process and on workers, all with one thread.

    python benchmarks/cluster.py aclImdb/train [--workers 2] [--steps 100]

After the timed steps a worker is killed, to time the pause.
"""

import os
import signal
import statistics
import tempfile
import time
from argparse import ArgumentParser
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest import mock

import pydl
from pydl.tasks._text import network as text_training

WARM_UP = 5


def recipe_for(path: str) -> tuple[pydl.Trainer, Any]:
    """The recipe's trainer and training set, before its first step."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(text_training, "train_into") as train_into:
        pydl.tasks.train_text(path, Path(folder), model="lstm")
    _, trainer, (batches, *_), _ = train_into.call_args.args
    return trainer, batches


def measure(recipe: pydl.Trainer, batches: list[Any], workers: int | None) -> float:
    """Seconds a step."""
    options = {"workers": workers, "worker_threads": 1} if workers else {}
    options |= {"checkpoint_dir": None, "max_epochs": 1, "progress": False}
    model, optimizer = deepcopy((recipe.model, recipe.optimizer))  # Every run takes the same steps.
    trainer = pydl.Trainer(model, recipe.loss, recipe.config, optimizer=optimizer, **options)
    times, traffic, last = [], [], len(batches) - 1

    def after_step(trainer: Any) -> None:
        times.append(time.perf_counter())
        if workers and WARM_UP < trainer.step <= last:
            traffic.append((trainer._executor.bytes_sent, trainer._executor.bytes_received))
        if workers and trainer.step == last:
            os.kill(trainer._executor._pool.members[0].process, signal.SIGKILL)

    trainer.add_iter_callback(after_step)
    started = time.perf_counter()
    trainer.run(batches)
    seconds = (times[-2] - times[WARM_UP - 1]) / (last - WARM_UP)
    print(f"{f'{workers} workers' if workers else 'one process'}: {1000 * seconds:.1f} ms a step", flush=True)
    if workers:
        sent, received = (statistics.mean(each) / 1e6 for each in zip(*traffic, strict=True))
        print(f"  {sent:.2f} MB of new weights, {received:.2f} MB of summed gradients")
        print(f"  first step after {times[0] - started:.1f} s; next after a kill, {times[-1] - times[-2]:.2f} s")
    return seconds


def main() -> None:
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("train")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    pydl.set_num_threads(1)
    recipe, batches = recipe_for(arguments.train)
    batches = list(batches)[: WARM_UP + arguments.steps + 1]
    sizes = {name: 4 * each.numel() / 1e6 for name, each in recipe.model.named_parameters()}
    print(f"{sum(sizes.values()):.2f} MB of weights, {sizes['embedding.weight']:.2f} of them in the embedding")
    alone, shared = (measure(recipe, batches, workers) for workers in (None, arguments.workers))
    print(f"speed-up: {alone / shared:.2f}x")


if __name__ == "__main__":
    main()
