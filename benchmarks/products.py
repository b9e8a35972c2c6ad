"""Large float32 matrix products, against NumPy's BLAS."""

import time
from statistics import median

import numpy as np
from isolation import import_library, lasting_process, median_milliseconds

SIZES = [(1024, 1024, 1024), (2048, 2048, 2048), (700, 200, 10_000), (4096, 256, 1001), (512, 8192, 512)]  # m, k, n
LAYOUTS = ["a @ b", "a @ b.T", "a.T @ b"]
SECONDS = 0.15


def _measure(library: str, m: int, k: int, n: int, layout: str) -> float:
    random = np.random.default_rng(0)
    a = random.random((k, m), np.float32).T if layout == "a.T @ b" else random.random((m, k), np.float32)
    b = random.random((n, k), np.float32).T if layout == "a @ b.T" else random.random((k, n), np.float32)
    if library == "pydl":
        a, b = map(import_library(library).from_numpy, (a, b))
        return median_milliseconds(lambda: a @ b, SECONDS)
    out = np.zeros((m, n), np.float32)  # pydl reuses its buffers, so NumPy is spared the page faults too.
    milliseconds = median_milliseconds(lambda: np.matmul(a, b, out=out), SECONDS)
    time.sleep(0.15)  # Its threads spin for a while.
    return milliseconds


def compare_products(rounds: int) -> None:
    print(f"{'m, k, n: GFLOP/s, and against BLAS':<36}" + "".join(f"{layout:>14}" for layout in LAYOUTS))
    with lasting_process() as in_numpy, lasting_process() as in_pydl:
        for m, k, n in SIZES:
            cells = []
            for layout in LAYOUTS:
                case = (m, k, n, layout)
                runs = [(in_numpy(_measure, "numpy", *case), in_pydl(_measure, "pydl", *case)) for _ in range(rounds)]
                rate = 2e-6 * m * k * n / median(ours for _, ours in runs)
                cells.append(f"{rate:7.0f} {median(theirs / ours for theirs, ours in runs):5.2f}x")
            print(f"{f'{m}, {k}, {n}':<36}" + "".join(cells))
