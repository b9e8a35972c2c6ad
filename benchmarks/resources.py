"""How pydl uses the machine: more threads, a busy neighbour, an idle pool, and memory."""

import itertools
import resource
import subprocess
import sys
import time
from statistics import median

from isolation import import_library, in_fresh_process, median_milliseconds, milliseconds_of_calls
from workloads import WORKLOADS

SECONDS = 0.5
TURNS = 5  # In a round. They are short, so that both thread counts meet the machine in the same state.


def _thread_ratios(name: str, rounds: int) -> tuple[float, float]:
    """The speed-up of all threads over one, and the slow-down beside a process that keeps one core busy."""
    pydl = import_library("pydl")
    step, threads, gains, losses = WORKLOADS[name](pydl).__next__, pydl.get_num_threads(), [], []
    step()
    for _ in range(rounds):
        for _ in range(TURNS):
            pydl.set_num_threads(1)
            alone = median_milliseconds(step, SECONDS / TURNS)
            pydl.set_num_threads(threads)
            gains.append(alone / median_milliseconds(step, SECONDS / TURNS))
        quiet = milliseconds_of_calls(step, SECONDS).mean()  # A median would hide the stalls.
        with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as neighbour:
            try:
                losses.append(milliseconds_of_calls(step, 2 * SECONDS).mean() / quiet)
            finally:
                neighbour.kill()
    return median(gains), median(losses)


def _idle_share_of_a_core() -> float:
    next(WORKLOADS["lstm"](import_library("pydl")))
    time.sleep(0.3)  # NumPy's BLAS starts threads of its own, which spin at first.
    used = time.process_time()
    time.sleep(1)
    return time.process_time() - used


def _peak_mebibytes(library: str, name: str) -> float:
    list(itertools.islice(WORKLOADS[name](import_library(library)), 10))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def compare_thread_counts(names: list[str], rounds: int) -> None:
    print(f"{'step':<12}{'speed-up over one thread':>26}{'slow-down beside a busy process':>33}")
    for name in names:
        gain, loss = in_fresh_process(_thread_ratios, name, rounds)
        print(f"{name:<12}{gain:25.2f}x{loss:32.2f}x")
    print(f"An idle pool uses {in_fresh_process(_idle_share_of_a_core):.2%} of a core.")


def compare_memory(name: str) -> None:
    theirs, ours = (in_fresh_process(_peak_mebibytes, library, name) for library in ("torch", "pydl"))
    print(f"A process that runs {name} peaks at {ours:.0f} MiB, {ours / theirs:.2f} of PyTorch's {theirs:.0f} MiB.")
