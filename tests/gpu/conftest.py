"""These tests run only if PYDL_TEST_CUDA is set: to `emulated` for the stand-in, or to `real` for a GPU."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import pydl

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
    yield gpu
    gpu.reset()


@pytest.fixture
def backwards(request):
    """backwards(True) has the stand-in run blocks from the last to the first. A GPU chooses its own order."""
    gpu = request.getfixturevalue("emulated") if MODE == "emulated" else SimpleNamespace()
    return lambda is_backwards: setattr(gpu, "is_backwards", is_backwards)


@pytest.fixture
def hardware():
    if MODE != "real":
        pytest.skip("needs a real GPU")


@pytest.fixture(scope="session")
def real_cupy():
    """ask(task, argument) has real_cupy.py do one of its tasks."""
    command = [sys.executable, Path(__file__).with_name("real_cupy.py"), Path(pydl.__file__).parents[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(task, argument):
            print(json.dumps([task, argument]), file=process.stdin, flush=True)
            failure, answer = json.loads(process.stdout.readline())
            assert failure is None, failure
            return answer

        yield ask
