"""The thread count and the instruction set, chosen at import from the machine and the environment."""

import math
import operator
import os
import sys
from collections.abc import Iterator, Mapping

from pydl._core.cpu._runtime import runtime
from pydl.errors import ArgumentError


def get_num_threads() -> int:
    """How many threads the CPU kernels use, counting the caller's."""
    return runtime.thread_count()


def set_num_threads(threads: int) -> None:
    """Set how many threads the CPU kernels use, for the whole process."""
    if not 1 <= operator.index(threads) <= runtime.MAX_THREADS:
        raise ArgumentError(f"set_num_threads: the count must be from 1 to {runtime.MAX_THREADS}, not {threads}.")
    runtime.set_thread_count(threads)


def _words_in(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().split()
    except OSError:
        return []


def _cgroup_quotas(root: str) -> Iterator[float]:
    """The CPU limits, in cores, of this process's control groups and all those above them."""
    # Plain strings, since importing pathlib would add a quarter to the time that pydl's own import takes.
    paths = [line.split(":", 2)[-1].strip("/").split("/") for line in _words_in(f"{root}/proc/self/cgroup")]
    for group in {"", *("/".join(path[: depth + 1]) for path in paths for depth in range(len(path)))}:
        version_1 = f"{root}/sys/fs/cgroup/cpu/{group}"
        for words in (
            _words_in(f"{root}/sys/fs/cgroup/{group}/cpu.max"),
            _words_in(f"{version_1}/cpu.cfs_quota_us") + _words_in(f"{version_1}/cpu.cfs_period_us"),
        ):
            # No limit is written "max" in version 2 and -1 in version 1.
            if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
                yield int(words[0]) / int(words[1])


def default_thread_count(environment: Mapping[str, str], root: str = "") -> int:
    """PYDL_NUM_THREADS, else OMP_NUM_THREADS, else the smaller of the affinity mask and the cgroup quota."""
    ours = environment.get("PYDL_NUM_THREADS", "").strip()
    if ours and not (ours.isdecimal() and int(ours) > 0):
        raise ArgumentError(f"PYDL_NUM_THREADS must be a positive integer, not {ours!r}.")
    # OpenMP's variable lists a count for each level of nesting. It is not ours, so nonsense in it is passed over.
    requested = ours or environment.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return min(int(requested), runtime.MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Rounded down: threads that overrun a quota are all frozen for the rest of its period.
    return max(1, math.floor(min(cores, runtime.MAX_THREADS, *_cgroup_quotas(root))))


def _is_the_command() -> bool:
    """Whether this process is `pydl` or `python -m pydl`, either of which imports the package before its own code."""
    program = sys.orig_argv[-len(sys.argv) :][:1]
    return [os.path.basename(name) for name in program] in (["pydl"], ["-mpydl"])


def _apply_environment() -> None:
    try:
        set_num_threads(default_thread_count(os.environ))
        if os.environ.get("PYDL_ISA"):
            runtime.use_instruction_set(os.environ["PYDL_ISA"].strip().lower())
    except ArgumentError as error:
        if not _is_the_command():
            raise
        print(f"pydl: {error}", file=sys.stderr)
        sys.exit(2)


_apply_environment()
