"""Each library is measured in a process of its own, so that neither's threads or heap can disturb the other's."""

import importlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


@contextmanager
def lasting_process() -> Iterator[Callable[..., Any]]:
    """Gives `call(function, *arguments)`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with lasting_process() as call:
        return call(function, *arguments)


def import_library(name: str) -> Any:
    library = importlib.import_module(name)
    if name == "torch":
        library.set_flush_denormal(True)  # As pydl's kernels do. Vanishing gradients would slow it down otherwise.
    return library


def milliseconds_of_calls(step: Callable[[], Any], seconds: float) -> np.ndarray:
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds or len(marks) <= 3:
        step()
        marks.append(time.perf_counter())
    return 1000 * np.diff(marks)


def median_milliseconds(step: Callable[[], Any], seconds: float) -> float:
    return float(np.median(milliseconds_of_calls(step, seconds)))
