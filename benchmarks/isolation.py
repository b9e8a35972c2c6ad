"""Each measurement gets a fresh process, so that neither library's threads or heap can disturb the other's."""

import importlib
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def import_library(name: str) -> Any:
    library = importlib.import_module(name)
    if name == "torch":
        library.set_flush_denormal(True)  # As pydl's kernels do. Vanishing gradients would slow it down otherwise.
    return library
