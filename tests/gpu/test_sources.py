"""ext/cuda/ mirrors ext/cpu/, and NVIDIA's compiler accepts every kernel."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from pydl._core import linked_families
from pydl._core.cuda import driver, pointwise
from pydl._core.cuda._runtime import launcher
from pydl._core.tensor.device import CPU

EXT = Path(__file__).parents[2] / "ext"
FILES = sorted(path.stem for path in (EXT / "cuda" / "kernels").glob("*.cu"))


def interface(module):
    """The parameters of each public function and method that `module` defines."""

    def described(function):
        return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]

    found = {}
    for name, member in vars(module).items():
        if name.startswith("_") or getattr(member, "__module__", None) != module.__name__ or not callable(member):
            continue
        if not inspect.isclass(member):
            found[name] = described(member)
        for method, function in vars(member).items() if inspect.isclass(member) else ():
            if not method.startswith("_") and callable(function):
                found[f"{name}.{method}"] = described(function)
    return found


@pytest.mark.parametrize("family", sorted(linked_families("cpu")))
def test_each_cpu_kernel_has_a_twin_with_its_signature(family):
    cpu, cuda = (interface(importlib.import_module(f"pydl._core.{kind}.{family}")) for kind in ("cpu", "cuda"))
    assert cpu
    assert {name: cuda.get(name) for name in cpu} == cpu


def test_each_element_wise_function_has_a_twin():
    assert {"add", "erf", "erfcx_grad"} <= CPU.pointwise.MAPS <= set(pointwise.MAPS)


@pytest.mark.parametrize("name", FILES)
def test_nvrtc_compiles_every_kernel(real_cupy, name):
    module = launcher.load(name)
    assert len(module.kernels) == module.source.count("__global__")
    names = [each for real in (None, np.dtype("float32"), np.dtype("float64")) for each in module.instances(real)]
    jobs = [(module.source, names, [*launcher.OPTIONS, f"-arch=sm_{arch}", "--ptxas-options=-v"]) for arch in (75, 90)]
    for compiles, log in real_cupy("compile", jobs):
        assert compiles, log
        if name == "persistent_rnn":  # Its dynamic shared memory may take all the rest.
            assert max(map(int, re.findall(r"(\d+) bytes smem", log))) <= driver.STATIC_SHARED_BYTES


@pytest.mark.parametrize("name", FILES)
def test_the_launcher_packs_each_parameter_at_the_compilers_size(emulated, name):
    module = launcher.load(name)
    for kernel in module.kernels:
        real = np.dtype("float32") if kernel.is_template else None
        packed, sizes = launcher.Instance(kernel, real), module.compiled(real).get_function(kernel.instance(real)).sizes
        padded = np.diff([*packed.offsets, packed.size]) + 7 & -8
        assert padded.tolist() == [size + 7 & -8 for size in sizes], kernel.name


def test_nvrtc_refuses_what_only_a_host_compiler_takes(real_cupy):
    source = "__global__ void k(float* x) { *x = INFINITY; }"
    ((compiles, log),) = real_cupy("compile", [(source, ["k"], ["-arch=sm_90"])])
    assert not compiles
    assert "INFINITY" in log
