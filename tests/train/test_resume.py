import errno
import json
import os
import random
import signal
import threading
from collections import namedtuple

import numpy as np
import pytest

import pydl
from pydl import Trainer
from pydl.errors import FileAccessError, FileFormatError, TrainingError
from pydl.train import LearningRateAnnealer, SimpleScheduler, TrainingValidator
from pydl.utils.data import DataLoader, TensorDataset
from support.processes import run_python
from support.training import (
    batches_of,
    bytes_of,
    in_batches,
    mean_loss,
    new_tagger,
    new_trainer,
    tagging_data,
    tagging_loss,
)

NEWEST, PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"
VALID = in_batches(tagging_data(10, seed=1))


class Crash(Exception):
    pass


class Shuffled:
    """It cannot say where it is, and each order is made from the one before."""

    def __init__(self, shuffle, seed=0):
        self.batches, self.shuffle = in_batches(tagging_data(seed=seed)), shuffle

    def __iter__(self):
        self.shuffle(self.batches)
        yield from self.batches


class Positioned:
    def __init__(self):
        self.batches, self.epoch, self.position, self.served = in_batches(tagging_data()), 0, 0, 0

    def __iter__(self):
        for number in np.random.default_rng(self.epoch).permutation(8)[self.position :]:
            self.position, self.served = self.position + 1, self.served + 1
            yield self.batches[number]
        self.epoch, self.position = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state):
        vars(self).update(state)


def shuffle_by_pydl(batches):
    batches[:] = [batches[number] for number in pydl.randperm(len(batches)).tolist()]


def loader(seed=0, **options):
    batches = DataLoader(TensorDataset(*map(pydl.from_numpy, tagging_data(seed=seed))), 5, shuffle=True, **options)
    next(iter(batches))  # A look at the data must not count as a place in it.
    return batches


SETS = {
    "DataLoader": loader,
    "DataLoader with a generator": lambda: loader(generator=pydl.Generator().manual_seed(3)),
    "list": lambda: in_batches(tagging_data()),
    "own generator": lambda: Shuffled(np.random.default_rng(5).shuffle),
    "pydl's generator": lambda: Shuffled(shuffle_by_pydl),
    "NumPy's generator": lambda: Shuffled(np.random.shuffle),
    "Python's generator": lambda: Shuffled(random.shuffle),
    "state_dict": Positioned,
}


def crash():
    raise Crash


def tagging_trainer(folder, seed=0, at=None, action=crash, loss=tagging_loss, **options):
    """`action` happens in the callback after step `at`."""
    random.seed(seed)
    np.random.seed(seed)
    every = {"checkpoint_dir": folder, "checkpoint_every": 3} if folder else {}
    options = {"learning_rate": 0.3, "max_epochs": 4, "progress": False} | every | options
    trainer = Trainer(new_tagger(seed, hidden=options.pop("hidden", 6)), loss, options)
    trainer.add_iter_callback(lambda trainer: trainer.step == at and action())
    return trainer


def outcome(trainer, batches=None, controllers=()):
    history = trainer.run(SETS["list"]() if batches is None else batches, VALID, VALID, controllers)
    return bytes_of(trainer.model), history, trainer.best_cost, trainer.best_epoch, trainer.step, trainer.learning_rate


def crashed(folder, at=14, batches=None, controllers=(), **options):
    with pytest.raises(Crash):
        outcome(tagging_trainer(folder, at=at, **options), batches, controllers)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("steps", [(2,), (9,), (14, 20, 25), (32,)])
def test_a_resumed_run_has_the_bytes_of_an_unbroken_one(tmp_path, kind, steps):
    batches = SETS[kind]()
    expected = outcome(tagging_trainer(None), batches)
    for number, step in enumerate(steps):
        crashed(tmp_path, step, SETS[kind](), seed=number)
    assert outcome(tagging_trainer(tmp_path, seed=9), SETS[kind]()) == expected
    assert [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()] == expected[1]
    assert outcome(tagging_trainer(tmp_path, seed=10, at=33), SETS[kind]()) == expected


def test_a_set_with_a_state_is_not_replayed(tmp_path):
    crashed(tmp_path, 14, Positioned())
    outcome(tagging_trainer(tmp_path), batches := Positioned())
    assert batches.served == 32 - 12


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.parametrize("has_folder", [False, True])
def test_the_same_trainer_goes_on_after_a_stop(tmp_path, kind, has_folder):
    expected = outcome(tagging_trainer(None, save_best_parameters=False), SETS[kind]())
    trainer = tagging_trainer(has_folder and tmp_path, at=13, action=lambda: trainer.stop(), save_best_parameters=False)
    assert len(trainer.run(batches := SETS[kind](), VALID)) == 1
    assert (trainer.step, trainer.stop_reason) == (13, "requested")
    assert outcome(trainer, batches) == expected


@pytest.mark.parametrize("step", [5, 13, 20])
def test_averages_accumulation_and_controllers_are_resumed(tmp_path, step):
    options = {"weight_averaging": 0.9, "gradient_accumulation": 3, "max_epochs": 20, "min_improvement": 0.5}
    first, second, third = ([LearningRateAnnealer(2, 2), TrainingValidator(4)] for _ in range(3))
    expected = outcome(trainer := tagging_trainer(None, **options), controllers=first)
    assert (trainer.stop_reason, trainer.learning_rate) == ("controller", 0.3 / 4)
    crashed(tmp_path, step, controllers=second, **options)
    assert outcome(tagging_trainer(tmp_path, 1, **options), controllers=third) == expected
    assert third[1].history == first[1].history


def test_a_rollback_is_the_same_after_resuming(tmp_path):
    def run(folder, at=None):
        def loss(model, *batch, state=None):
            result = tagging_loss(model, *batch, state)
            return result | {"loss": result["loss"] * (np.nan if 19 <= trainer.step < 24 else 1)}

        trainer = tagging_trainer(folder, at=at, loss=loss)
        return outcome(trainer, SETS["own generator"]())

    expected = run(None)
    assert expected[-1] == 0.15
    for step in (19, 23, 28):
        with pytest.raises(Crash):
            run(tmp_path, step)
    assert run(tmp_path) == expected


def test_named_carried_state_keeps_its_fields(tmp_path):
    def loss(model, x, state=None):
        total = x.sum() if state is None else state.total + x.sum()
        return {"loss": mean_loss(model, x), "total": total, "state": namedtuple("Sum", "total")(total)}

    first = new_trainer(loss, checkpoint_dir=tmp_path)
    first.add_iter_callback(lambda trainer: trainer.stop())
    first.run(batches_of([1, 2, 3]))
    assert new_trainer(loss, checkpoint_dir=tmp_path).run(batches_of([1, 2, 3]))[0]["total"] == (1 + 3 + 6) / 3


def test_a_finished_run_can_be_made_longer(tmp_path):
    expected = outcome(tagging_trainer(None, max_epochs=6))
    outcome(tagging_trainer(tmp_path, max_epochs=2))
    for end_at, epochs in [(4, 4), (4, 4), (5, 5)]:
        assert len(outcome(tagging_trainer(tmp_path, max_epochs=6), controllers=[SimpleScheduler(end_at)])[1]) == epochs
    assert outcome(tagging_trainer(tmp_path, max_epochs=6)) == expected


def test_what_the_caller_changes_between_epochs_is_saved(tmp_path):
    trainer = new_trainer(max_epochs=3, checkpoint_dir=tmp_path)
    for _ in trainer.train(batches_of([0])):
        trainer.scale_learning_rate(10)
        break
    assert new_trainer(max_epochs=3, checkpoint_dir=tmp_path).run(batches_of([0]))[-1]["loss"] == -11


@pytest.mark.parametrize(
    ("number", "reason", "error"),
    [(signal.SIGINT, "interrupted", KeyboardInterrupt), (signal.SIGTERM, "terminated", SystemExit)],
)
def test_a_signal_checkpoints_and_then_ends_the_program(tmp_path, number, reason, error):
    expected, handler = outcome(tagging_trainer(None)), signal.getsignal(number)
    trainer = tagging_trainer(tmp_path, at=13, action=lambda: signal.raise_signal(number))
    with pytest.raises(error) as caught:
        outcome(trainer)
    assert getattr(caught.value, "code", 143) == 143
    assert (trainer.stop_reason, pydl.load(tmp_path / NEWEST)["step"]) == (reason, 13)
    assert signal.getsignal(number) is handler
    assert outcome(tagging_trainer(tmp_path, 1)) == expected


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        outcome(tagging_trainer(tmp_path, at=13, action=lambda: [signal.raise_signal(signal.SIGINT) for _ in "12"]))
    assert outcome(tagging_trainer(tmp_path, 1)) == outcome(tagging_trainer(None))


def test_the_time_limit_is_for_one_call(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    for steps in (5, 10):
        trainer = new_trainer(max_epochs=None, max_seconds=4.5, checkpoint_dir=tmp_path)
        trainer.add_iter_callback(lambda trainer: clock.append(clock.pop() + 1))
        trainer.run(batches_of([0] * 3))
        assert (trainer.stop_reason, trainer.model.value.item()) == ("max_seconds", -steps)


@pytest.mark.parametrize("damage", ["empty", "truncated", "header", "data", "missing"])
def test_the_previous_checkpoint_replaces_a_damaged_one(tmp_path, caplog, damage):
    crashed(tmp_path)
    content = bytearray((tmp_path / NEWEST).read_bytes())
    content[{"header": 300, "data": -50}.get(damage, 0)] ^= 4 * (damage in ("header", "data"))
    (tmp_path / NEWEST).write_bytes(content[: {"empty": 0, "truncated": -1}.get(damage)])
    if damage == "missing":
        (tmp_path / NEWEST).unlink()
    assert outcome(tagging_trainer(tmp_path, 1)) == outcome(tagging_trainer(None))
    assert ("Going on from the previous checkpoint" in caplog.text) == (damage != "missing")


def test_two_damaged_checkpoints_are_not_overwritten(tmp_path):
    crashed(tmp_path)
    for name in (NEWEST, PREVIOUS):
        os.truncate(tmp_path / name, 1000)
    before = files_in(tmp_path)
    with pytest.raises(FileFormatError, match="No sound checkpoint"):
        outcome(tagging_trainer(tmp_path))
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "batches", "message"),
    [
        ({"hidden": 7}, None, r"rnn.weight_ih_l0`: \(24, 5\).* there, \(28, 5\)"),
        ({"method": "sgd"}, None, "optimizer: Adam there, SGD here"),
        ({}, in_batches(tagging_data(seed=3)), "training set's contents"),
        ({}, in_batches(tagging_data(), 4), "number of batches: 8 there, 10 here"),
    ],
)
def test_another_runs_folder_is_refused(tmp_path, options, batches, message):
    crashed(tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(TrainingError, match=message):
        outcome(tagging_trainer(tmp_path, **options), batches)
    assert files_in(tmp_path) == before


def test_a_loader_over_other_examples_is_refused(tmp_path):
    crashed(tmp_path, batches=loader())
    with pytest.raises(TrainingError, match="training set's contents"):
        outcome(tagging_trainer(tmp_path), loader(seed=1))


def test_different_data_are_found_in_the_replay(tmp_path):
    crashed(tmp_path, batches=Shuffled(random.shuffle))
    before, trainer = files_in(tmp_path), tagging_trainer(tmp_path)
    with pytest.raises(TrainingError, match="different data"):
        outcome(trainer, other := Shuffled(random.shuffle, seed=1))
    assert files_in(tmp_path) == before
    other.fingerprint = "trust me"
    assert len(outcome(tagging_trainer(tmp_path), other)[1]) == 4


def test_a_newer_checkpoint_is_refused(tmp_path):
    crashed(tmp_path)
    pydl.save(pydl.load(tmp_path / NEWEST) | {"checkpoint": 99}, tmp_path / NEWEST)
    with pytest.raises(FileFormatError, match="newer pydl"):
        outcome(tagging_trainer(tmp_path))


def test_a_folder_in_use_is_refused(tmp_path):
    rows = new_trainer(max_epochs=2, checkpoint_dir=tmp_path).train(batches_of([0]))
    next(rows)
    with pytest.raises(FileAccessError, match="another run"):
        new_trainer(checkpoint_dir=tmp_path / ".").run(batches_of([0]))
    code = f"import pydl; pydl.Trainer(pydl.nn.Linear(1, 1), print, checkpoint_dir={str(tmp_path)!r}).run([])"
    assert "another run is using this folder" in run_python("-c", code).stderr
    rows.close()
    assert len(new_trainer(max_epochs=2, checkpoint_dir=tmp_path).run(batches_of([0]))) == 2


def test_a_full_disk_keeps_the_old_checkpoint_and_says_so(tmp_path, monkeypatch, caplog):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    crashed(tmp_path)
    expected, before = outcome(tagging_trainer(None)), files_in(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        assert outcome(tagging_trainer(tmp_path)) == expected
    assert files_in(tmp_path) == before
    assert caplog.text.count(f"{NEWEST}: cannot write it: No space left on device. Any earlier version is kept") == 1
    assert outcome(tagging_trainer(tmp_path)) == expected


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    has_trained, waits, fsync = threading.Event(), [], os.fsync

    def slow_fsync(descriptor):
        if threading.current_thread() is not threading.main_thread():
            waits.append(has_trained.wait(20))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", slow_fsync)
    outcome(tagging_trainer(tmp_path, at=31, action=has_trained.set))
    assert set(waits) == {True}
    assert pydl.load(tmp_path / NEWEST)["step"] == 32


def test_saved_params_resume_within_an_epoch(tmp_path):
    trainer = tagging_trainer(None, at=13, action=lambda: trainer.save_params(tmp_path / "params"))
    expected = outcome(trainer)
    assert expected == outcome(tagging_trainer(None))  # Saving changed nothing.
    second, third = tagging_trainer(None, 1), tagging_trainer(None, 2)
    second.load_params(tmp_path / "params")
    third.load_params(tmp_path / "params", exclude_free_params=True)
    assert bytes_of(second.model) == bytes_of(third.model)
    assert (second.epoch, second.best_cost, third.epoch, len(third.optimizer.state)) == (
        1,
        expected[1][0]["valid_loss"],
        0,
        0,
    )
    assert outcome(second) == expected
    with pytest.raises(FileNotFoundError, match="missing"):
        third.load_params(tmp_path / "missing")
