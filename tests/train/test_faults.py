"""NaN, infinity and running out of memory."""

import math

import numpy as np
import pytest

import pydl
from pydl import Trainer, nn
from pydl.errors import OutOfMemoryError, ShapeError, TrainingError
from pydl.optim.lr_scheduler import LambdaLR
from pydl.train import Schedule
from support.training import (
    assert_same_weights,
    batches_of,
    bytes_of,
    in_batches,
    mean_loss,
    new_tagger,
    new_trainer,
    tagging_data,
    tagging_loss,
)

METHODS = ["sgd", "momentum", "adagrad", "finetuning_adagrad", "adadelta", "rmsprop", "adam", "adamw"]
METHODS += ["adamax", "asgd", "nadam", "radam"]
FAULTS = {
    "NaN loss": lambda value: value * math.nan,
    "infinite loss": lambda value: value + math.inf,
    "NaN gradient": lambda value: (value - value.detach()).abs().sqrt(),
    "infinite gradient": lambda value: (value - value.detach()).sqrt(),
    "gradient whose square overflows": lambda value: (value - value.detach()) * 1e25,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_batch_is_skipped_as_if_it_were_not_there(method, fault, caplog):
    def loss(model, x):
        return FAULTS[fault](model.value) if x.item() < 0 else ((x + model.value) ** 2).mean()

    trainer, clean = (new_trainer(loss, method=method, learning_rate=0.1, max_epochs=2) for _ in range(2))
    assert trainer.run(batches_of([-1, 3, -1, 2])) == clean.run(batches_of([3, 2]))
    assert bytes_of(trainer.model) == bytes_of(clean.model)
    assert "Batch 3 of epoch 2 has a loss of" in caplog.text


def test_a_bad_batch_leaves_running_statistics_and_carried_state_clean():
    def loss(model, x, state=None):
        model.total += x.sum()
        return {"loss": mean_loss(model, x) + (0 if state is None else state), "state": x.sum()}

    trainer = new_trainer(loss)
    trainer.model.register_buffer("total", pydl.zeros(()))
    trainer.run(batches_of([1, math.nan, 2]))
    assert (trainer.model.total.item(), trainer.model.value.item()) == (3, -2)


def test_a_bad_batch_leaves_a_wide_batch_norm_clean():
    batches = [(pydl.full((2, 20_000), value),) for value in (math.nan, 1.0)]
    model = nn.BatchNorm1d(20_000)
    Trainer(model, lambda model, x: model(x).mean(), max_epochs=1).run(batches)
    np.testing.assert_allclose(model.running_mean.numpy(), 0.1)


def test_a_step_above_the_tolerance_is_reported(caplog):
    new_trainer(gradient_tolerance=0.5).run(batches_of([1]))
    assert "norm of 1 is above `gradient_tolerance`" in caplog.text


@pytest.mark.parametrize("has_scheduler", [False, True])
def test_divergence_rolls_back_and_lowers_the_rate(has_scheduler, caplog):
    """At a rate above 1 each step overshoots by more than the last. There is no validation set."""
    trainer = new_trainer(lambda model, x: ((x + model.value) ** 2).mean(), learning_rate=6, max_epochs=8)
    controllers = [Schedule(LambdaLR(trainer.optimizer, lambda step: 1), every="step")] * has_scheduler
    history = trainer.run(batches_of([3] * 10), controllers=controllers)
    assert (trainer.learning_rate, trainer.model.value.item()) == (6 / 2 / 4, pytest.approx(-3))
    assert [row["epoch"] for row in history] == list(range(1, 9))
    assert caplog.text.count("Rolling back") == 2


@pytest.mark.parametrize("method", ["rmsprop", "adam"])
def test_a_rollback_restores_the_optimizers_state(method):
    def loss(model, x):
        return ((x + model.value) ** 2).mean() * (math.nan if 12 <= trainer.step < 17 else 1)

    trainer, data = new_trainer(loss, method=method, max_epochs=2), batches_of(range(10))
    clean = new_trainer(lambda model, x: ((x + model.value) ** 2).mean(), method=method, max_epochs=2)
    halve = [lambda trainer, row: trainer.scale_learning_rate(0.5)]
    assert trainer.run(data) == clean.run(data, controllers=halve)
    assert bytes_of(trainer.model) == bytes_of(clean.model)


@pytest.mark.parametrize(("values", "batch"), [([math.nan], 1), ([0, 0] + [math.nan] * 9, 7)])
def test_a_fault_that_persists_ends_in_an_error_that_names_the_batch(tmp_path, values, batch):
    epochs = []
    trainer = new_trainer(checkpoint_dir=tmp_path, checkpoint_every=1)
    with pytest.raises(TrainingError, match=f"batch {batch} of epoch 1 has a loss of nan.* after 4 rollbacks"):
        trainer.run(batches_of(values), controllers=[lambda trainer, row: epochs.append(row)])
    assert (epochs, trainer.model.value.item(), trainer.stop_reason) == ([], 0, "error")
    assert math.isfinite(pydl.load(tmp_path / "checkpoint.safetensors")["model"]["value"])


def test_no_checkpoint_or_result_holds_a_weight_that_overflowed(tmp_path, monkeypatch):
    options = {"learning_rate": 1e30, "checkpoint_dir": tmp_path, "checkpoint_every": 1}
    trainer, saved = new_trainer(lambda model, x: model.value * 1e18, **options), []
    monkeypatch.setattr(trainer._writer, "write", lambda path, state, previous: saved.append(state["model"]["value"]))
    with pytest.raises(TrainingError, match="weights are not finite after batch 2"):
        trainer.run(batches_of([0, 0]))
    assert {value.item() for value in saved} == {trainer.model.value.item()} == {0}


class FailsGoingBack(pydl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        raise MemoryError


def limited_to(size, in_backward=False, sizes=None):
    def loss(model, x, y, state=None):
        ([] if sizes is None else sizes).append(len(x))
        if len(x) > size and not in_backward:
            raise MemoryError
        result = tagging_loss(model, x, y, state)
        return result | {"loss": FailsGoingBack.apply(result["loss"])} if len(x) > size else result

    return loss


def trained_tagger(loss, size=7, count=35, **options):
    options = {"max_epochs": 2, "hidden_l2": 0.1, "gradient_clipping": 0.5, "progress": False} | options
    trainer = Trainer(new_tagger(dropout=0).double(), loss, method="momentum", learning_rate=0.3, **options)
    batches = in_batches(tagging_data(count), size)
    return trainer, trainer.run(batches, batches)


@pytest.mark.parametrize("size", [1, 3, 4])
@pytest.mark.parametrize("in_backward", [False, True])
@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_split_batch_gives_the_step_of_the_whole(size, in_backward, accumulation):
    whole, expected = trained_tagger(tagging_loss, gradient_accumulation=accumulation)
    trainer, history = trained_tagger(limited_to(size, in_backward), gradient_accumulation=accumulation)
    assert_same_weights(trainer.model, whole.model, 1e-12)
    assert (history, trainer.step) == ([pytest.approx(row) for row in expected], whole.step)


def test_whole_batches_are_tried_again_after_thirty_steps():
    sizes = []
    trained_tagger(limited_to(1, sizes=sizes), 2, 80, max_epochs=1)
    assert sizes[:65] == [2, *[1] * 62, 2, 1]


def test_one_example_that_does_not_fit_is_an_error():
    with pytest.raises(OutOfMemoryError, match="cannot be split further"):
        trained_tagger(limited_to(0))


def test_items_are_cut_along_their_own_dimensions():
    seen = []

    def loss(model, x, names, table, extras):
        if x.size(1) > 2:
            raise MemoryError
        seen.append((x.tolist(), names, table.tolist(), extras["y"].tolist(), extras["flag"]))
        return x.mean() + model.value

    batch = np.array([[1.0, 2, 6]]), ["a", "b", "c"], np.arange(3), {"y": pydl.tensor([7, 8, 9]), "flag": True}
    assert new_trainer(loss, batch_dim=(1, 0, None, 0)).run([batch]) == [{"epoch": 1, "loss": 3}]
    assert seen == [([[1, 2]], ["a", "b"], [0, 1, 2], [7, 8], True), ([[6]], ["c"], [0, 1, 2], [9], True)]
    with pytest.raises(ShapeError, match="give `split_batch`"):
        new_trainer(loss, batch_dim=1).run([batch])


def test_the_users_own_split():
    def loss(model, numbers):
        if len(numbers) > 1:
            raise MemoryError
        return {"loss": (model.value - numbers[0]) ** 2, "weight": 1}

    def split_batch(batch):
        return [(part,) for part in (batch[0][:1], batch[0][1:]) if part]

    trainer = new_trainer(loss, split_batch=split_batch, learning_rate=0.5)
    assert trainer.run([([1, 2, 6],)]) == [{"epoch": 1, "loss": pytest.approx(41 / 3)}]
    assert trainer.model.value.item() == 3


def test_accumulation_weights_each_batch_by_its_targets():
    def loss(model, x, y):
        return {name: value for name, value in tagging_loss(model, x, y).items() if name != "state"}

    whole, expected = trained_tagger(loss, 12, 29)
    trainer, history = trained_tagger(loss, 4, 29, gradient_accumulation=3)
    assert_same_weights(trainer.model, whole.model, 1e-12)
    assert history == [pytest.approx(row) for row in expected]


def test_accumulation_passes_over_a_batch_with_no_targets():
    trainer = new_trainer(
        lambda model, y: nn.functional.cross_entropy(pydl.stack([model.value, pydl.zeros(())])[None], y),
        gradient_accumulation=2,
    )
    assert trainer.run([pydl.tensor([-100]), pydl.tensor([0])])[0]["loss"] == pytest.approx(math.log(2))
    assert trainer.model.value.item() == 0.5


EMPTY_TERMS = {
    "ignored targets": lambda logits: nn.functional.cross_entropy(logits, pydl.tensor([-100])),
    "weighted": lambda logits: nn.functional.cross_entropy(logits, pydl.tensor([-100]), pydl.ones(2)),
    "no elements": lambda logits: nn.functional.mse_loss(logits[:0], pydl.zeros(0, 2)),
    "a plain mean": lambda logits: logits[logits > 99].mean(),
}


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("name", EMPTY_TERMS)
def test_a_batch_with_an_empty_term_is_used_and_a_real_nan_shows(name, accumulation, caplog):
    def loss(model, x):
        rare = EMPTY_TERMS[name](model.value.expand(1, 2))
        return {"loss": mean_loss(model, x) + rare, "rare": rare, "percent": 100 * rare.item(), "zero": 0.0}

    trainer, data = new_trainer(loss, gradient_accumulation=accumulation), batches_of([5, 7])
    plain = new_trainer(lambda model, x: {"loss": mean_loss(model, x), "zero": 0.0}, gradient_accumulation=accumulation)
    assert (trainer.run(data, data), caplog.text) == (plain.run(data, data), "")
    assert math.isnan(trainer.evaluate(batches_of([1, math.nan]))["loss"])
    new_trainer(loss).run(batches_of([math.nan, 1]))
    assert "Batch 1 of epoch 1 has a loss of nan" in caplog.text
    assert EMPTY_TERMS[name](pydl.zeros(1, 2)).isnan()


def test_a_term_that_is_zero_beside_an_empty_one_still_counts():
    def loss(model, x):
        return nn.functional.l1_loss(x, 0 * model.value.expand(1)) + EMPTY_TERMS["no elements"](
            model.value.expand(1, 2)
        )

    assert new_trainer(loss).run(batches_of([0, 4]))[0]["loss"] == 2


WRITES = {
    "in place": lambda model, x: model.total.add_(x),
    "through .data": lambda model, x: model.total.data.add_(x),
    "through NumPy": lambda model, x: np.add(model.total.numpy(), x.item(), out=model.total.numpy()),
    "replaced": lambda model, x: setattr(model, "total", model.total + x),
    "grown": lambda model, x: setattr(model, "total", pydl.cat([model.total[:1], model.total]) + x),
}


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("fault", ["loss", "buffer", "tolerance"])
def test_a_bad_step_leaves_no_trace_in_a_buffer(write, size, fault):
    def loss(model, x):
        WRITES[write](model, x)
        return model.value * (x.sum() if fault != "buffer" else 1)

    trainer, bad = (
        new_trainer(loss, gradient_tolerance=50),
        {"loss": math.inf, "buffer": math.nan, "tolerance": 99}[fault],
    )
    trainer.model.register_buffer("total", pydl.zeros(size))
    trainer.run(batches_of([1, 2, 3, 4, 5, bad, 6]))
    assert trainer.model.total.tolist() == [21] * (size + 6 * (write == "grown"))


def test_a_running_variance_that_overflows_is_a_bad_step_and_a_mask_is_not(caplog):
    model = nn.BatchNorm1d(1)
    model.register_buffer("mask", pydl.tensor([0, -math.inf]))
    batches = [pydl.tensor([[0.0], [size]]) for size in (2, 1e21)]
    Trainer(model, lambda model, x: model(x).mean(), max_epochs=1, progress=False).run(batches)
    assert (model.running_var.item(), model.num_batches_tracked.item()) == (pytest.approx(1.1), 1)
    assert "`running_var`" in caplog.text


def test_a_bad_step_leaves_no_trace_in_a_buffer_of_the_loss():
    class Centred(nn.Module):
        def forward(self, model, x):
            return mean_loss(model, x + self.centre.add_(x.sum()))

    (loss := Centred()).register_buffer("centre", pydl.zeros(()))
    new_trainer(loss).run(batches_of([1, math.nan, 2]))
    assert loss.centre.item() == 3
