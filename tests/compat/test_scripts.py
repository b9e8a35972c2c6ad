"""Scripts that were written for PyTorch run unedited under both libraries, and learn the same."""

from pathlib import Path

import pytest

from support.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")
# Each one's result, and how far the libraries' losses may differ. The GPT's products are bfloat16 only in PyTorch, and
# the policy draws other actions.
EXPECTED = {
    "gpt": ("[0, 3, 6, 9, 1, 4, 7, 10, 2, 5] 2048.0", 0.03),
    "policy_gradient": ("0 True", 0.2),
    "ocr": ("True", 0.01),
    "graph": ("True", 0.001),
    "gan": ("[3, 4]", 0.01),
}


def losses_and_result(*command):
    process = run_python(*command, OMP_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="1")
    assert process.returncode == 0, process.stderr
    *losses, result = process.stdout.splitlines()
    return [float(line.removeprefix("loss ")) for line in losses], result.removeprefix("result ")


@pytest.mark.torch
@pytest.mark.parametrize("name", EXPECTED)
def test_both_libraries_learn_the_same(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, (result, tolerance) = SCRIPTS / f"{name}.py", EXPECTED[name]
    ours, theirs = losses_and_result("-m", "pydl", "run", script), losses_and_result(script)
    assert ours[1] == theirs[1] == result
    assert ours[0] == pytest.approx(theirs[0], abs=tolerance)
    assert ours[0][-1] < ours[0][0] / 2


def test_the_gpt_stops_with_advice_under_a_launcher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = run_python("-m", "pydl", "run", SCRIPTS / "gpt.py", RANK="0", PYTHONDONTWRITEBYTECODE="1")
    assert (process.returncode, process.stdout) == (1, "")
    assert "`workers=`" in process.stderr.splitlines()[-1]
