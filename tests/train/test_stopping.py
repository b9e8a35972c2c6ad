"""The best weights, patience, the ways out, callbacks and controllers."""

import math

import numpy as np
import pytest

import pydl
from pydl.errors import ArgumentError, DTypeError, TrainingError
from pydl.optim import lr_scheduler
from pydl.train import (
    Controller,
    ExponentialLearningRateAnnealer,
    LearningRateAnnealer,
    Schedule,
    ScheduledLearningRateAnnealer,
    SimpleScheduler,
    TrainingValidator,
)
from support.processes import run_python
from support.training import Offset, batches_of, mean_loss, new_trainer, scripted


@pytest.mark.parametrize("costs", [[1.0] * 8, [-1.0] * 8, [-1 + n * 1e-6 for n in range(8)], [-1, -1.00005, -1, -9]])
def test_patience_whatever_the_sign(costs):
    trainer, sets = scripted(costs, patience=2, min_improvement=1e-4)
    assert (len(trainer.run(*sets)), trainer.best_epoch, trainer.stop_reason) == (3, 1, "patience")


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_nan_is_never_the_best(bad):
    trainer, sets = scripted([bad, 0.9, 0.5, bad, 0.7])
    assert trainer.run(*sets)[2]["test_loss"] == -3
    assert (trainer.best_cost, trainer.best_epoch, trainer.model.value.item()) == (0.5, 3, -3)
    trainer.model.value.detach().zero_()
    assert trainer.best_params["value"].item() == -3


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("reason", "options", "callback"),
    [
        ("max_epochs", {"max_epochs": 4}, None),
        ("patience", {"patience": 2}, None),
        ("controller", {}, None),
        ("closed", {}, None),
        ("requested", {}, lambda trainer: trainer.stop()),
        ("error", {}, lambda trainer: throw(TrainingError("no"))),
    ],
)
def test_every_way_out_restores_and_tests_the_best(reason, options, callback):
    trainer, sets = scripted([5, 1, 2, 3, 4, 5, 6], **options)
    trainer.add_epoch_callback(lambda trainer: callback and trainer.epoch == 4 and callback(trainer))
    try:
        for row in trainer.train(*sets, controllers=[SimpleScheduler(4)] * (reason == "controller")):
            if reason == "closed" and row["epoch"] == 4:
                break
    except TrainingError:
        assert reason == "error"
    assert (trainer.stop_reason, trainer.model.value.item()) == (reason, -2)
    assert trainer.history[1] == {"epoch": 2, "loss": -1, "valid_loss": 1, "test_loss": -2}
    assert trainer.history[-1] == {"epoch": 4, "loss": -3, "valid_loss": 3}


def test_the_last_weights_can_be_kept():
    trainer, sets = scripted([1, 2], save_best_parameters=False)
    assert trainer.run(*sets)[-1]["test_loss"] == -2


def test_frequencies(capsys):
    frequencies = {"validation_frequency": 2, "test_frequency": 3, "monitor_frequency": 4}
    trainer, sets = scripted([7, 6, 5, 4, 3, 2, 1], progress=True, **frequencies)
    history = trainer.run(*sets)
    assert [row["epoch"] for row in history if "valid_loss" in row] == [2, 4, 6, 7]
    assert [row["epoch"] for row in history if "test_loss" in row] == [3, 6, 7]
    lines = [line.split(":")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines[:2] == ["epoch 4", "final, from epoch 7"]


def test_evaluating_by_hand_leaves_the_best_alone():
    trainer, sets = scripted([1, 2, 3], max_epochs=2)
    trainer.add_iter_callback(lambda trainer: trainer.evaluate(sets[2]))
    trainer.run(*sets)
    assert (trainer.best_cost, trainer.model.value.item()) == (1, -1)


def test_a_run_always_has_an_end():
    assert len(pydl.Trainer(Offset(), mean_loss, progress=False).run(batches_of([0]))) == 10
    with pytest.raises(ArgumentError, match="nothing would end"):
        new_trainer(max_epochs=None).run(batches_of([0]))


def test_callbacks_last_cost_and_skip():
    trainer, seen = new_trainer(max_epochs=3, learning_rate=0), []
    trainer.add_iter_callback(lambda trainer: seen.append(trainer.last_cost))
    trainer.add_iter_callback(lambda trainer: trainer.step == 1 and trainer.skip(1))
    trainer.add_epoch_callback(lambda trainer: seen.append(f"end {trainer.epoch}"))
    trainer.skip(4)
    history = trainer.run(batches_of([1, 2, 3]))
    assert seen == ["end 1", 2, "end 2", 1, 2, 3, "end 3"]
    assert history == [{"epoch": 1}, {"epoch": 2, "loss": 2}, {"epoch": 3, "loss": 2}]


def test_one_object_can_offer_the_three_sets():
    class Data:
        test_set = batches_of([3])

        def train_set(self):
            yield from batches_of([1])

        def valid_set(self):
            return batches_of([2])

    history = new_trainer(max_epochs=2, learning_rate=0).run(Data())
    assert history[0] == {"epoch": 1, "loss": 1, "valid_loss": 2, "test_loss": 3}


@pytest.mark.parametrize(("options", "averages"), [({}, [-1.5, -2.5]), ({"averaging_start": 2}, [-2, -3.5])])
def test_the_average_is_evaluated_and_kept_but_not_trained(options, averages):
    trainer, zero = new_trainer(max_epochs=2, weight_averaging=1, **options), batches_of([0])
    history = trainer.run(zero * 2, zero, zero)
    assert [row["loss"] for row in history] == [-0.5, -2.5]
    assert [row["valid_loss"] for row in history] == averages
    assert history[-1]["test_loss"] == trainer.model.value.item() == averages[-1]


def test_a_moving_average_without_validation():
    trainer = new_trainer(weight_averaging=0.5)
    trainer.run(batches_of([0] * 4))
    assert trainer.model.value.item() == -((1.5 + 3) / 2 + 4) / 2


@pytest.mark.parametrize("record_free_params", [False, True])
def test_auto_save_has_the_best(tmp_path, record_free_params):
    trainer, sets = scripted([2, 1, 3], auto_save=tmp_path / "new/best", record_free_params=record_free_params)
    trainer.run(*sets)
    other = new_trainer()
    other.load_params(tmp_path / "new/best")
    assert (other.model.value.item(), other.epoch) == (-2, 2 * record_free_params)
    assert (list(pydl.load(tmp_path / "new/best")) == ["value"]) != record_free_params


def test_saving_without_a_validation_set_saves_the_present_weights(tmp_path):
    trainer = new_trainer(max_epochs=3, record_free_params=False, auto_save=tmp_path / "auto")
    trainer.run(batches_of([0]))
    trainer.save_params(tmp_path / "params")
    assert [pydl.load(tmp_path / name)["value"].item() for name in ("auto", "params")] == [-3, -3]
    assert trainer.model.value.item() == -3


def rates_and_values(trainer, sets, controller):
    """After each epoch."""
    return [(trainer.learning_rate, trainer.model.value.item()) for _ in trainer.train(*sets, controllers=[controller])]


def test_learning_rate_annealer():
    trainer, sets = scripted([2, 1] + [3] * 9, patience=None)
    expected = [(1, -1), (1, -2), (1, -3), (0.5, -2), (0.5, -2.5), (0.25, -2), (0.25, -2.25), (0.25, -2.5)]
    assert rates_and_values(trainer, sets, LearningRateAnnealer(patience=2, anneal_times=2)) == expected


def test_going_back_to_the_best_takes_the_optimizer_back_too():
    trainer, sets = scripted([1, 2], method="momentum")
    trainer.run(*sets, controllers=[LearningRateAnnealer(patience=1)])
    assert trainer.optimizer.state[trainer.model.value]["momentum_buffer"].item() == 1


@pytest.mark.parametrize(
    ("rollback", "values"), [(False, [-1, -2, -2.5, -3, -3.25]), (True, [-1, -1, -1.5, -1, -1.25])]
)
def test_scheduled_annealer(rollback, values):
    seen = rates_and_values(*scripted(range(9)), ScheduledLearningRateAnnealer(2, 5, 2, rollback=rollback))
    assert seen == list(zip([1, 0.5, 0.5, 0.25, 0.25], values, strict=True))


def test_exponential_annealer():
    trainer = new_trainer()
    trainer.run(batches_of([0] * 4), controllers=[ExponentialLearningRateAnnealer(2, min_lr=0.375)])
    assert trainer.model.value.item() == -(1 + 0.5 + 0.375 + 0.375)


def test_training_validator(tmp_path):
    validator = TrainingValidator(2, "test", criteria="near", smaller_is_better=False, save_path=tmp_path / "best")
    trainer = new_trainer(lambda model, x: {"loss": mean_loss(model, x), "near": -(model.value + 4).abs()})
    trainer.run(batches_of([0] * 7), test_set=batches_of([10]), controllers=[validator])
    assert [list(row.values()) for row in validator.history] == [[2, 8, -2], [4, 6, 0], [6, 4, -2]]
    assert (pydl.load(tmp_path / "best")["value"].item(), trainer.best_epoch) == (-4, 0)


@pytest.mark.parametrize(
    ("build", "rates"),
    [
        (lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5), [0.5, 0.25, 0.125]),
        (lambda optimizer: Schedule(lr_scheduler.ExponentialLR(optimizer, 0.5), every="step"), [1 / 4, 1 / 16, 1 / 64]),
        (lambda optimizer: lr_scheduler.CyclicLR(optimizer, 0, 8, 8, cycle_momentum=False), [2, 4, 6]),
        (lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0), [1, 0.5, 0.5]),
    ],
)
def test_schedulers(build, rates):
    trainer, (train_set, valid_set, _) = scripted([2, 3, 1])
    seen = rates_and_values(trainer, (train_set * 2, valid_set), build(trainer.optimizer))
    assert [rate for rate, _ in seen] == rates


def test_a_controller_can_stop_within_an_epoch_and_that_stands(tmp_path):
    class Steps(Controller):
        def after_step(self, trainer):
            return trainer.step == 2

    for _ in range(2):
        trainer = new_trainer(checkpoint_dir=tmp_path)
        assert trainer.run(batches_of([0] * 5), controllers=[Steps()]) == []
        assert (trainer.stop_reason, trainer.model.value.item()) == ("controller", -2)


def test_a_functions_stop_stands_until_the_function_changes(tmp_path):
    def stop_at(epoch):
        return lambda trainer, row: row["epoch"] == epoch

    for epoch in (2, 2, 4):
        trainer = new_trainer(max_epochs=9, checkpoint_dir=tmp_path)
        assert len(trainer.run(batches_of([0]), controllers=[stop_at(epoch)])) == epoch


def test_a_controllers_numbers_may_be_numpys(tmp_path):
    for epoch in np.array([2, 2, 4]):
        trainer = new_trainer(max_epochs=9, checkpoint_dir=tmp_path)
        controllers = [SimpleScheduler(epoch), ExponentialLearningRateAnnealer(np.float32(2))]
        assert len(trainer.run(batches_of([0]), controllers=controllers)) == epoch


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (LearningRateAnnealer, "needs a validation set"),
        (TrainingValidator, "no 'valid' set"),
        (lambda: SimpleScheduler, "must be a Controller"),
        (lambda: SimpleScheduler(0), "at least 1"),
        (lambda: lr_scheduler.StepLR(new_trainer().optimizer, 1), "another optimizer"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises((ArgumentError, DTypeError), match=message):
        new_trainer().run(batches_of([0]), controllers=[build()])


@pytest.mark.parametrize(
    ("options", "epoch"),
    [
        ({"best_by": "valid_accuracy"}, 3),
        ({"best_by": "valid_accuracy", "smaller_is_better": True}, 1),
        ({"best_by": "score", "smaller_is_better": False}, 3),
        ({"best_by": "loss"}, 5),
    ],
)
def test_the_best_by_a_monitor_or_a_callbacks_figure(options, epoch, tmp_path):
    def loss(model, x):
        return {"loss": mean_loss(model, x), "accuracy": -(model.value + 3).abs()}

    for epochs in (4, 5):
        trainer = new_trainer(loss, max_epochs=epochs, checkpoint_dir=tmp_path, **options)
        trainer.add_epoch_callback(lambda trainer: trainer.history[-1].update(score=-abs(trainer.epoch - 3)))
        history = trainer.run(batches_of([0]), batches_of([0]))
    assert (trainer.best_epoch, trainer.model.value.item()) == (epoch, -epoch)
    assert trainer.best_cost == history[epoch - 1][options["best_by"]]


def test_a_callbacks_figure_is_of_the_average_and_ends_patience_without_a_validation_set():
    trainer = new_trainer(best_by="f1", weight_averaging=1, patience=2, max_epochs=None)
    trainer.add_epoch_callback(lambda trainer: trainer.history[-1].update(f1=-abs(trainer.model.value.item() + 2)))
    assert [row["f1"] for row in trainer.run(batches_of([0]))] == [-1, -0.5, 0, -0.5, -1]
    assert (trainer.stop_reason, trainer.model.value.item()) == ("patience", -2)


@pytest.mark.parametrize("has_callback", [False, True])
def test_a_figure_that_no_epoch_has_is_named(has_callback):
    trainer, sets = scripted([1, 2], best_by="valid_acc")
    if has_callback:
        trainer.add_epoch_callback(id)
    with pytest.raises(ArgumentError, match="'valid_acc', but the epochs have only epoch, loss, valid_loss"):
        trainer.run(*sets)


def test_a_keyboard_interrupt_from_a_callback_is_not_swallowed():
    trainer, sets = scripted([1, 2])
    trainer.add_epoch_callback(lambda trainer: trainer.epoch == 2 and throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        trainer.run(*sets)
    assert (trainer.stop_reason, trainer.model.value.item()) == ("interrupted", -1)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("trainer.run(data)", 143), ("for _ in trainer.train(data): break", -15)],
)
def test_sigterm_ends_the_process(ending, status, tmp_path):
    code = f"""if True:
        import signal, pydl
        trainer = pydl.Trainer(pydl.nn.Linear(1, 1), lambda m, x: m(x).mean(), checkpoint_dir={str(tmp_path)!r})
        trainer.add_epoch_callback(lambda _: signal.raise_signal(signal.SIGTERM))
        data = [pydl.ones(1, 1)]
        {ending}
        print("It went on.")"""
    process = run_python("-c", code)
    assert (process.returncode, process.stdout) == (status, "")
    assert pydl.load(tmp_path / "checkpoint.safetensors")["epoch"] == 1


@pytest.mark.parametrize(("name", "expected"), [("f1_macro", False), ("valid_top5_acc", False), ("acc_loss", True)])
def test_a_score_is_known_by_its_name(name, expected):
    assert pydl.TrainerConfig(best_by=name).smaller_is_better is expected


def test_a_figure_from_the_callers_turn_is_judged():
    trainer, sets = scripted([1, 2, 3], best_by="score")
    for row in trainer.train(*sets):
        row["score"] = abs(row["epoch"] - 2)
    assert trainer.model.value.item() == -2


def test_params_that_a_callback_saves_beside_the_average_are_the_live_ones(tmp_path):
    trainer = new_trainer(best_by="f1", weight_averaging=1)
    trainer.add_epoch_callback(lambda trainer: trainer.history[-1].update(f1=1) or trainer.save_params(tmp_path / "p"))
    trainer.run(batches_of([0, 0]))
    saved = pydl.load(tmp_path / "p")
    assert (saved["model"]["value"].item(), saved["average"]["averages"][0].item()) == (-2, -1.5)


def test_an_error_in_an_epoch_callback_does_not_cost_the_schedule_a_step():
    trainer, data = new_trainer(max_epochs=3), batches_of([0])
    trainer.add_epoch_callback(lambda trainer: 1 / (trainer.epoch - 2))
    schedule = [lr_scheduler.ExponentialLR(trainer.optimizer, 0.5)]
    with pytest.raises(ZeroDivisionError):
        trainer.run(data, controllers=schedule)
    trainer.run(data, controllers=schedule)
    assert trainer.model.value.item() == -1.75


def test_a_process_that_a_callback_forks_can_be_terminated():
    code = """if True:
        import multiprocessing, time, pydl
        def fork(trainer):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
            child.start(), time.sleep(0.3), child.terminate(), child.join()
            print(child.exitcode)
        trainer = pydl.Trainer(pydl.nn.Linear(1, 1), lambda m, x: m(x).mean(), max_epochs=1)
        trainer.add_epoch_callback(fork)
        trainer.run([pydl.ones(1, 1)])"""
    assert run_python("-c", code).stdout == "-15\n"
