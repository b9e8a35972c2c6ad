"""Standard input and output, and what users' text may do there."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl.cli import main
from support.texts import labelled_texts, write_labelled

MODEL = str(Path(__file__).parents[1] / "stored/text-2-bag.safetensors")
PYDL = [sys.executable, "-m", "pydl"]
HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b\x08\x7f"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def output_of(*words, given=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
        status, printed = main(words), capsys.readouterr()
        assert not set(HOSTILE) & set(printed.out + printed.err) - set("[2J]0;title")
        return printed.out if status == 0 else printed.err

    return output_of


def test_a_dash_is_standard_input(run, tmp_path):
    content = write_labelled(tmp_path / "data", labelled_texts()).read_bytes()
    run("train", "text", "data", "--out", "a", "--epochs", "1")
    run("train", "text", "-", "--out", "b", "--epochs", "1", given=gzip.compress(content))
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()
    for command in ("eval", "predict"):
        assert run(command, "a", "-", given=content) == run(command, "a", "data")
    assert run("shard", "-", "--out", "shards", given=content) == "shards/data-00000.shard\n"
    run("train", "lm", "-", "--out", "lm", "--epochs", "1", "--hidden", "4", "--encoding", "utf-8", given=content)
    assert run("eval", "lm", "-", "--encoding", "utf-8", given=content) == run("eval", "lm", "data")
    assert "<stdin>:2: the example has no label" in run("eval", "a", "-", given=b"__label__pets cat\ndog\n")
    assert "does not take --sheet" in run("eval", "lm", "data", "--sheet", "x")


@pytest.mark.parametrize(
    ("header", "pattern"), [("", "{}\n"), ("id,text\r\n", '1,"{}"\r\n'), ("", '{{"text": "{}"}}\n\n')], ids=repr
)
def test_each_line_is_answered_before_the_next_is_sent(header, pattern):
    model, pipes = pydl.tasks.load(MODEL), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # The alarm ends a process that waits for more, so that the test fails instead of hanging.
    code = "import signal, sys, pydl.cli; signal.alarm(60); sys.exit(pydl.cli.main())"
    with subprocess.Popen([sys.executable, "-c", code, "predict", MODEL, "-"], encoding="utf-8", **pipes) as process:
        process.stdin.write(header)
        for text in ("cat", "", "café", "rain"):
            process.stdin.write(pattern.format(text))
            process.stdin.flush()
            assert process.stdout.readline().split("\t")[0] == model.predict([text])[0][0][0]
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_a_pipe_is_told_from_all_that_is_waiting():
    rows = [(label, "long " * 90 + text) for label, text in list(labelled_texts())[:30]]
    model = pydl.tasks.load(MODEL)
    model._layout, (source, sink) = pydl.io.TextLayout(format="label-text"), os.pipe()
    with open(source):
        with open(sink, "w") as pipe:
            pipe.writelines(f"{label} {text}\n" for label, text in rows)
        assert [example.text for example, _ in model.predictions(f"/dev/fd/{source}")] == [text for _, text in rows]


def test_blank_lines_share_a_batch_too():
    model, sizes, (source, sink) = pydl.tasks.load(MODEL), [], os.pipe()
    model.model.register_forward_hook(lambda network, inputs, features: sizes.append(len(features)))
    with open(source):
        with open(sink, "w") as pipe:
            pipe.write("cat\n" + "\n" * 99)
        assert len(model.predict(f"/dev/fd/{source}")) == 100
    assert sizes == [100]


def test_lines_that_are_waiting_share_a_batch():
    model, sizes, (source, sink) = pydl.tasks.load(MODEL), [], os.pipe()
    model.model.register_forward_hook(lambda network, inputs, features: sizes.append(len(features)))
    with open(source), open(sink, "wb", buffering=0) as pipe:
        stream = model.predictions(f"/dev/fd/{source}")
        pipe.write(b"cat\n" * 30 + b"half a")
        assert [next(stream)[0].text for _ in range(30)] == ["cat"] * 30
        pipe.write(b" line\n")
        assert (next(stream)[0].text, sizes) == ("half a line", [30, 1])
        stream.close()


@pytest.mark.parametrize(("closed", "message"), [(0, "<stdin>: cannot read it: it is closed"), (1, "output is closed")])
def test_a_closed_stream_is_one_line_and_a_failure(closed, message):
    command = ["sh", "-c", f'exec "$@" {closed}>&-', "sh", *PYDL, "predict", MODEL, "-", "--csv"]
    process = subprocess.run(command, input="cat\n", capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert message in process.stderr


def test_a_reader_that_has_gone_ends_the_command_quietly():
    source, sink = os.pipe()
    os.close(source)
    process = subprocess.run([*PYDL, "predict", MODEL, "-"], input=b"cat\n", stdout=sink, stderr=subprocess.PIPE)
    os.close(sink)
    assert (process.returncode, process.stderr) == (141, b"")


def test_nothing_in_a_label_or_a_text_acts_on_a_terminal(run):
    Path(f"{HOSTILE}.jsonl").write_text(json.dumps({"text": f"a\tb\nc{HOSTILE}", "label": HOSTILE}))
    run("train", "text", f"{HOSTILE}.jsonl", "--out", "text", "--epochs", "1", "--label-separator", "none")
    assert run("predict", "text", f"{HOSTILE}.jsonl") == "\\x1b[2J\\x1b]0;title\\x07\\x9b\\x08\\x7f\t1.0000\n"
    assert json.loads(run("predict", "text", f"{HOSTILE}.jsonl", "--json"))["labels"] == [HOSTILE]
    (row,) = csv.DictReader(io.StringIO(run("predict", "text", f"{HOSTILE}.jsonl", "--csv")))
    assert row["text"].startswith("a\tb\nc\\x1b[2J")
    assert "no such file" in run("predict", "text", HOSTILE)
    run("train", "lm", "-", "--out", "lm", "--epochs", "1", "--hidden", "4", given=f"{HOSTILE} ".encode() * 50)
    assert "\\x1b[2J" in run("generate", "lm", "--seed", "0")


def test_an_image_has_one_line_whatever_its_labels_hold(run, rng):
    np.savez("set.npz", x=rng.random((8, 4, 4)), y=np.resize(["a\tb", "c\r\nd\u2028"], 8))
    run("train", "image", "set.npz", "--out", "run", "--model", "softmax", "--epochs", "1")
    rows = [line.split("\t") for line in run("predict", "run", "set.npz", "-k", "2").splitlines()]
    assert [sorted(row[::2]) for row in rows] == [["a\\tb", "c\\r\\nd\\u2028"]] * 8


def test_no_cell_of_the_output_is_a_formula(run):
    cells = ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t1", "a;=1", "-1", "'tis"]
    output = run("predict", MODEL, "-", "--csv", given="\n".join(cells).encode())
    written = [row["text"] for row in csv.DictReader(io.StringIO(output))]
    assert written == ["'=1+1", "'+1", "'-A1", "'@SUM(A1)", "' =1", "'\t1", "a;=1", "-1", "'tis"]
    assert ',"a;=1",' in output
