"""These tests run only if PYDL_TEST_CUDA is set: to `emulated` for the stand-in, or to `real` for a GPU."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

MODE = os.environ.get("PYDL_TEST_CUDA", "")
STANDIN = str(Path(__file__).with_name("standin"))

if MODE not in ("", "emulated", "real"):
    raise pytest.UsageError(f"PYDL_TEST_CUDA must be 'emulated' or 'real', not {MODE!r}.")
collect_ignore_glob = [] if MODE else ["*"]
if MODE == "emulated":
    sys.path.insert(0, STANDIN)


@pytest.fixture
def emulated():
    """The stand-in's GPU, for tests of what only it can see."""
    if MODE != "emulated":
        pytest.skip("needs the stand-in for CuPy")
    gpu = importlib.import_module("cupy").gpu
    capacity = gpu.capacity
    yield gpu
    gpu.capacity = capacity


@pytest.fixture
def hardware():
    if MODE != "real":
        pytest.skip("needs a real GPU")


@pytest.fixture(scope="session")
def real_cupy():
    def ask(task, argument):
        command = [sys.executable, Path(__file__).with_name("real_cupy.py")]
        done = subprocess.run(command, input=json.dumps([task, argument]), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask
