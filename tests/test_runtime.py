"""What `import pydl` does."""

import os
import shutil

import pytest

import pydl
from pydl._core.cpu._runtime import runtime
from pydl._runtime import default_thread_count
from support.processes import output_of, run_python

V2, V1 = "sys/fs/cgroup/", "sys/fs/cgroup/cpu/"


@pytest.mark.parametrize(
    ("files", "environment", "expected"),
    [
        ({}, {}, 64),
        ({V2 + "cpu.max": "200000 100000\n"}, {}, 2),
        ({V2 + "cpu.max": "max 100000\n"}, {}, 64),
        ({V2 + "cpu.max": "50000 100000\n"}, {}, 1),
        ({V2 + "cpu.max": "9900000 100000\n"}, {}, 64),
        ({"proc/self/cgroup": "0::/a/b\n", V2 + "a/cpu.max": "300000 100000", V2 + "a/b/cpu.max": "max 100000"}, {}, 3),
        ({V1 + "cpu.cfs_quota_us": "400000\n", V1 + "cpu.cfs_period_us": "100000\n"}, {}, 4),
        ({V1 + "cpu.cfs_quota_us": "-1\n", V1 + "cpu.cfs_period_us": "100000\n"}, {}, 64),
        ({}, {"OMP_NUM_THREADS": "5,2"}, 5),
        ({}, {"OMP_NUM_THREADS": "many"}, 64),
        ({}, {"OMP_NUM_THREADS": "5", "PYDL_NUM_THREADS": "3"}, 3),
    ],
)
def test_thread_count_on_a_host_with_64_cores(tmp_path, monkeypatch, files, environment, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_thread_count(environment, str(tmp_path)) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system cannot pin a process")
def test_pinned_to_one_cpu():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert output_of(f"{pin}; import pydl; print(pydl.get_num_threads())") == "1"


@pytest.mark.parametrize("isa", runtime.instruction_sets())
def test_the_environment_chooses_isa_and_threads(isa):
    lines = run_python("-m", "pydl", "info", PYDL_ISA=isa, PYDL_NUM_THREADS="5").stdout.splitlines()
    assert lines[1].startswith(f"ISA: {isa} ")
    assert lines[2] == f"bfloat16 products: {'yes' if isa == 'avx512' and runtime.has_bfloat16() else 'no'}"
    assert lines[3:] == ["threads: 5", "devices: cpu"]


@pytest.mark.parametrize("variable", ["PYDL_ISA", "PYDL_NUM_THREADS"])
def test_nonsense_in_a_variable_is_named(variable):
    message = run_python("-c", "import pydl", **{variable: "fast"}).stderr.splitlines()[-1]
    assert variable in message
    assert "'fast'" in message


@pytest.mark.parametrize("variable", ["PYDL_ISA", "PYDL_NUM_THREADS"])
def test_the_command_gives_one_line_for_it(tmp_path, variable):
    (tmp_path / "pydl").write_text("from pydl.cli import main")  # As the installed script begins.
    for command in (["-m", "pydl"], [tmp_path / "pydl"]):
        process = run_python(*command, "info", **{variable: "fast"})
        assert (process.returncode, process.stderr.count("\n")) == (2, 1)
        assert process.stderr.startswith(f"pydl: {variable}")


def test_importing_the_source_without_its_core_says_what_to_do(tmp_path, monkeypatch):
    shutil.copytree(pydl.__path__[0], tmp_path / "pydl", ignore=shutil.ignore_patterns("*.so"))
    monkeypatch.chdir(tmp_path)
    assert "pip install -e ." in run_python("-c", "import pydl").stderr.splitlines()[-1]


def test_import_loads_no_library_but_numpy():
    code = """
        import sys, numpy
        before = set(sys.modules)
        import pydl
        added = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
        print(*sorted(name for name in added if not name.lstrip("_").startswith("cy")))
    """
    assert output_of(code) == "pydl"


def test_a_program_loads_only_the_layers_that_it_uses():
    code = """
        import sys, pydl
        assert "LSTM" in dir(pydl.nn) and "Adam" in dir(pydl.optim) and "Trainer" in dir(pydl)
        pydl.nn.Linear
        names = "pydl.nn._layers.linear", "pydl.nn._layers.recurrent", "pydl.optim._adam"
        print(*[name in sys.modules for name in names])
    """
    assert output_of(code) == "True False False"


def test_threads_may_be_the_first_to_use_any_layer_or_optimizer():
    code = """
        import sys, pydl
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-6)
        wanted = [(package, name) for package in (pydl.nn, pydl.optim) for name in package.__all__]
        with ThreadPoolExecutor(16) as pool:
            found = list(pool.map(lambda pair: getattr(*pair), wanted))
        print(found == [getattr(*pair) for pair in wanted])
    """
    assert output_of(code) == "True"
