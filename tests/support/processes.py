"""Running code in a fresh interpreter: for imports, forks, and what could take the process down."""

import os
import subprocess
import sys
import textwrap

SETTINGS = ("PYDL_ISA", "PYDL_NUM_THREADS", "OMP_NUM_THREADS", "PYTHONIOENCODING")


def run_python(*arguments, timeout=300, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in SETTINGS} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=timeout)


def output_of(code, **variables):
    process = run_python("-c", textwrap.dedent(code), **variables)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
