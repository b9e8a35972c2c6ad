import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pydl.cli import main
from support.processes import run_python
from support.texts import write_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("job", ["tagger", "lm"])
def test_fifty_kills_change_no_byte(tmp_path, job):
    """Both have random data, dropout, carried state and sparse steps. The tagger has Adam on a schedule."""
    process = run_python(Path(__file__).with_name("killing.py"), job, tmp_path, 50, OMP_NUM_THREADS="1")
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert (report["kills"], report["in_writes"]) == (50, 16)
    assert report["places"] > 5
    assert report["killed"] == [report["unbroken"]] * len(report["killed"])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_the_command_stops_on_a_signal_and_goes_on(tmp_path, number, status):
    def command(folder):
        return f"train lm {tmp_path}/text --out {tmp_path / folder} --hidden 8 --epochs 100".split()

    write_text(tmp_path / "text", 500)
    with subprocess.Popen(
        [sys.executable, "-m", "pydl", *command("stopped")],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        next(line for line in process.stderr if line.startswith("epoch 2:"))
        process.send_signal(number)
        assert "Run the same command" in process.stderr.read()
    assert process.returncode == status
    assert len((tmp_path / "stopped/metrics.jsonl").read_text().splitlines()) < 100
    assert main(command("stopped")) == main(command("unbroken")) == 0
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (tmp_path / "stopped" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
