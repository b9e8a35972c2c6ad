"""What a run leaves on the disk, and what it must not destroy there."""

import json
import shutil

import pytest

import pydl
from pydl import Trainer, nn
from pydl.errors import FileAccessError
from pydl.tasks import train_lm
from pydl.train import TrainingValidator
from support.processes import run_python
from support.sets import SETS
from support.texts import write_text
from support.training import batches_of, new_trainer, scripted


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_copying_the_folder_from_a_callback_keeps_others_out(tmp_path):
    code = f"import pydl; pydl.Trainer(pydl.nn.Linear(1, 1), print, checkpoint_dir={str(tmp_path / 'run')!r}).run([])"
    trainer, errors = new_trainer(checkpoint_dir=tmp_path / "run"), []
    trainer.add_epoch_callback(lambda _: shutil.copytree(tmp_path / "run", tmp_path / "copy"))
    trainer.add_epoch_callback(lambda _: errors.append(run_python("-c", code).stderr))
    history = trainer.run(batches_of([1]))
    assert "another run is using this folder" in errors[0]
    assert new_trainer(checkpoint_dir=tmp_path / "copy").run(batches_of([1])) == history


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_a_reused_log_dir_keeps_every_run(tmp_path, has_checkpoints):
    def run(value, epochs):
        folder = tmp_path / str(value) if has_checkpoints else None
        return new_trainer(max_epochs=epochs, log_dir=tmp_path / "log", checkpoint_dir=folder).run(batches_of([value]))

    histories = [run(1, 3), run(2, 2), run(3, 1), run(1, 4)]
    names = ["metrics.earlier.jsonl", "metrics.earlier.2.jsonl", "metrics.earlier.3.jsonl", "metrics.jsonl"]
    assert [rows_in(tmp_path / "log" / name) for name in names] == histories


def test_two_runs_cannot_write_one_log_at_once(tmp_path):
    rows = new_trainer(max_epochs=2, log_dir=tmp_path).train(batches_of([0]))
    next(rows)
    with pytest.raises(FileAccessError, match="another run"):
        new_trainer(log_dir=tmp_path).run(batches_of([0]))
    rows.close()


def test_the_final_test_is_at_the_epoch_of_its_weights_until_the_run_goes_on(tmp_path):
    for epochs, tested in [(3, {2: -2}), (4, {4: -4})]:
        trainer, sets = scripted([2, 1, 3, 0], max_epochs=epochs, checkpoint_dir=tmp_path)
        history = trainer.run(*sets)
        assert {row["epoch"]: row["test_loss"] for row in history if "test_loss" in row} == tested
        assert rows_in(tmp_path / "metrics.jsonl") == history


def test_a_long_history_is_saved_whole_and_only_its_end_as_rows(tmp_path):
    def run(folder, epochs):
        validator = TrainingValidator(1, "train")
        history = new_trainer(max_epochs=epochs, checkpoint_dir=folder).run(batches_of([0]), controllers=[validator])
        return history, validator.history

    run(tmp_path, 30), run(tmp_path, 55)
    assert run(tmp_path, 60) == run(None, 60)
    assert len(pydl.load(tmp_path / "checkpoint.safetensors")["history"]) == 20


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize(("goal", "copies"), [(9.0, 3), (-9.0, 4)], ids=["the last is best", "the first is best"])
def test_a_finished_folder_has_each_tensor_once(tmp_path, goal, copies):
    def run(folder, epochs):
        model = nn.Embedding.from_pretrained(pydl.zeros(4096, 64), freeze=False, sparse=True)
        options = {"max_epochs": epochs, "checkpoint_dir": folder, "learning_rate": 0.1, "progress": False}
        trainer = Trainer(model, lambda model, ids, y: (model(ids) - y).abs().mean(), options)
        history = trainer.run([(pydl.tensor([7]), pydl.tensor(9.0))], [(pydl.tensor([7]), pydl.tensor(goal))])
        return history, model.weight.tolist()[7]

    run(tmp_path, 3)
    assert size_of(tmp_path) / (4096 * 64 * 4) == pytest.approx(copies, abs=0.03)
    assert run(tmp_path, 5) == run(None, 5)


def test_a_recipes_best_weights_are_in_its_model_file_alone(tmp_path, caplog):
    def train(folder, epochs):
        options = {"valid": tmp_path / "valid", "hidden": 8, "lr": 0.1, "batch_size": 2, "progress": False}
        train_lm(tmp_path / "text", tmp_path / folder, epochs=epochs, **options)
        return (tmp_path / folder / "model.safetensors").read_bytes()

    words = write_text(tmp_path / "text", 300).read_text().split()
    (tmp_path / "valid").write_text(" ".join(reversed(words)))  # The more it learns, the worse it does here.
    train("run", 3)
    best = pydl.load(tmp_path / "run/checkpoint.safetensors")["best"]
    assert (best["weights"], best["epoch"] < 3) == (None, True)
    shutil.copytree(tmp_path / "run", tmp_path / "bereft", ignore=shutil.ignore_patterns("model*"))
    assert train("run", 3) == train("unbroken", 3) != train("bereft", 3)
    assert caplog.text.count("no longer has the best weights") == 1
    assert train("run", 5) == (tmp_path / "unbroken/model.safetensors").read_bytes()  # No later epoch is better.


def test_resuming_within_the_first_epoch_keeps_another_runs_metrics(tmp_path):
    options = {"log_dir": tmp_path / "log", "checkpoint_dir": tmp_path / "run"}
    first = new_trainer(**options)
    first.add_iter_callback(lambda trainer: trainer.stop())
    first.run(batches_of([1, 2]))
    other = new_trainer(log_dir=tmp_path / "log").run(batches_of([7]))
    new_trainer(**options).run(batches_of([1, 2]))
    assert rows_in(tmp_path / "log/metrics.earlier.jsonl") == other


def test_a_set_that_shuffles_adds_little_to_the_checkpoint_with_each_epoch(tmp_path):
    sizes, batches = [], lambda: SETS["buffer by Python"](None)
    for epochs in (30, 60):
        new_trainer(lambda model, x: model.value, max_epochs=epochs, checkpoint_dir=tmp_path).run(batches())
        sizes.append((tmp_path / "checkpoint.safetensors").stat().st_size)
    assert sizes[1] - sizes[0] < 30 * 500
