import io
import math
import re

import numpy as np
import pytest

import pydl
from pydl import Trainer, TrainerConfig, nn
from pydl.errors import TrainingError
from pydl.nn import functional as F
from pydl.train._report import progress as _progress
from support.modules import fill_weights
from support.training import Offset, batches_of, mean_loss, new_trainer


@pytest.mark.parametrize("method", ["adam", "sgd", "momentum"])
def test_it_matches_a_hand_written_loop(rng, method):
    def loss(model, x, y):
        logits = model(x)
        return {"loss": F.cross_entropy(logits, y), "accuracy": (logits.argmax(1) == y).float().mean()}

    def new_model():
        pydl.manual_seed(1)
        return nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.1), nn.Linear(8, 2))

    data = [(x, (x[:, 0] > x[:, 1]).astype(int)) for x in rng.standard_normal((8, 16, 2), np.float32)]
    config = TrainerConfig(method=method, learning_rate=0.1, max_epochs=4, gradient_clipping=0.5, progress=False)
    trainer = Trainer(new_model(), loss, config)
    history = trainer.run(data[:6], data[6:7], data[7:])

    model = new_model()
    options = {"momentum": 0.9} if method == "momentum" else {}
    optimizer = (pydl.optim.Adam if method == "adam" else pydl.optim.SGD)(model.parameters(), lr=0.1, **options)
    for batch in data[:6] * 4:
        optimizer.zero_grad()
        loss(model, *map(pydl.from_numpy, batch))["loss"].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    assert [p.tolist() for p in trainer.model.parameters()] == [p.tolist() for p in model.parameters()]
    assert [row["epoch"] for row in history] == [1, 2, 3, 4]
    assert list(history[0]) == ["epoch", "loss", "accuracy", "valid_loss", "valid_accuracy"]
    assert history[-1]["test_loss"] == loss(model.eval(), *map(pydl.from_numpy, data[7]))["loss"].item()
    assert history[-1]["loss"] < history[0]["loss"]


@pytest.mark.parametrize("size", [1, 2, 4, 5])
def test_a_small_last_batch_does_not_skew_the_mean(size):
    data = batches_of([1, 1, 1, 1, 6], size)
    (row,) = new_trainer(learning_rate=0).run(data, data)
    assert row == pytest.approx({"epoch": 1, "loss": 2, "valid_loss": 2})


def test_the_mean_over_many_batches():
    assert new_trainer(learning_rate=0).run(batches_of(range(601))) == [{"epoch": 1, "loss": 300}]


def test_batch_dim_and_weight_set_the_mean():
    data = [(pydl.ones(1, 4),), (pydl.full((1, 1), 6.0),)]
    assert new_trainer(batch_dim=1).evaluate(data) == {"loss": 2}
    assert new_trainer(lambda model, x: {"loss": x.mean(), "weight": x.sum()}).evaluate(data) == {"loss": 4}


@pytest.mark.parametrize("is_tree", [False, True])
def test_a_batch_with_every_target_ignored_is_not_divergence(is_tree):
    tree = fill_weights(nn.SoftmaxTree(2, pydl.Tree.huffman([1, 1])), weight=0, bias=0)

    def loss(model, y):
        return 2 * (tree.loss if is_tree else F.cross_entropy)(model.value.expand(len(y), 2), y)

    data = [pydl.tensor([-100, -100]), pydl.tensor([1, -100])]
    assert new_trainer(loss).run(data, data) == [
        pytest.approx({"epoch": 1, "loss": math.log(4), "valid_loss": math.log(4)})
    ]


def test_the_test_set_is_measured_even_if_no_epoch_is_left():
    data = batches_of([3], 1)
    assert new_trainer(max_epochs=np.int64(0)).run(data, test_set=data) == [{"epoch": 0, "test_loss": 3}]


def test_state_is_detached_carried_and_reset_for_each_pass():
    seen = []

    def loss(model, x, state=None):
        seen.append(None if state is None else (state[0].item(), state[0].requires_grad))
        return {"loss": mean_loss(model, x), "state": (x.sum() + 0 * model.value,)}

    new_trainer(loss, max_epochs=2).run(batches_of([3, 4], 1), batches_of([5], 1))
    assert seen == [None, (3, False), None] * 2


@pytest.mark.parametrize(
    "bad_loss", [lambda value: value * math.nan, lambda value: (value + 1).abs().sqrt()], ids=["loss", "gradient"]
)
def test_a_non_finite_step_stops_before_it_reaches_the_weights(bad_loss):
    trainer = new_trainer(
        lambda model, x: bad_loss(model.value) if x.item() else model.value, method="momentum", avoid_nan=False
    )
    with pytest.raises(TrainingError, match="batch 2 of epoch 1"):
        trainer.run(batches_of([0, 1], 1))
    assert trainer.model.value.item() == -1
    assert trainer.optimizer.state[trainer.model.value]["momentum_buffer"].item() == 1


def test_train_yields_each_epoch_and_controllers_stop_it():
    trainer, data = new_trainer(max_epochs=9), batches_of([0], 1)
    assert next(trainer.train(data)) == {"epoch": 1, "loss": 0}
    history = trainer.run(data, controllers=[lambda trainer, row: row["loss"] <= -2])
    assert history == [{"epoch": 1, "loss": 0}, {"epoch": 2, "loss": -1}, {"epoch": 3, "loss": -2}]


def test_a_given_optimizer_is_used_and_modes_are_restored():
    model = Offset().eval()
    optimizer = pydl.optim.SGD(model.parameters(), lr=3)
    Trainer(model, mean_loss, {"max_epochs": 1, "progress": False}, optimizer=optimizer).run(batches_of([0], 1))
    assert (model.value.item(), model.training) == (-3, False)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_speed_loss_and_time_left(monkeypatch, is_terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(_progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(_progress, "SECONDS_BETWEEN_REDRAWS", 0)
    new_trainer(progress=True).run(type("Tokens", (list,), {"unit": "tokens"})(batches_of([5, 5], 1)))
    assert re.search(r"epoch 1.* 50%.* left, [\d,]+ tokens/s, loss 5\.000", screen.getvalue())
    assert "epoch 1: loss 4.5, " in screen.getvalue()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: new_trainer(lr=0.1), "Did you mean 'learning_rate'"),
        (lambda: new_trainer(max_epoch=3), "Did you mean 'max_epochs'"),
        (lambda: new_trainer(method="newton"), "choose from"),
        (lambda: new_trainer(batch_dim=None), "batch_dim"),
        (lambda: new_trainer(batch_dim=(0, 0)).run(batches_of([1], 1)), "2 entries, but a batch has 1"),
        (lambda: new_trainer().run([]), r"no examples\.$"),
        (lambda: new_trainer(lambda model, x: {"loss": x, "epoch": 1}).run(batches_of([1], 1)), "'epoch' cannot"),
        (lambda: Trainer(Offset(), mean_loss, {"method": "sgd"}, optimizer=new_trainer().optimizer), "either"),
        (lambda: new_trainer(learning_rate=-1), "learning_rate"),
        (lambda: new_trainer(max_epochs=2).run(iter(batches_of([1], 1))), "re-iterable"),
        (lambda: new_trainer(lambda model, x: 1.0).run(batches_of([1], 1)), "must return a Tensor"),
        (lambda: new_trainer(lambda model, x: x).run(batches_of([1, 2], 2)), r"single number, not .* shape \(2,\)"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pydl.PydlError, match=message):
        mistake()


def test_a_criterion_given_as_the_loss_is_told_how_to_be_one():
    with pytest.raises(pydl.errors.DTypeError, match="lambda model, x, y"):
        pydl.Trainer(pydl.nn.Linear(1, 1), pydl.nn.MSELoss())


def test_a_dataset_in_place_of_its_loader_gets_a_notice(caplog):
    dataset = pydl.utils.data.TensorDataset(pydl.ones(2, 3))
    trainer = pydl.Trainer(pydl.nn.Linear(3, 1), lambda model, x: model(x).mean(), max_epochs=1, progress=False)
    trainer.run(pydl.utils.data.DataLoader(dataset), dataset)
    assert [message.split(",")[0] for message in caplog.messages] == ["Trainer: `valid_set` is a TensorDataset"]
