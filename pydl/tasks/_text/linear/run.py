"""A linear model's run: its folder, its messages and its metrics."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._nested import digest
from pydl._version import __version__
from pydl.errors import FileAccessError, FileFormatError
from pydl.io._examples.reader import Examples
from pydl.io._files import remove_leftovers, write_atomically
from pydl.io._layout import shown
from pydl.io._locks import locked
from pydl.tasks._loading import load
from pydl.tasks._runs import MODEL_FILE, has_checkpoint, require_folder
from pydl.tasks._text.linear.journal import Journal
from pydl.tasks._text.linear.recipe import recipe_for
from pydl.tasks._text.linear.training import CANDIDATES, LinearTrainer, Validation
from pydl.tasks._text.metrics import best_threshold
from pydl.tasks._text.texts import Ragged, Texts
from pydl.tasks._text.trained import TrainedLinearClassifier
from pydl.train._control.signals import deferred_signals
from pydl.train._report.progress import say
from pydl.train._report.reporter import METRICS_FILE
from pydl.train._trainer import BUSY

LOSS_SAMPLE = 250  # The training texts that the training loss is measured on.


def check_folder(folder: Path) -> None:
    require_folder(folder)
    if has_checkpoint(folder):
        raise FileAccessError(f"{folder}: it holds a network's run. Choose another folder for a linear model.")


def refuse_if_linear(folder: Path, network_option: str) -> None:
    """For a command that was run before, and has now gained an option such as `epochs`."""
    if not has_checkpoint(folder) and os.path.isfile(folder / MODEL_FILE):
        with suppress(FileFormatError):
            if isinstance(load(folder, mmap=True), TrainedLinearClassifier):
                raise FileAccessError(
                    f"{folder}: it already holds a model, a linear one, and `{network_option}` is for a network. "
                    "Choose another folder, and say --model bag from the start for a run that can get more epochs."
                )


def _finished(folder: Path, run: str) -> TrainedLinearClassifier:
    if isinstance(classifier := load(folder), TrainedLinearClassifier) and classifier._run == run:
        return classifier
    raise FileAccessError(
        f"{folder}: it already holds a model, of other data or options. Choose another folder, or delete {MODEL_FILE}."
    )


def _interrupt(reason: str) -> None:
    """A step is a whole or nothing, so a signal need not wait for its end."""
    raise KeyboardInterrupt


def _loss(chances: NDArray[Any], found: NDArray[Any], right: Ragged) -> float:
    """A network's: the mean of -log p over a text's labels. One that was not found counts as the last that was."""
    losses, is_right = -np.log(np.maximum(chances, 1e-30)), right.holds(found)
    sums = (losses * is_right).sum(1) + losses[:, -1] * (right.lengths - is_right.sum(1))
    return round(float((sums / right.lengths).mean()), 6)


def _training_loss(classifier: TrainedLinearClassifier, texts: Texts) -> float:
    sample = texts.only(np.arange(0, texts.size, -(-texts.size // LOSS_SAMPLE)))
    _, *ranked = zip(*classifier._topk(sample, CANDIDATES), strict=True)
    chances, found = map(np.concatenate, ranked)
    return _loss(chances, found, sample.labels_as(classifier.labels))


def _report(folder: Path, loss: float, validation: Validation | None, tell: Callable[[str], None]) -> None:
    """The row of a network's epoch, for programs that read those."""
    row = {"epoch": 1, "loss": loss}
    if validation:
        accuracy, size = float(validation.right.holds(validation.found[:, :1]).mean()), len(validation.found)
        row |= {"valid_loss": _loss(*validation), "valid_accuracy": accuracy, "valid_examples": size}
        tell(f"validation accuracy {accuracy:.3f} on {size:,} texts")
    write_atomically(folder / METRICS_FILE, [json.dumps(row).encode() + b"\n"])


def train_linear(
    folder: Path,
    source: Examples,
    texts: Texts,
    valid: Texts | None,
    labels: list[str],
    ngrams: int | None,
    min_count: int | None,
    seed: int,
    progress: bool,
) -> TrainedLinearClassifier:
    """`texts` were read from `source`. The same call on a finished run returns its model."""
    recipe, tell = recipe_for(texts, len(labels), ngrams, min_count), partial(say, on_screen=progress)
    data = [[*each.words, each.word_hashes, *each.labels, each.label_names] for each in (texts, valid) if each]
    run = digest([data, seed, recipe.terms.ngrams, recipe.min_count])
    with locked(folder, f"{folder}: {BUSY}"):
        check_folder(folder)
        if os.path.exists(folder / MODEL_FILE):
            return _finished(folder, run)
        journal = Journal(folder, digest([run, repr(recipe), __version__]))
        trainer = LinearTrainer(texts, labels, recipe, seed, journal)
        if not len(trainer.hashes):
            raise FileFormatError(f"{source.name}: no word is in {recipe.min_count} texts or more. Lower --min-count.")
        tell(f"{texts.size:,} texts, {len(labels):,} labels ({shown(labels)}), {len(trainer.hashes):,} terms; linear")
        try:
            with deferred_signals(_interrupt):
                model, validation = trainer.train(valid, tell)
        except (KeyboardInterrupt, SystemExit):
            journal.save()
            tell(f"Run the same command to go on from the steps that are saved in {folder}.")
            raise
        del trainer
        classifier = TrainedLinearClassifier(model, labels, source.found, run)
        if validation and texts.has_several_labels:
            classifier._threshold = best_threshold(*validation)
        _report(folder, _training_loss(classifier, texts), validation, tell)
        remove_leftovers(folder / MODEL_FILE)
        classifier._save(folder)
        journal.remove()
    return classifier
