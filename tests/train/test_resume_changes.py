"""Resuming when the sets have a life of their own, or the run or its surroundings have changed."""

import errno
import random
import sys
import threading

import numpy as np
import pytest

import pydl
from pydl import Trainer, nn
from pydl.errors import FileFormatError, TrainingError
from pydl.io._container import background as _background
from pydl.tasks import train_lm
from pydl.utils.data import DataLoader
from support.processes import output_of
from support.texts import write_text
from support.training import (
    Offset,
    batches_of,
    bytes_of,
    in_batches,
    mean_loss,
    new_tagger,
    new_trainer,
    scripted,
    tagging_data,
    tagging_loss,
)


class Sampled:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        return iter(batches_of(self.rng.normal(size=3)))


def stopping_at(step, trainer):
    trainer.add_iter_callback(lambda trainer: trainer.step == step and trainer.stop())
    return trainer


@pytest.mark.parametrize("is_shared", [False, True])
def test_evaluation_sets_with_their_own_generators_are_replayed(tmp_path, is_shared):
    def run(folder, step=None):
        trainer, valid = new_trainer(max_epochs=5, test_frequency=2, checkpoint_dir=folder), Sampled()
        return stopping_at(step, trainer).run(batches_of([0, 0]), valid, valid if is_shared else Sampled())

    run(tmp_path, 3), run(tmp_path, 7)
    assert run(tmp_path) == run(None)


@pytest.mark.parametrize("step", [8, 10])
@pytest.mark.parametrize("is_same_trainer", [False, True])
def test_a_list_that_is_shuffled_between_epochs(tmp_path, step, is_same_trainer):
    def build(folder):
        def loss(model, x):
            return ((x - model.value) ** 2).mean()

        random.seed(0)
        trainer = new_trainer(loss, learning_rate=0.2, max_epochs=4, checkpoint_dir=folder)
        batches = batches_of([1, 2, 4, 8])
        trainer.add_epoch_callback(lambda _: random.shuffle(batches))
        return trainer, batches

    expected = Trainer.run(*build(None))
    trainer, batches = build(tmp_path)
    stopping_at(step, trainer).run(batches)
    assert (trainer.run(batches) if is_same_trainer else Trainer.run(*build(tmp_path))) == expected


def test_epochs_made_without_the_validation_set_are_not_undone(tmp_path):
    for epochs, has_valid, value in [(2, True, -1), (2, False, -1), (5, False, -5)]:
        trainer, (train, valid, _) = scripted([1, 2], max_epochs=epochs, checkpoint_dir=tmp_path)
        trainer.run(train, valid if has_valid else None)
        assert trainer.model.value.item() == value


def test_the_test_within_an_epoch_has_a_row_until_the_run_goes_on():
    trainer, batches = stopping_at(1, new_trainer()), batches_of([0, 0])
    assert trainer.run(batches, None, batches) == [{"epoch": 0.5, "test_loss": -1}]
    assert [row["epoch"] for row in trainer.run(batches)] == [1]


@pytest.mark.parametrize("other", [Sampled(), DataLoader(range(3))])
def test_another_kind_of_set_is_refused(tmp_path, other):
    new_trainer(checkpoint_dir=tmp_path).run(batches_of([1, 2, 3]))
    with pytest.raises(TrainingError, match="kind of training set: a list there"):
        new_trainer(checkpoint_dir=tmp_path).run(other)


def test_other_fixed_parameters_are_refused(tmp_path):
    def run(fixed):
        model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
        trainer = Trainer(model, lambda model, x: model(x).sum(), checkpoint_dir=tmp_path, fixed_parameters=fixed)
        trainer.run(batches_of([1]))

    run("0.bias")
    with pytest.raises(TrainingError, match=r"fixed parameters: 0\.bias there, 1\.bias here"):
        run("1.bias")


def test_another_seed_is_named_and_not_the_text_that_it_holds_out(tmp_path):
    text = write_text(tmp_path / "text", 100)
    train_lm(text, tmp_path / "run", hidden=4, epochs=1)
    with pytest.raises(TrainingError, match="seed: 0 there, 2 here"):
        train_lm(text, tmp_path / "run", hidden=4, epochs=1, seed=2)


def test_a_modules_extra_state_is_resumed(tmp_path):
    class Counting(Offset):
        calls = 0

        def get_extra_state(self):
            return {"calls": self.calls}

        def set_extra_state(self, state):
            self.calls = state["calls"]

    def loss(model, x):
        model.calls += 1
        return mean_loss(model, x)

    for epochs in (1, 3):
        Trainer(model := Counting(), loss, checkpoint_dir=tmp_path, max_epochs=epochs).run(batches_of([1]))
    assert model.calls == 3


def test_a_file_that_only_looks_like_a_checkpoint_is_refused(tmp_path):
    pydl.save({"checkpoint": 1, "model": {}}, tmp_path / "checkpoint.safetensors")
    with pytest.raises(FileFormatError, match="not a trainer's checkpoint"):
        new_trainer(checkpoint_dir=tmp_path).run(batches_of([1]))


def test_metrics_without_a_checkpoint_are_set_aside(tmp_path, caplog):
    (tmp_path / "metrics.jsonl").write_text('{"epoch": 7}\n')
    new_trainer(checkpoint_dir=tmp_path).run(batches_of([1]))
    assert (tmp_path / "metrics.earlier.jsonl").read_text() == '{"epoch": 7}\n'
    assert "it is from another run" in caplog.text


def test_a_checkpoint_does_not_overtake_an_earlier_file(tmp_path, monkeypatch):
    names, may_write, writer = [], threading.Event(), _background.Writer()
    monkeypatch.setattr(
        _background, "write_atomically", lambda path, *_, **__: names.append(path.name) or may_write.wait()
    )
    for name in ("slow", "checkpoint", "best", "checkpoint"):
        writer.write(tmp_path / name, {})
    may_write.set()
    writer.wait()
    assert names == ["slow", "best", "checkpoint"]


def test_a_log_on_a_full_disk_does_not_end_the_run(monkeypatch):
    class Full:
        def isatty(self):
            return False

        def write(self, text):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys, "stderr", Full())
    assert len(new_trainer(max_epochs=2, progress=True).run(batches_of([1]))) == 2


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_reaches_the_loaders_workers_too(tmp_path, name):
    """The persistent workers are still there at exit, which must not hang."""
    code = f"""
        import multiprocessing, os, signal, pydl
        from pydl.utils.data import DataLoader

        def loss(model, x):
            if not model.training and not trainer.stop_reason:
                for pid in [*(child.pid for child in multiprocessing.active_children()), os.getpid()]:
                    os.kill(pid, signal.{name})
            return model(x).mean()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        trainer = pydl.Trainer(pydl.nn.Linear(1, 1), loss, checkpoint_dir={str(tmp_path)!r})
        loader = DataLoader(pydl.ones(30, 1), num_workers=1, persistent_workers=True)
        try:
            trainer.run(loader, loader, loader)
        except (KeyboardInterrupt, SystemExit):
            print(len(trainer.history))
    """
    assert output_of(code) == "1"
    assert pydl.load(tmp_path / "checkpoint.safetensors")["step"] == 30


class Buffered:
    """A shuffle buffer: its order is decided by draws all through the pass."""

    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        batches = in_batches(tagging_data())
        while batches:
            yield batches.pop(self.draw(len(batches)))


@pytest.mark.parametrize(("library", "dropout"), [("pydl", 0.2), ("pydl", 0), ("numpy", 0.2)])
def test_a_replay_is_exact_although_the_model_draws_between_the_batches(tmp_path, library, dropout):
    def trained(folder, stop_at=None):
        np.random.seed(0)
        trainer = Trainer(
            new_tagger(dropout=dropout), tagging_loss, max_epochs=2, checkpoint_dir=folder, progress=False
        )
        trainer.add_iter_callback(lambda trainer: trainer.step == stop_at and trainer.stop())
        trainer.run(Buffered(np.random.randint if library == "numpy" else lambda high: int(pydl.randint(high, ()))))
        return bytes_of(trainer.model)

    trained(tmp_path, stop_at=13)
    assert trained(tmp_path) == trained(None)
