"""Each example counts once an epoch, whoever else reads the set and whatever it draws."""

import math

import numpy as np
import pytest

import pydl
from pydl import Trainer, nn
from pydl.errors import TrainingError
from pydl.io import ShardBatches, convert
from pydl.train import TrainingValidator
from pydl.utils.data import DataLoader, IterableDataset
from support.sets import BATCH, EXAMPLES, SETS, STEPS, Cursor, as_they_come, in_batches, seed_all

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

MORE_SETS = {
    "persistent workers": lambda rng: DataLoader(
        range(EXAMPLES), BATCH, shuffle=True, num_workers=1, persistent_workers=True
    ),
    "shards": None,
}


class Tally(nn.Module):
    """The count of each example is part of the model, so that it goes wherever the weights go."""

    def __init__(self):
        super().__init__()
        self.layer, self.dropout = nn.Linear(1, 1), nn.Dropout(0.5)
        self.register_buffer("uses", pydl.zeros(EXAMPLES))

    def forward(self, numbers):
        if self.training:
            self.uses.index_add_(0, numbers, pydl.ones(len(numbers)))
        return {"loss": self.dropout(self.layer(numbers.float()[:, None])).mean(), "number": numbers.float().mean()}


def tally_trainer(loss=Tally.forward, **options):
    return Trainer(Tally(), loss, {"max_epochs": 2, "progress": False, "save_best_parameters": False} | options)


@pytest.fixture(params=[*SETS, *MORE_SETS])
def make_set(request, tmp_path):
    if request.param == "shards":
        convert(tmp_path / "shards", range(EXAMPLES), records_per_shard=5)
        return lambda rng: ShardBatches(tmp_path / "shards", BATCH, shuffle=True)
    return (SETS | MORE_SETS)[request.param]


@pytest.mark.parametrize("reader", ["validator", "callback", "look"])
def test_other_readers_disturb_nothing(make_set, reader, tmp_path, caplog):
    for stop in (3, STEPS, STEPS + 2, None):
        batches = make_set(seed_all(stop or 0))
        trainer, validator = tally_trainer(checkpoint_dir=tmp_path / "run"), TrainingValidator(2, "train")
        if reader == "callback":
            trainer.add_iter_callback(lambda trainer, batches=batches: trainer.step % 2 or list(batches))
        if reader == "look":
            trainer.add_iter_callback(lambda trainer, batches=batches: trainer.step == 2 and next(iter(batches)))
        trainer.add_iter_callback(lambda trainer, stop=stop: trainer.step == stop and trainer.stop())
        trainer.run(batches, controllers=[validator] * (reader == "validator"))
    assert (trainer.model.uses.tolist(), trainer.step, caplog.text) == ([2] * EXAMPLES, 2 * STEPS, "")
    assert [row["number"] for row in validator.history] == [pytest.approx(11.5)] * STEPS * (reader == "validator")


def test_a_look_in_a_resumed_pass_is_not_taken_for_the_place(make_set, tmp_path):
    for stop in (1, 3, None):
        trainer, batches = tally_trainer(checkpoint_dir=tmp_path / "run"), make_set(seed_all(0))
        trainer.add_iter_callback(lambda trainer, batches=batches: trainer.step == 2 and next(iter(batches)))
        trainer.add_iter_callback(lambda trainer, stop=stop: trainer.step == stop and trainer.stop())
        trainer.run(batches)
    assert trainer.model.uses.tolist() == [2] * EXAMPLES


def test_a_look_between_epochs_costs_no_example(make_set, tmp_path):
    for epochs in (1, 3):
        trainer, batches = tally_trainer(max_epochs=epochs, checkpoint_dir=tmp_path / "run"), make_set(seed_all(0))
        trainer.add_epoch_callback(lambda _, batches=batches: next(iter(batches)))
        trainer.run(batches)
    assert trainer.model.uses.tolist() == [3] * EXAMPLES


def test_a_rollback_in_the_first_epoch(make_set, caplog):
    def loss(model, numbers):
        return model(numbers)["loss"] * (math.nan if 1 <= trainer.step < 3 else 1)

    trainer, batches = tally_trainer(loss, max_skipped_steps=1), make_set(seed_all(0))
    if not isinstance(batches, Cursor):  # Its place is the caller's to set, until the run begins.
        next(iter(batches))
    trainer.run(batches)
    assert (trainer.model.uses.tolist(), caplog.text.count("Rolling back")) == ([2] * EXAMPLES, 1)


@pytest.mark.parametrize("has_folder", [False, True])
def test_a_set_that_is_made_anew_for_each_call(make_set, has_folder, tmp_path):
    trainer = tally_trainer(checkpoint_dir=tmp_path / "run" if has_folder else None)
    trainer.add_iter_callback(lambda trainer: trainer.step % 5 or trainer.stop())
    for _ in range(3):
        trainer.run(make_set(seed_all(0)))
    assert (trainer.model.uses.tolist(), trainer.stop_reason) == ([2] * EXAMPLES, "max_epochs")


@pytest.mark.parametrize("has_folder", [False, True])
@pytest.mark.parametrize("place", ["loss", "set", "validation"])
def test_after_an_exception_the_same_trainer_goes_on(place, has_folder, tmp_path):
    def fail(here):
        calls[here] = calls.get(here, 0) + 1
        if here == place and calls[here] == 4:
            raise OSError("Once only")

    def loss(model, numbers):
        result = model(numbers)
        fail("loss" if model.training else "validation")
        return result

    class Unreliable:
        def __iter__(self):
            for batch in in_batches(range(EXAMPLES)):
                fail("set")
                yield batch

    calls, sets = {}, (Unreliable(), in_batches(range(EXAMPLES)))
    trainer = tally_trainer(loss, gradient_accumulation=2, checkpoint_dir=tmp_path if has_folder else None)
    with pytest.raises(OSError, match="Once only"):
        trainer.run(*sets)
    assert [row["number"] for row in trainer.run(*sets)] == [11.5, 11.5]
    assert trainer.model.uses.tolist() == [2] * EXAMPLES


class Unseeded(IterableDataset):
    def __iter__(self):
        return iter(np.random.default_rng().permutation(EXAMPLES).tolist())


class UnseededBatches:
    def __iter__(self):
        return as_they_come(Unseeded())


@pytest.mark.parametrize("make", [UnseededBatches, lambda: DataLoader(Unseeded(), BATCH)])
def test_an_epoch_whose_order_cannot_be_had_again_begins_again(make, tmp_path, caplog):
    for stop in (4, STEPS + 3, None):
        trainer = tally_trainer(checkpoint_dir=tmp_path)
        trainer.add_iter_callback(lambda trainer, stop=stop: trainer.step == stop and trainer.stop())
        trainer.run(make())
    assert (trainer.model.uses.tolist(), trainer.step) == ([2] * EXAMPLES, 2 * STEPS)
    assert caplog.text.count("begins again") == 2


def test_a_list_that_is_shuffled_within_an_epoch(tmp_path):
    for stop in (4, None):
        trainer, batches = tally_trainer(checkpoint_dir=tmp_path), in_batches(range(EXAMPLES))
        trainer.add_iter_callback(lambda _, batches=batches: np.random.shuffle(batches))
        trainer.add_iter_callback(lambda trainer, stop=stop: trainer.step == stop and trainer.stop())
        trainer.run(batches)
    assert trainer.model.uses.tolist() == [2] * EXAMPLES


def test_what_a_callback_sets_on_purpose_stays():
    trainer, batches = tally_trainer(), Cursor()
    batches.difficulty = 0
    trainer.add_iter_callback(lambda trainer: setattr(batches, "difficulty", trainer.step))
    trainer.run(batches)
    assert batches.difficulty == 2 * STEPS


class Numbers(IterableDataset):
    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        return iter(self.numbers)


class Backwards(Cursor):
    def __iter__(self):
        return (batch.flip(0) for batch in super().__iter__())


@pytest.mark.parametrize(
    "sets", [(Cursor(), Backwards()), (DataLoader(Numbers(range(8)), 2), DataLoader(Numbers(range(1, 9)), 2))]
)
def test_other_data_in_a_set_that_can_only_be_read_are_refused(sets, tmp_path):
    tally_trainer(checkpoint_dir=tmp_path).run(sets[0])
    with pytest.raises(TrainingError, match="different data"):
        tally_trainer(checkpoint_dir=tmp_path).run(sets[1])
