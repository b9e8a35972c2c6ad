"""pydl installs, and runs outside the checkout, from each thing that it is shipped as; or says why it cannot."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, without anything that was built, and then dist/ built in it."""
    copy = tmp_path_factory.mktemp("source") / "pydl"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".?*", "build", "dist", "*.so", "*.egg-info"))
    shutil.copy(CHECKOUT / ".gitignore", copy)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=copy)
    wheel = os.environ.get("TOX_PACKAGE")  # tox has built one already.
    run(sys.executable, "-m", "build", "--sdist", *([] if wheel else ["--wheel"]), cwd=copy)
    if wheel:
        shutil.copy(wheel, copy / "dist")
    return copy


def test_the_wheel_is_small_typed_and_has_one_extension(repository):
    (wheel,) = repository.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert wheel.stat().st_size <= 6_000_000
    assert [name.partition(".")[0] for name in names if name.endswith(".so")] == ["pydl/_core"]
    assert {"pydl/py.typed", "pydl/_core/tensor/tensor.pyi", "pydl/_core/ops/rnn.pyi"} <= set(names)
    assert {"pydl/_core/kernels/rows.cu", "pydl/_core/kernels/special_functions.h"} <= set(names)
    assert all(name.startswith(("pydl/", "pydl_nn-")) for name in names)


@pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")
def test_auditwheel_accepts_the_wheel_and_has_nothing_to_add(repository, tmp_path):
    run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", ".", *repository.glob("dist/*.whl"), cwd=tmp_path)
    (wheel,) = tmp_path.glob("*manylinux*.whl")
    shutil.unpack_archive(wheel, tmp_path, "zip")
    (extension,) = tmp_path.rglob("*.so*")
    assert run("nm", "--dynamic", "--defined-only", extension, cwd=tmp_path).split()[2::3] == ["PyInit__core"]


def run_setup(folder, pretence, *arguments, **variables):
    """Run setup.py after `pretence`, which makes this platform look like another to it, but not to its imports."""
    code = f"""import os, platform, runpy, sys, sysconfig, numpy, setuptools, Cython.Build
import setuptools.command.build_ext
sysconfig.get_config_vars()
{pretence}
runpy.run_path("setup.py", run_name="__main__")"""
    command = [sys.executable, "-c", code, "--quiet", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(
    ("pretence", "need"),
    [
        ("sys.platform = 'win32'", "WSL"),
        ("sys.implementation.name = 'pypy'", "CPython, not pypy"),
        ("sys.maxsize = 2**31 - 1", "64-bit"),
        ("sys.byteorder = 'big'", "little-endian"),
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "free-threaded"),
        ("os.environ['CC'] = 'no-such-compiler'", "C compiler, and `no-such-compiler`"),
        ("os.environ['CC'] = 'false'", "C compiler"),
        ("import distutils.sysconfig as d; d.get_python_inc = lambda **_: 'nowhere'", "python3-dev"),
        ("sys.platform = 'darwin'; os.environ['ARCHFLAGS'] = '-arch arm64 -arch x86_64'", "one architecture"),
    ],
)
def test_a_build_that_cannot_work_is_refused_in_one_line(repository, pretence, need):
    process = run_setup(repository, pretence, "build_ext")
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert line.startswith("pydl needs ")
    assert need in line


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "-arch arm64 macosx-11.0-arm64 neon"),
        ("-arch x86_64", "-arch x86_64 macosx-11.0-x86_64 baseline avx2 avx512"),
    ],
)
def test_a_universal_python_on_a_mac_builds_for_one_processor(repository, flags, expected):
    pretence = """sys.platform, platform.machine = "darwin", lambda: "arm64"
setuptools.setup = lambda **_: print(
    os.environ["ARCHFLAGS"], sysconfig.get_platform(), *sys._getframe(1).f_globals["instruction_sets"]()
)"""
    process = run_setup(repository, pretence, ARCHFLAGS=flags, _PYTHON_HOST_PLATFORM="macosx-11.0-universal2")
    assert process.stdout.strip() == expected, process.stderr


@pytest.mark.parametrize("source", ["whl", "tar.gz", "git"])
def test_the_demo_runs_after_installing(repository, tmp_path, source):
    requirement = f"git+file://{repository}" if source == "git" else next(repository.glob(f"dist/*.{source}"))
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--no-cache-dir", requirement, cwd=tmp_path)
    assert run("venv/bin/pydl", "demo", cwd=tmp_path).startswith("A class ")
