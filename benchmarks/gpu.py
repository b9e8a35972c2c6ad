"""Time pydl against PyTorch on a GPU. Each step ends by reading its loss, so the times include the kernels.

The exit status is 1 if pydl's losses are wrong in any workload.
"""

import argparse
import sys
from contextlib import nullcontext
from functools import partial
from typing import Any

from steps import compare_steps
from workloads import WORKLOADS, Losses

GOALS = "3x on lm_100k, 2x on mlp and custom_cell, and 0.7x on lstm, lstm_ragged and gru"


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
    if not is_pydl:
        library.backends.cudnn.allow_tf32 = False  # Both then compute in float32, and their losses can be compared.
    steps = WORKLOADS[name](OnGpu(library))
    while True:
        with library.cuda.deferred_checks() if is_pydl else nullcontext():  # PyTorch does not wait to check ids either.
            loss = next(steps)
        yield loss


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="how often the two libraries take turns")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(WORKLOADS):
        parser.error(f"choose parts from {', '.join(WORKLOADS)}")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"The goals are {GOALS}.")
    workloads = {name: partial(on_gpu, name) for name in arguments.parts or WORKLOADS}
    return 0 if all(row.is_right for row in compare_steps(list(workloads), arguments.rounds, workloads)) else 1


if __name__ == "__main__":
    sys.exit(main())
