"""PyTorch's own samples agree with pydl. They change PyTorch's classes, so they run in a process of their own."""

import collections
import os
from pathlib import Path

import pytest

from support.processes import run_python

pytestmark = [pytest.mark.torch, pytest.mark.samples]


def in_samples(*arguments):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    process = run_python(*arguments, timeout=None, PYTHONPATH=path)
    assert process.returncode == 0, process.stderr[-5000:]
    return process.stdout.splitlines()


def test_most_agree_and_none_differs_or_crashes():
    *lines, summary = in_samples("-m", "samples.compare")
    print(summary)
    assert [line for line in lines if line.startswith(("differs", "crashes"))] == []
    assert len(lines) == 816
    assert collections.Counter(line.split()[0] for line in lines)["agrees"] >= 540


def test_a_wrong_op_is_noticed():
    planted = """
import pydl
from samples.compare import main

exp, cos = pydl.exp, pydl.cos
pydl.exp = lambda x: exp(x) * 1.001
pydl.cos = lambda x: cos(x).detach() + 0 * x
pydl.tan = lambda x: {}[x.ndim]
del pydl.tanh, pydl.Tensor.tanh
pydl.__all__.remove("tanh")
main("^(cos|exp|sin|tan|tanh)$")
"""
    verdicts = dict(line.split()[1::-1] for line in in_samples("-c", planted)[:-1])
    assert verdicts == {"cos": "differs", "exp": "differs", "sin": "agrees", "tan": "crashes", "tanh": "missing"}
