"""Run as `killing.py JOB FOLDER KILLS`: trains in forked processes, kills them, and prints the digests of the results.

Forking spares each run the start of an interpreter. Nothing in a killed run gets to clean up.
"""

import hashlib
import json
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import pydl
from pydl.cli import main as command_line
from pydl.io import _files
from pydl.io._container import background as _background
from pydl.optim.lr_scheduler import CosineAnnealingLR
from pydl.train import Schedule
from pydl.train._checkpoint.folder import NEWEST, PREVIOUS
from pydl.train._loop import Loop
from pydl.utils.data import DataLoader, TensorDataset

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.texts import write_text
from support.training import Tagger, in_batches, tagging_data, tagging_loss


def train_tagger(folder):
    pydl.manual_seed(0)
    loader = DataLoader(TensorDataset(*map(pydl.from_numpy, tagging_data(200))), batch_size=5, shuffle=True)
    options = {"learning_rate": 0.02, "max_epochs": 8, "checkpoint_every": 7, "save_best_parameters": False}
    trainer = pydl.Trainer(Tagger(), tagging_loss, options, checkpoint_dir=folder, patience=None, progress=False)
    schedule = Schedule(CosineAnnealingLR(trainer.optimizer, 320), every="step")
    trainer.run(loader, in_batches(tagging_data(10, seed=1)), controllers=[schedule])
    pydl.save(trainer.model.state_dict(), folder / "model.safetensors")


def train_lm(folder):
    options = "--softmax tree --hidden 8 --layers 2 --epochs 6 --batch-size 2 --checkpoint-every 5"
    sys.stdout = sys.stderr = open(folder.parent / "log", "a")  # noqa: SIM115
    if command_line(["train", "lm", str(folder.parent / "text"), "--out", str(folder), *options.split()]):
        sys.stdout.flush()
        raise RuntimeError((folder.parent / "log").read_text()[-1000:])


def die_inside_a_write(number, place):
    """In the `number`th checkpoint: halfway through its bytes, or before its first or second rename."""
    write, replace, writes = _files.write_atomically, os.replace, iter(range(10**6))

    def half_of(pieces):
        pieces = list(pieces)
        yield from pieces[: len(pieces) // 2]
        os.kill(os.getpid(), signal.SIGKILL)

    def replace_or_die(source, target):
        if Path(target).name == place:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(source, target)

    def write_or_die(path, pieces, keep_old_as):
        if next(writes) >= number:
            os.replace, pieces = replace_or_die, half_of(pieces) if place is None else pieces
        write(path, pieces, keep_old_as)

    _background.write_atomically = write_or_die


def was_killed(job, folder, steps=None, delay=0, write=None):
    """Run `job`, and kill it `delay` seconds after it has begun `steps` steps."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            step = Loop._step
            Loop._step = lambda *arguments: os.write(writing, b".") and step(*arguments)
            if write:
                die_inside_a_write(*write)
            job(folder)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
            os._exit(1)
        os._exit(0)
    os.close(writing)
    if steps is not None:
        for _ in range(steps):
            os.read(reading, 1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(reading)
    assert status in (0, -signal.SIGKILL)
    return status != 0


def results_in(folder):
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith(".model"))
    contents = (folder / "model.safetensors").read_bytes() + (folder / "metrics.jsonl").read_bytes()
    return [hashlib.sha256(contents).hexdigest(), names]


def main(job, root, wanted):
    text = write_text(root / "text", 400)
    text.write_text(text.read_text("utf-8") + " ".join(f"rare{number}" for number in range(40)), "utf-8")
    was_killed(job, root / "unbroken")
    chance, results, kills, in_writes, resumed_at = random.Random(0), [], 0, 0, set()
    while kills < wanted:
        folder = root / f"killed{len(results)}"
        while True:
            if kills >= wanted:
                plan = {}
            elif kills % 3 == 2:
                plan = {"write": (chance.randrange(3), [None, PREVIOUS, NEWEST][in_writes % 3])}
            else:
                plan = {"steps": chance.randrange(40), "delay": chance.uniform(0, 0.005)}
            if not was_killed(job, folder, **plan):
                break
            kills, in_writes = kills + 1, in_writes + ("write" in plan)
            if (folder / NEWEST).exists():
                resumed_at.add(pydl.load(folder / NEWEST)["step"])
        results.append(results_in(folder))
    report = {"kills": kills, "in_writes": in_writes, "places": len(resumed_at)}
    print(json.dumps(report | {"unbroken": results_in(root / "unbroken"), "killed": results}))


if __name__ == "__main__":
    main({"tagger": train_tagger, "lm": train_lm}[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3]))
