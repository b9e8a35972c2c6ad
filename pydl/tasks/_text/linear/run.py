"""A linear model's run: its folder, its messages and its metrics."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from pydl._nested import digest
from pydl._version import __version__
from pydl.errors import ClusterError, FileAccessError, FileFormatError
from pydl.io._examples.layout import shown
from pydl.io._files import remove_leftovers, write_atomically
from pydl.io._locks import locked
from pydl.tasks._loading import load
from pydl.tasks._runs import MODEL_FILE, has_checkpoint
from pydl.tasks._text.linear.recipe import Recipe
from pydl.tasks._text.linear.replay import ReplayTrainer, continued
from pydl.tasks._text.linear.steps import Runner, SavedSteps, remove_saved_steps
from pydl.tasks._text.linear.training import CANDIDATES, FEWEST_TO_CALIBRATE, LinearTrainer
from pydl.tasks._text.metrics import Guesses, best_threshold
from pydl.tasks._text.texts import Sets
from pydl.tasks._text.trained import TrainedLinearClassifier
from pydl.train import TrainerConfig
from pydl.train._control.signals import deferred_signals
from pydl.train._report.progress import say
from pydl.train._report.reporter import METRICS_FILE
from pydl.train._trainer import BUSY

logger = logging.getLogger("pydl")

LOSS_SAMPLE = 250  # The training texts that the training loss is measured on.


def check_folder(folder: Path) -> None:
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


def _loss(guesses: Guesses) -> float:
    """A network's: the mean of -log p over a text's labels. One that was not found counts as the last that was."""
    losses, right = -np.log(np.maximum(guesses.chances, 1e-30)), guesses.right
    is_right = right.holds(guesses.found)
    sums = (losses * is_right).sum(1) + losses[:, -1] * (right.lengths - is_right.sum(1))
    return round(float((sums / right.lengths).mean()), 6)


def _report(folder: Path, loss: float, validation: Guesses | None, tell: Callable[[str], None]) -> None:
    """The row of a network's epoch, for programs that read those."""
    row = {"epoch": 1, "loss": loss}
    if validation:
        accuracy, size = float(validation.right.holds(validation.found[:, :1]).mean()), len(validation.found)
        row |= {"valid_loss": _loss(validation), "valid_accuracy": accuracy, "valid_examples": size}
        tell(f"validation accuracy {accuracy:.3f} on {size:,} texts")
    remove_leftovers(folder / METRICS_FILE)
    write_atomically(folder / METRICS_FILE, [json.dumps(row).encode() + b"\n"])


def _runner(config: TrainerConfig) -> Runner:
    if config.workers is None:
        return Runner()
    from pydl.tasks._text.linear.workers import ClusterRunner  # Only here, as every other command would wait for it.

    return ClusterRunner(config.workers, config.address)


def _threshold(validation: Guesses | None, old: TrainedLinearClassifier | None) -> float:
    if old and old._threshold is not None and (not validation or len(validation.found) < FEWEST_TO_CALIBRATE):
        return old._threshold
    return best_threshold(*validation) if validation else 0.5


def train_linear(
    folder: Path, sets: Sets, recipe: Recipe, seed: int, old: TrainedLinearClassifier | None, config: TrainerConfig
) -> TrainedLinearClassifier:
    """`old` is to be gone on from. The same call on a finished run returns it."""
    source, texts, valid, labels = sets
    recipe, tell = continued(recipe, old._linear) if old else recipe, partial(say, on_screen=config.progress)
    data = [[*each.words, each.word_hashes, *each.labels, each.label_names] for each in (texts, valid) if each]
    run = digest([data, seed, recipe.terms.ngrams, recipe.min_count, *([old._run] if old else [])])
    with locked(folder, f"{folder}: {BUSY}"):
        check_folder(folder)
        if os.path.exists(folder / MODEL_FILE):
            classifier = _finished(folder, run)
            remove_saved_steps(folder)
            return classifier
        steps = SavedSteps(folder, digest([run, repr(recipe), __version__]), runner := _runner(config))
        problem = texts, labels, recipe, seed, steps
        trainer = ReplayTrainer(*problem, old._linear) if old else LinearTrainer(*problem)
        if not len(trainer.hashes):
            raise FileFormatError(f"{source.name}: no word is in {recipe.min_count} texts or more. Lower --min-count.")
        tell(f"{texts.size:,} texts, {len(labels):,} labels ({shown(labels)}), {len(trainer.hashes):,} terms; linear")
        try:
            with closing(runner), deferred_signals(_interrupt):
                model, validation, reported = trainer.train(valid, tell)
        except (KeyboardInterrupt, SystemExit, ClusterError):
            steps.save()
            tell(f"Run the same command to go on from the steps that are saved in {folder}.")
            raise
        del trainer, problem, steps
        if not validation:
            is_kept = old and old._linear._calibration is model._calibration
            result = "the old calibration is kept" if is_kept else "the probabilities are not calibrated"
            logger.warning("%s: too few texts to hold any out, so %s.", source.name, result)
        classifier = TrainedLinearClassifier(model, labels, source.found, run)
        if not model._calibration.is_exclusive:
            classifier._threshold = _threshold(validation, old)
        sample = texts.only(np.arange(0, texts.size, -(-texts.size // LOSS_SAMPLE)))
        _report(folder, _loss(classifier._guesses(sample, CANDIDATES)), reported, tell)
        classifier._save(folder)
        remove_saved_steps(folder)
    return classifier
