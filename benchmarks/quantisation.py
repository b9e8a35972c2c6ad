"""int8 layers against pydl's float32 and PyTorch's dynamic int8; or a trained model against its quantised copy.

Times are medians of turns that alternate, in processor time on one thread.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from isolation import import_library

import pydl
from pydl._core.cpu._int8.matrix import kernel_name

PRODUCTS = [(1, 768, 3072), (10, 384, 1536), (128, 384, 384), (128, 1536, 384), (2048, 384, 1536)]  # Rows, in, out.
TURNS, SECONDS = 9, 0.015


def microseconds_of(steps: list[Callable[[], object]]) -> list[float]:
    def turn(step: Callable[[], object]) -> float:
        step()  # The other turns have emptied the caches.
        start, count = time.thread_time(), 0
        while (seconds := time.thread_time() - start) < SECONDS:
            step()
            count += 1
        return 1e6 * seconds / count

    turns = [[turn(step) for step in steps] for _ in range(TURNS)]
    return [median(times) for times in zip(*turns, strict=True)]


def compare_layer(title: str, build: Callable[[Any], Any], inputs: Callable[[Any], tuple[Any, ...]]) -> None:
    torch = import_library("torch")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # PyTorch has deprecated its dynamic quantisation.
    plain, ours, theirs = build(pydl.nn).eval(), inputs(pydl), inputs(torch)
    with pydl.no_grad(), torch.inference_mode():
        small = pydl.quantize(plain)
        peer = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(build(torch.nn)))[0]
        int8, float32, other = microseconds_of([lambda: small(*ours), lambda: plain(*ours), lambda: peer(*theirs)])
    print(f"{title:<30}{int8:10.1f}{float32:10.1f}{other:10.1f}{float32 / int8:9.2f}x{other / int8:9.2f}x", flush=True)


def compare_layers() -> None:
    print(f"{f'{kernel_name()}: microseconds':<30}{'int8':>10}{'float32':>10}{'PyTorch':>10}   and their ratios")
    for rows, ins, outs in PRODUCTS:
        compare_layer(
            f"Linear({ins}, {outs}) on {rows}",
            lambda nn, ins=ins, outs=outs: nn.Linear(ins, outs),
            lambda library, rows=rows, ins=ins: (library.randn(rows, ins),),
        )
    compare_layer(
        "a step of LSTM(650, 650, 2)",
        lambda nn: nn.LSTM(650, 650, 2),
        lambda library: (library.randn(1, 1, 650), (library.randn(2, 1, 650), library.randn(2, 1, 650))),
    )


def compare_model(folder: str, test: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        for name, path in (("float32", Path(folder, "model.safetensors")), ("int8", pydl.tasks.quantize(folder, out))):
            model, start = pydl.tasks.load(path), time.process_time()
            results = model.evaluate(test)
            shown = {key: round(results[key], 4) for key in ("perplexity", "accuracy") if key in results}
            print(f"{name}: {path.stat().st_size / 1e6:.2f} MB, {shown}, in {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs=2, metavar=("DIR", "TEST"), help="a folder from `pydl train`, and a test file")
    given = parser.parse_args().model
    pydl.set_num_threads(1)
    if given:
        compare_model(*given)
    else:
        compare_layers()
