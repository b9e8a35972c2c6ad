import importlib
import signal

import numpy as np
import pytest

import pydl
from pydl._core.cpu._runtime import runtime

pytest.register_assert_rewrite("support")

# A shell's background job starts with Ctrl-C ignored, and some tests send it.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    pydl.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def torch():
    return importlib.import_module("torch")


@pytest.fixture(params=["pydl", pytest.param("torch", marks=pytest.mark.torch)])
def lib(request):
    """Runs the test in pydl, and again in PyTorch to confirm what it expects."""
    return importlib.import_module(request.param)


@pytest.fixture(params=runtime.instruction_sets())
def isa(request):
    """Runs the test under each instruction set that this processor has."""
    previous = runtime.instruction_set()
    runtime.use_instruction_set(request.param)
    yield request.param
    runtime.use_instruction_set(previous)


@pytest.fixture
def set_threads():
    previous = pydl.get_num_threads()
    yield pydl.set_num_threads
    pydl.set_num_threads(previous)


@pytest.fixture(params=[1, 3], ids="{}threads".format)
def threads(request, set_threads):
    """Three threads, so that work splits unevenly whatever the machine."""
    set_threads(request.param)


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time of day, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None


def pytest_sessionfinish(session, exitstatus):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    is_judge = not session.config.option.collectonly and not hasattr(session.config, "workerinput")
    if exitstatus == 0 and is_judge and not reporter.stats.get("passed"):
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
