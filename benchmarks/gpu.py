"""Time pydl against PyTorch on a GPU. Each step ends by reading its loss, so the times include the kernels.

A workload that fails does not stop the others. The exit status is 1 if any did, or if pydl's losses are wrong in any.
"""

import argparse
import itertools
import sys
import traceback
from contextlib import nullcontext
from functools import partial
from typing import Any

from isolation import import_library, in_fresh_process, median_milliseconds
from steps import COMPARED_STEPS, compare_steps
from workloads import WORKLOADS, Losses

GOALS = "2x on lm_100k, 1x on lm_full and the recurrent workloads, and 0.7x on lenet and transformer"


class OnGpu:
    """A library whose `from_numpy` puts its result on the GPU."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def from_numpy(self, array: Any) -> Any:
        return self._library.from_numpy(array).cuda()


def on_gpu(name: str, library: Any) -> Losses:
    is_pydl = library.__name__ == "pydl"
    steps, allows_tf32 = WORKLOADS[name](OnGpu(library)), not is_pydl and library.backends.cudnn.allow_tf32
    for step in itertools.count():
        if not is_pydl and step <= COMPARED_STEPS:  # Losses are compared in float32, and the default is timed.
            library.backends.cudnn.allow_tf32 = allows_tf32 and step == COMPARED_STEPS
        with library.cuda.deferred_checks() if is_pydl else nullcontext():  # PyTorch does not wait to check ids either.
            loss = next(steps)
        yield loss


def profile_of(name: str) -> str:
    """A profile waits for the device around every op, so a plain step's time stands beside it."""
    pydl = import_library("pydl")
    steps = on_gpu(name, pydl)
    next(steps)  # The first step compiles the kernels.
    milliseconds = median_milliseconds(steps.__next__, 1)
    with pydl.profile() as profile:
        next(steps)
    return f"{name}: {milliseconds:.2f} ms a step, unprofiled\n{profile}\n"


def is_sound(name: str, arguments: argparse.Namespace) -> bool:
    try:
        if not arguments.profile:
            return compare_steps([name], arguments.rounds, {name: partial(on_gpu, name)})[0].is_right
        print(in_fresh_process(profile_of, name))
    except Exception:
        print(f"{name} failed:\n{traceback.format_exc()}")
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="how often the two libraries take turns")
    parser.add_argument("--profile", action="store_true", help="instead, show where one step of pydl's spends its time")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(WORKLOADS):
        parser.error(f"choose parts from {', '.join(WORKLOADS)}")
    sys.stdout.reconfigure(line_buffering=True)
    if not arguments.profile:
        print(f"The goals are {GOALS}.")
    failed = [name for name in arguments.parts or WORKLOADS if not is_sound(name, arguments)]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
