"""What a new user waits for: the import and the demo."""

import subprocess
import sys
import time
from statistics import median

IMPORTS = 21


def _output_of(*arguments: str) -> bytes:
    # Isolated, so that a checkout's pydl/ cannot hide the installed one.
    return subprocess.run([sys.executable, "-I", *arguments], check=True, capture_output=True).stdout


def _import_seconds(module: str) -> float:
    clock = "time.perf_counter()"
    return float(_output_of("-c", f"import time; start = {clock}; import {module}; print({clock} - start)"))


def time_startup() -> None:
    pairs = [(_import_seconds("numpy"), _import_seconds("pydl")) for _ in range(IMPORTS)]
    milliseconds, ratio = 1000 * median(ours for _, ours in pairs), median(ours / numpy for numpy, ours in pairs)
    print(f"`import pydl` takes {milliseconds:.0f} ms, {ratio:.2f}x `import numpy`.")
    started = time.perf_counter()
    _output_of("-m", "pydl", "demo")
    print(f"`pydl demo` takes {time.perf_counter() - started:.1f} s.")
