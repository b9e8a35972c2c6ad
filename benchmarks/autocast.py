"""Training steps under autocast against the same in float32. They take short turns in one process."""

import argparse
from statistics import geometric_mean

import numpy as np
from isolation import median_milliseconds
from workloads import WORKLOADS

import pydl
from pydl._core.cpu._runtime.runtime import has_bfloat16

TURN_SECONDS = 0.1


def speed_up(name: str, turns: int) -> float:
    plain = WORKLOADS[name](pydl).__next__
    narrow = pydl.autocast("cpu", dtype=pydl.bfloat16)(WORKLOADS[name](pydl).__next__)
    losses = [[step() for _ in range(16)][-1] for step in (plain, narrow)]
    times = np.array([[median_milliseconds(step, TURN_SECONDS) for step in (plain, narrow)] for _ in range(turns)])
    ratio, (before, after) = float(np.median(times[:, 0] / times[:, 1])), np.median(times, 0)
    print(f"{name:<12}{before:11.2f}{after:12.2f}{ratio:9.2f}x   {losses[0]:.4f}, {losses[1]:.4f}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["lstm", "gru", "lm_full", "transformer"], metavar="WORKLOAD")
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    print(f"{pydl.get_num_threads()} threads, {'with' if has_bfloat16() else 'without'} AVX-512 BF16")
    print(f"{'step':<12}{'float32 ms':>11}{'bfloat16 ms':>12}{'speed-up':>10}   losses of the 16th step")
    print(f"Geometric mean: {geometric_mean([speed_up(name, options.turns) for name in options.names]):.2f}x")


if __name__ == "__main__":
    main()
