"""What the caller changes between runs is applied or refused, and never overridden."""

import random
from argparse import Namespace
from functools import partial

import numpy as np
import pytest

import pydl
from pydl import Trainer, nn
from pydl.errors import TrainingError
from pydl.nn import functional as F
from pydl.optim import SGD, lr_scheduler
from pydl.utils.data import DataLoader, Dataset
from support.training import Offset, batches_of, mean_loss, new_trainer, scripted

ZEROS = batches_of([0, 0])


@pytest.fixture(params=[False, True], ids=["in memory", "in a folder"])
def place(request, tmp_path):
    return {"checkpoint_dir": tmp_path / "run"} if request.param else {}


def stopping_every(steps, trainer):
    trainer.add_iter_callback(lambda trainer: trainer.step % steps or trainer.stop())
    return trainer


@pytest.mark.parametrize("averaging", [None, 0.5])
def test_running_again_goes_on_from_the_last_weights(place, averaging):
    trainer, sets = scripted([1, 2, 3], weight_averaging=averaging, **place)
    stopping_every(1, trainer)
    for _ in range(3):
        history = trainer.run(*sets)
        assert trainer.model.value.item() == -1
    assert [row["loss"] for row in history] == [0, -1, -2]


@pytest.mark.parametrize(("how", "start"), [("edit", 7), ("load", 7), ("restore", -1)])
def test_weights_that_the_caller_puts_in_are_trained(place, how, start, tmp_path):
    trainer, sets = scripted([1, 2, 3], **place)
    stopping_every(2, trainer).run(*sets)
    pydl.save({"value": pydl.tensor(7.0)}, tmp_path / "weights")
    {
        "edit": lambda: trainer.model.value.data.fill_(7),
        "load": lambda: trainer.load_params(tmp_path / "weights"),
        "restore": trainer.restore_best,
    }[how]()
    assert trainer.run(*sets)[-1]["loss"] == start
    assert trainer.model.value.item() == (-1 if how == "restore" else 6)


@pytest.mark.parametrize("is_same_trainer", [False, True])
def test_an_earlier_state_is_gone_on_from(tmp_path, is_same_trainer):
    trainer, steps = new_trainer(max_epochs=3, checkpoint_dir=tmp_path / "run"), []
    trainer.add_epoch_callback(lambda trainer: trainer.epoch == 1 and trainer.save_params(tmp_path / "early"))
    trainer.run(ZEROS)
    trainer = trainer if is_same_trainer else new_trainer(max_epochs=3, checkpoint_dir=tmp_path / "run")
    trainer.load_params(tmp_path / "early")
    trainer.add_iter_callback(lambda trainer: steps.append(trainer.step))
    trainer.run(ZEROS)
    assert (steps, trainer.model.value.item()) == ([3, 4, 5, 6], -6)


def test_a_program_that_begins_from_loaded_weights_still_resumes(tmp_path):
    def program(start, epochs):
        pydl.save({"value": pydl.tensor(start)}, tmp_path / "pretrained")
        trainer = stopping_every(3, new_trainer(max_epochs=epochs, checkpoint_dir=tmp_path / "run"))
        trainer.load_params(tmp_path / "pretrained")
        trainer.run(ZEROS)
        return trainer.model.value.item()

    assert [program(10.0, 2), program(10.0, 2)] == [7, 6]
    with pytest.raises(TrainingError, match=r"has finished.*load_params"):
        program(20.0, 2)
    assert program(20.0, 3) == 18


@pytest.mark.parametrize("is_own_optimizer", [False, True])
def test_a_new_rate_applies_and_the_same_one_does_not(tmp_path, is_own_optimizer):
    def rate_after(epochs, rate):
        model, options = Offset(), {"max_epochs": epochs, "checkpoint_dir": tmp_path, "progress": False}
        options |= {"optimizer": SGD(model.parameters(), rate)} if is_own_optimizer else {"learning_rate": rate}
        trainer = Trainer(model, mean_loss, **options)
        trainer.run(ZEROS, controllers=[lambda trainer, row: trainer.scale_learning_rate(0.5)])
        return trainer.learning_rate

    assert [rate_after(1, 8), rate_after(2, 8), rate_after(3, 100), rate_after(4, 100)] == [4, 2, 50, 25]
    with pytest.raises(TrainingError, match=r"has finished.*`lr`: 100.0 there, 3.0 here"):
        rate_after(4, 3)


def test_other_options_apply_too(tmp_path):
    for epochs, decay in ((1, 0), (2, 0.25)):
        trainer = new_trainer(max_epochs=epochs, weight_decay=decay, checkpoint_dir=tmp_path)
        trainer.run(batches_of([0]))
    assert trainer.model.value.item() == -1 - (1 - 0.25)
    with pytest.raises(TrainingError, match="`weight_l2`: 0 there, 1 here"):
        new_trainer(max_epochs=2, weight_decay=0.25, weight_l2=1, checkpoint_dir=tmp_path).run(batches_of([0]))


def test_a_rate_lowered_after_an_error_applies(place):
    trainer = new_trainer(
        lambda model, x: model.value * (1 if trainer.learning_rate < 1 else np.nan), avoid_nan=False, **place
    )
    with pytest.raises(TrainingError):
        trainer.run(ZEROS)
    trainer.optimizer.param_groups[0]["lr"] = 0.5
    trainer.run(ZEROS)
    assert (trainer.learning_rate, trainer.epoch) == (0.5, 1)


SCHEDULERS = {
    "lambda": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step)),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 9),
    "sequential": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer, 0.25, 1, 3), lr_scheduler.StepLR(optimizer, 2, 0.5)], [3]
    ),
}


def scheduled_rates(folder, build, epochs, rate=1):
    trainer, rates = new_trainer(max_epochs=epochs, learning_rate=rate, checkpoint_dir=folder), []
    scheduler = build(trainer.optimizer)
    trainer.add_iter_callback(lambda trainer: (rates.append(trainer.learning_rate), scheduler.step()))
    trainer.run(ZEROS)
    return rates


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_that_is_stepped_by_hand_resumes_and_takes_a_new_rate(tmp_path, name):
    expected = scheduled_rates(None, SCHEDULERS[name], 4)
    assert [rate for epochs in (1, 2, 3) for rate in scheduled_rates(tmp_path, SCHEDULERS[name], epochs)] == expected[
        :6
    ]
    assert scheduled_rates(tmp_path, SCHEDULERS[name], 4, rate=3) == pytest.approx([3 * rate for rate in expected[6:]])


def test_a_schedulers_new_arguments_apply(tmp_path):
    assert scheduled_rates(tmp_path, partial(lr_scheduler.ExponentialLR, gamma=0.5), 1) == [1, 0.5]
    assert scheduled_rates(tmp_path, partial(lr_scheduler.ExponentialLR, gamma=2), 2) == [0.25, 0.5]


def closure(smoothing):
    return lambda model, x, y: F.cross_entropy(model(x), y, label_smoothing=smoothing)


def with_options(**options):
    arguments = Namespace(**options)
    return lambda model, x, y: F.cross_entropy(model(x), y) * arguments.scale


def with_criterion(criterion):
    return lambda model, x, y: criterion(model(x), y)


def weighted(model, x, y, scale):
    return F.cross_entropy(model(x), y) * scale


def run_experiment(folder, loss, dropout=0.5):
    model = nn.Sequential(nn.Dropout(dropout), nn.Linear(2, 2))
    trainer = Trainer(model, loss, max_epochs=1, checkpoint_dir=folder, progress=False)
    return trainer.run([(pydl.ones(3, 2), pydl.tensor([0, 1, 1]))])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (closure(0.0), closure(0.1), "loss.smoothing: 0.0 there, 0.1 here"),
        (with_options(scale=1), with_options(scale=2), "loss.arguments.scale: 1 there, 2 here"),
        (partial(weighted, scale=1), partial(weighted, scale=2), "loss.scale: 1 there, 2 here"),
        (with_criterion(F.cross_entropy), with_criterion(F.nll_loss), "cross_entropy there, nll_loss here"),
        (with_criterion(nn.CrossEntropyLoss()), with_criterion(nn.NLLLoss()), "CrossEntropyLoss there, NLLLoss here"),
        (with_criterion(nn.NLLLoss()), with_criterion(nn.NLLLoss(reduction="sum")), "mean there, sum here"),
        (lambda m, x, y: m(x).abs().mean(), lambda m, x, y: m(x).exp().mean(), "abs there, exp here"),
        (lambda m, x, y: m(x).mean() * 2, lambda m, x, y: m(x).mean() / 2, "loss's code"),
    ],
)
def test_another_loss_is_refused_with_the_difference(tmp_path, first, second, message):
    history = run_experiment(tmp_path, first)
    with pytest.raises(TrainingError, match=message):
        run_experiment(tmp_path, second)
    assert run_experiment(tmp_path, first) == history


def test_another_dropout_is_refused(tmp_path):
    run_experiment(tmp_path, closure(0))
    with pytest.raises(TrainingError, match=r"model\.0\.p: 0\.5 there, 0\.1 here"):
        run_experiment(tmp_path, closure(0), dropout=0.1)


def test_what_does_not_change_the_experiment_is_accepted(tmp_path):
    history = run_experiment(tmp_path, with_options(scale=1, epochs=1))
    assert run_experiment(tmp_path, with_options(scale=1, epochs=2)) == history
    vouched_for = closure(0)
    vouched_for.fingerprint = "the same"
    assert run_experiment(tmp_path, vouched_for) == history


def test_a_setting_that_the_run_itself_changes_is_no_difference(tmp_path):
    model = nn.Sequential(nn.Dropout(0.5), nn.Linear(1, 1))
    for epochs in (1, 2):
        trainer = Trainer(model, lambda model, x: model(x).mean(), max_epochs=epochs, checkpoint_dir=tmp_path)
        trainer.add_epoch_callback(lambda trainer: setattr(model[0], "p", model[0].p / 2))
        assert len(trainer.run([pydl.ones(2, 1)])) == epochs


class Jittered(Dataset):
    def __init__(self, offset, source):
        self.offset, self.source, self.rng = offset, source, np.random.default_rng()

    def __len__(self):
        return 5

    def __getitem__(self, number):
        noise = {"global": random, "own": self.rng, "fresh": np.random.default_rng()}[self.source].random()
        return np.float32(noise + self.offset * (self.source != "fresh")), self.offset * (self.source == "fresh")


@pytest.mark.parametrize("source", ["global", "own", "fresh"])
def test_augmented_data_are_told_apart(tmp_path, source):
    def run(offset, epochs):
        trainer = new_trainer(lambda model, x, y: mean_loss(model, x), max_epochs=epochs, checkpoint_dir=tmp_path)
        return trainer.run(DataLoader(Jittered(offset, source), 2))

    assert (len(run(0, 1)), len(run(0, 2))) == (1, 2)
    with pytest.raises(TrainingError, match="training set's augmented contents"):
        run(9, 3)


def test_without_a_folder_other_data_are_trained_on_or_refused():
    trainer = stopping_every(3, new_trainer(learning_rate=0, max_epochs=2))
    trainer.run(batches_of([1, 1]), batches_of([1]))
    assert trainer.run(batches_of([5, 7]), batches_of([9]))[-1] == {"epoch": 2, "loss": 6, "valid_loss": 9}
    assert trainer.best_epoch == 2
    with pytest.raises(TrainingError, match=r"has finished.*training set's contents"):
        trainer.run(batches_of([3, 3]))
