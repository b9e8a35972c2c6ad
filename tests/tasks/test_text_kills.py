"""`pydl train text` as a real process, which is killed again and again and still ends with the same files."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

from pydl.cli import main
from support.texts import tagged, write_labelled

pytestmark = pytest.mark.slow

# It saves after every step. Any thread's call of `fsync` of the given number kills it, in the middle of a write.
PROGRAM = """
import itertools, os, signal, sys
from pydl.cli import main
from pydl.tasks._text.linear import steps

steps.CHECKPOINT_SECONDS, fatal = float(sys.argv[1]), int(sys.argv[2])
calls, fsync = itertools.count(1), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == fatal else fsync(file)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
sys.exit(main(sys.argv[3:]))
"""


def started(words, seconds=0, fatal=0):
    command = [sys.executable, "-c", PROGRAM, str(seconds), str(fatal), *words]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def command(tmp_path, folder, *flags, size=3000):
    rows = [(" __label__".join(labels), text) for text, labels in tagged(size, 300)]
    return ["train", "text", str(write_labelled(tmp_path / "data", rows)), "--out", str(tmp_path / folder), *flags]


def results_in(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "metrics.jsonl")]


@pytest.mark.parametrize("flags", [[], ["--init", "old"], ["--hidden", "8", "--epochs", "2"]], ids=" ".join)
def test_kills_in_writes_and_between_them_change_no_byte(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    assert main(command(tmp_path, "old", size=500)) == main(command(tmp_path, "whole", *flags)) == 0
    words, choices, kills = command(tmp_path, "killed", *flags), random.Random(0), 0
    for attempt in range(200):
        with started(words, fatal=0 if attempt % 3 == 2 else 2 + attempt // 2) as process:
            if attempt % 3 == 2:
                process.stderr.readline()  # The data are read.
                time.sleep(0.03 * choices.random())
                process.kill()
            messages = process.stderr.read()
        if not process.returncode:
            break
        assert process.returncode == -signal.SIGKILL, messages
        kills += 1
    assert (process.returncode, kills > 3) == (0, True)
    assert results_in(tmp_path / "killed") == results_in(tmp_path / "whole")
    assert sorted(os.listdir("killed")) == sorted(os.listdir("whole"))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_the_steps_so_far(tmp_path, number, status):
    stop = f"trees.solve = lambda *_, **__: os.kill(os.getpid(), {int(number)}) or time.sleep(60)\nsys.exit("
    program = "import time\nfrom pydl.tasks._text.linear import trees\n" + PROGRAM.replace("sys.exit(", stop)
    words = command(tmp_path, "stopped")
    process = subprocess.run([sys.executable, "-c", program, "1e9", "0", *words], capture_output=True, text=True)
    assert (process.returncode, os.listdir(tmp_path / "stopped")) == (status, ["linear-steps-0.safetensors"])
    assert "Run the same command" in process.stderr
    assert main(words) == main(command(tmp_path, "whole")) == 0
    assert results_in(tmp_path / "stopped") == results_in(tmp_path / "whole")
