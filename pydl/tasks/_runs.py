"""What every `pydl train` recipe does around its trainer: the output folder, the model file, and stopping."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydl._core.ops.random import default_generator
from pydl.errors import FileAccessError, TrainingError
from pydl.io._files import naming, remove_leftovers
from pydl.train import Trainer, TrainerConfig
from pydl.train._checkpoints import NEWEST, PREVIOUS
from pydl.train._cluster.connection import import_ray
from pydl.train._progress import say

MODEL_FILE = "model.safetensors"
CHECKPOINT_SECONDS = 60


@contextmanager
def own_random_numbers(seed: int) -> Iterator[None]:
    """Seed the default generator, and afterwards give the caller its stream back where it was."""
    callers_seed, callers_state = default_generator.initial_seed(), default_generator.get_state()
    default_generator.manual_seed(seed)
    try:
        yield
    finally:
        default_generator.manual_seed(callers_seed).set_state(callers_state)


def check_workers(workers: int | None, address: str | None) -> None:
    """Before the data are read."""
    TrainerConfig(workers=workers, address=address)
    if workers is not None:
        import_ray()


def run_config(folder: Path, **options: Any) -> TrainerConfig:
    """Checkpoints go to `folder`, and any gain on the validation set makes an epoch the best."""
    return TrainerConfig(checkpoint_dir=folder, checkpoint_seconds=CHECKPOINT_SECONDS, min_improvement=0, **options)


def require_resumable(folder: Path) -> None:
    """Only a checkpoint can show that a model in the folder is this run's own."""
    if os.path.exists(folder / MODEL_FILE) and not any(os.path.exists(folder / name) for name in (NEWEST, PREVIOUS)):
        raise FileAccessError(f"{folder}: it already holds a model. Choose another folder, or delete {MODEL_FILE}.")


def prepare_folder(folder: Path) -> None:
    """A folder that cannot be written is found before the work, not after."""
    with naming(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def train_into(folder: Path, trainer: Trainer, sets: Iterable[Any], save_model: Callable[[], None]) -> None:
    """Run `trainer`, whose checkpoints are in `folder`, and leave the best model there.

    After Ctrl-C or SIGTERM it checkpoints, and then raises as Python would have: there is no finished model to return.
    """

    def save_if_best(trainer: Trainer) -> None:
        if trainer.best_epoch == trainer.epoch:
            trainer._writer.wait()  # A model must never be found without a checkpoint.
            remove_leftovers(folder / MODEL_FILE)
            save_model()

    trainer.add_epoch_callback(save_if_best)
    try:
        trainer.run(*sets)
    except TrainingError:
        if trainer.stop_reason == "error" and not os.path.exists(folder / MODEL_FILE):
            for name in (NEWEST, PREVIOUS):  # It diverged from the start: leave the folder free for other settings.
                (folder / name).unlink(missing_ok=True)
        raise
    if trainer.stop_reason in ("interrupted", "terminated"):
        say(f"Run the same command to go on from the checkpoint in {folder}.", trainer.config.progress)
        raise KeyboardInterrupt if trainer.stop_reason == "interrupted" else SystemExit(128 + signal.SIGTERM)
    if trainer.best_epoch:
        save_model()
