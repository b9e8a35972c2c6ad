"""The Ray that pydl starts for itself stays on loopback, and ends with its run."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pydl
from support.clusters import counted_batches, counted_trainer, processes_marked, wait_for
from support.training import assert_same_weights

pytestmark = pytest.mark.cluster

DRIVER = """
import json, os, sys
from support.clusters import *

folder, workers, number, last_step = sys.argv[1], *map(int, sys.argv[2:])
trainer, home = counted_trainer(workers=workers, checkpoint_dir=folder, checkpoint_every=3), os.environ["HOME"]

def after_step(trainer):
    print(trainer.step, flush=True)
    if trainer.step == last_step:
        trainer._writer.wait()
        assert len(processes_marked(os.environ["MARK"])) > 2
        os.killpg(0, number)

trainer.add_iter_callback(after_step)
try:
    trainer.run(counted_batches())
except SystemExit as error:
    assert error.code == 143
assert os.environ["HOME"] == home and "RAY_AUTH_TOKEN" not in os.environ
print(json.dumps(trainer.stop_reason))
"""


def drive(folder, workers, number=0, last_step=0, tracer=()):
    """What it printed. Nothing that it started may be left."""
    mark = secrets.token_hex(8)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [*tracer, sys.executable, "-c", DRIVER, *map(str, [folder, workers, int(number), last_step])]
    variables = os.environ | {"MARK": mark, "PYTHONPATH": path}
    process = subprocess.run(command, env=variables, stdout=subprocess.PIPE, start_new_session=True, timeout=240)
    wait_for(lambda: not processes_marked(mark))
    return [*map(json.loads, process.stdout.splitlines())]


def test_the_same_command_resumes_with_any_number_of_workers(tmp_path):
    assert drive(tmp_path, 2, signal.SIGKILL, 4) == [1, 2, 3, 4]
    assert drive(tmp_path, 1, signal.SIGTERM, 8) == [4, 5, 6, 7, 8, "terminated"]
    assert drive(tmp_path, 2) == [*range(9, 16), "max_epochs"]
    alone, resumed = counted_trainer(), counted_trainer().model
    alone.run(counted_batches())
    resumed.load_state_dict(pydl.load(tmp_path / "checkpoint.safetensors")["model"])
    assert_same_weights(resumed, alone.model, 1e-4)


def test_it_contacts_and_listens_on_loopback_only(tmp_path):
    tracer = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "trace", "-e", "trace=connect,bind,sendto,sendmmsg"]
    if not shutil.which("strace") or subprocess.run([*tracer, "true"]).returncode:
        pytest.skip("strace cannot be run")
    assert drive(tmp_path / "run", 1, tracer=tracer)[-1] == "max_epochs"
    trace = (tmp_path / "trace").read_text()
    reached = re.findall(r'(?:connect|sendto|sendmmsg)\(.*?(?:inet_addr\(|AF_INET6, )"([0-9a-f.:]+)"', trace)
    bound = re.findall(r'bind\(.*?(?:inet_addr\(|AF_INET6, )"([0-9a-f.:]+)"', trace)
    assert {"127.0.0.1"} <= {each.removeprefix("::ffff:") for each in reached + bound} <= {"127.0.0.1", "::1"}
