"""A Ray cluster of several nodes on loopback, and a problem that counts how often each example is learnt from.

As a program, it runs the cluster and takes a command a line: "add" a node, or "kill" the newest.
"""

import logging
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import pydl
from pydl import Trainer, nn
from pydl.nn import functional as F
from pydl.train._cluster import connection

EXAMPLES, BATCH = 45, 11  # The last batch has one example, so it leaves a worker idle.


class Nodes:
    def __init__(self, process):
        self._process, self.address = process, process.stdout.readline().strip()
        assert self.address

    def do(self, command):
        print(command, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n"


@contextmanager
def running_cluster(cpus):
    folder = connection.scratch_folder()
    variables = connection.private_environment(folder)
    command, pipes = (
        [sys.executable, __file__, folder, str(cpus)],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    with (
        connection._ray_variables({name: value for name, value in variables.items() if name.startswith("RAY_")}),
        subprocess.Popen(command, env=variables, text=True, start_new_session=True, **pipes) as process,
    ):
        yield Nodes(process)


def first_time(path):
    """Here, since workers can import this module but not those of the tests."""
    is_first = not path.exists()
    path.touch()
    return is_first


def after_signal(number, flag, function, *arguments):
    if flag is None or first_time(flag):
        os.kill(os.getpid(), number)
    return function(*arguments)


def serve(folder, cpus):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ["RAY_TMPDIR"] = folder  # Or the address would be left where `auto` looks for a cluster.
    os.mkdir(Path(folder, "ray"))
    from ray.cluster_utils import Cluster

    cluster, added = Cluster(), []
    settings = {"node_ip_address": "127.0.0.1", "object_store_memory": 10**8, "resources": {"TPU": 0}}
    try:
        cluster.add_node(num_cpus=cpus, include_dashboard=False, temp_dir=folder, **settings)
        print(cluster.address, file=answers, flush=True)
        for line in sys.stdin:
            if line == "add\n":
                added.append(cluster.add_node(num_cpus=1, **settings))
            else:
                cluster.remove_node(added.pop(), allow_graceful=False)
            print("done", file=answers, flush=True)
    finally:
        cluster.shutdown()
        shutil.rmtree(folder, ignore_errors=True)


class Counted(nn.Module):
    """The table is large enough to be sent by rows. Under plain SGD, `uses[i]` gains 1 whenever example i is learnt."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(3000, 8, sparse=True)
        self.hidden, self.output = nn.Linear(8, 2100), nn.Linear(2100, 3)
        self.uses = nn.Parameter(pydl.zeros(EXAMPLES))


def counted_loss(model, numbers, words, labels):
    loss = F.cross_entropy(model.output(model.hidden(model.table(words).mean(1)).tanh()), labels)
    uses = model.uses[numbers].mean() * (BATCH if numbers[0] < EXAMPLES - 1 else 1) / RATE
    return loss - (uses - uses.detach())


RATE = 0.02


def counted_batches():
    rng = np.random.default_rng(0)
    arrays = np.arange(EXAMPLES), rng.integers(0, 40, (EXAMPLES, 4)) * 70, rng.integers(0, 3, EXAMPLES)
    return [tuple(array[start : start + BATCH] for array in arrays) for start in range(0, EXAMPLES, BATCH)]


def counted_trainer(loss=counted_loss, **options):
    pydl.manual_seed(0)
    defaults = {"method": "sgd", "learning_rate": RATE, "max_epochs": 3, "save_best_parameters": False}
    return Trainer(Counted(), loss, defaults | {"progress": False} | options)


def worker_ids(trainer):
    return [member.process for member in trainer._executor._pool.members]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def processes_marked(mark):
    """Those with `mark` in their environment, which everything that a run starts inherits."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [int(path.parent.name)] * (mark.encode() in path.read_bytes())
        except OSError:
            continue
    return found


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    serve(sys.argv[1], int(sys.argv[2]))
