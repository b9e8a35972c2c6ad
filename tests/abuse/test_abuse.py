"""Whatever an op is given, it gives the right answer or a clear error. PYDL_ABUSE_EFFORT=30 tries much more."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")


def problems_in(stage, pattern=""):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    capped = os.environ.get("ASAN_OPTIONS", "") + ":allocator_may_return_null=1:max_allocation_size_mb=512"
    settings = {"PYTHONPATH": path, "ASAN_OPTIONS": capped, "PYDL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = run_python("-m", "abuse.child", stage, pattern, timeout=None, **settings)
    assert process.returncode == 0, process.stderr
    *problems, count = process.stdout.splitlines()
    assert re.fullmatch(r"[1-9]\d+ tried", count)
    if problems:
        print(process.stderr[-5000:])
    return problems


@pytest.mark.parametrize("stage", ["single_faults", "several_faults"])
def test_a_right_answer_or_a_clear_error(stage):
    problems = problems_in(stage)
    assert not problems, "\n".join(problems[:100])


def test_no_public_op_escapes_but_one_whose_row_is_taken_away():
    assert problems_in("escapes", "elementwise: sinh$") == ["pydl.sinh escapes", "Tensor.sinh escapes"]


def test_each_kind_of_flaw_is_caught_and_named():
    expected = {
        "crashes": "died of SIGKILL",
        "hangs": "did not finish",
        "leaks": "ValueError: cannot reshape",
        "warns": "RuntimeWarning",
        "names_no_op": "Wrong shape",
        "ignores_read_only": "wrote to a read-only array",
        "ignores_strides": "result is not that for a plain copy",
        "refuses_strides": "refused the layout",
        "misses_a_write": "gradients are not those for a plain copy",
        "takes_text": "took text for a number",
    }
    for problem, (name, words) in zip(problems_in("planted"), expected.items(), strict=True):
        assert problem.startswith(f"{name}, where ")
        assert words in problem
