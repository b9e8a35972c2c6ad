import json
import os
import re
import subprocess
import sys

import pytest

import pydl
from pydl.cli import main
from support.processes import run_python
from support.texts import BEST_PERPLEXITY, write_text

SMALL = "--hidden 24 --layers 1 --dropout 0 --epochs 4 --batch-size 4"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds text.txt, and returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "text.txt")

    def run_command(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run_command


def test_train_eval_generate(run):
    status, output, messages = run(f"train lm text.txt --out model {SMALL}")
    assert (status, output) == (0, "model/model.safetensors\n")
    assert "tokens/s" in messages
    results = json.loads(run("eval model text.txt --json")[1])
    assert (results["perplexity"], results["tokens"]) == (pytest.approx(BEST_PERPLEXITY, rel=0.05), 7500)
    assert run("eval model text.txt")[1].startswith(f"perplexity: {round(results['perplexity'], 3)}\n")
    assert run("generate model --prompt rain --words 3 --temperature 0") == (0, "rain is very cold\n", "")


def test_one_word_is_enough(run, tmp_path):
    (tmp_path / "word.txt").write_text("hello hello")
    assert run("train lm word.txt --out model --softmax tree --hidden 4")[0] == 0
    assert set(run("generate model")[1].split()) <= {"hello"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train lm missing.txt --out model", "missing.txt: cannot read it: No such file"),
        ("train lm text.txt --valid missing.txt --out model", "missing.txt: cannot read it"),
        ("train lm empty.txt --out model", "empty.txt: the file is empty"),
        ("train lm blank.txt --out model", "blank.txt: the file is empty, but for line ends"),
        ("train lm binary --out model", "binary:2: a NUL byte"),
        ("train lm damaged --out model", "damaged: cannot read it: Is a directory"),
        ("train lm text.txt --out text.txt", "text.txt: it is a file, and a run needs a folder"),
        ("train lm text.txt --out text.txt/model", "model: cannot write it"),
        ("train lm text.txt --out damaged", "already holds a model"),
        ("train lm text.txt --out model --hidden 0", "`hidden` must be at least 1"),
        ("train lm text.txt --out model --dropout 2", "below 1"),
        ("train lm text.txt --out model --device cuda:99", "The device 'cuda"),
        ("train lm text.txt --out model --cell rnn", "invalid choice"),
        ("train lm text.txt", "--out"),
        ("train lm text.txt --out model --hid 8", "unrecognized arguments"),
        ("eval missing text.txt", "missing: there is no such folder"),
        ("eval . text.txt", "has no model.safetensors"),
        ("generate begun", "it has a checkpoint but no model.safetensors"),
        ("train image picture --out model", "it is a PNG or JPEG picture"),
        ("generate damaged", "model.safetensors: the file is damaged"),
        ("", "COMMAND"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2_and_leaves_nothing(run, tmp_path, line, message):
    (tmp_path / "damaged").mkdir()
    (tmp_path / "begun").mkdir()
    files = {"empty.txt": b"", "blank.txt": b" \n\n", "binary": b"a\n\0", "damaged/model.safetensors": b"garbage" * 9}
    files |= {"begun/checkpoint.safetensors": b"", "picture": b"\x89PNG\r\n\x1a\n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    status, output, messages = run(line)
    assert (status, output, messages.count("\n")) == (2, "", 1)
    assert message in messages
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_divergence_is_reported(run, monkeypatch, rate):
    monkeypatch.setattr("pydl.tasks._lm.recipe.HIGHEST_RATE", rate)
    status, _, messages = run(f"train lm text.txt --out model --hidden 8 --lr {rate}")
    assert status == 2
    assert "lower learning rate" in messages.splitlines()[-1]
    assert run("train lm text.txt --out model --hidden 8 --epochs 1")[0] == 0


def test_a_windows_file_in_an_ascii_locale_gives_the_same_model(run, tmp_path):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    clean = (tmp_path / "text.txt").read_bytes()
    (tmp_path / "windows.txt").write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n").rstrip())
    for name, locale in (("text", {}), ("windows", ascii_locale)):
        run_python("-m", "pydl", *f"train lm {name}.txt --out {name} {SMALL}".split(), **locale).check_returncode()
    assert (tmp_path / "windows/model.safetensors").read_bytes() == (tmp_path / "text/model.safetensors").read_bytes()
    assert "caf\\xe9" in run_python("-m", "pydl", "generate", "windows", "--seed", 0, **ascii_locale).stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_output_that_cannot_be_written():
    with open("/dev/full", "w") as full:
        process = subprocess.run([sys.executable, "-m", "pydl", "info"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (2, "pydl: cannot write the output: No space left on device.\n")


def test_info(run):
    facts = r"ISA: \w+ .*\nbfloat16 products: (yes|no)\nthreads: \d+\ndevices: cpu\n"
    assert re.fullmatch(rf"version: {pydl.__version__} .*\n{facts}", run("info")[1])


def test_demo_learns_and_writes(run):
    status, output, messages = run("demo")
    perplexities = [float(value) for value in re.findall(r"perplexity ([\d.]+)", messages)]
    assert status == 0
    assert min(perplexities) < 0.75 * perplexities[0]
    assert output.startswith("A class ")
    assert len(output.splitlines()) == 3
