"""Carrying on a run that was trained with SGD, as every run with a checkpoint of version 1 was."""

from pathlib import Path

from pydl import io
from pydl._trace.settings import first_difference
from pydl.errors import TrainingError
from pydl.io._locks import locked
from pydl.tasks._lm.batches import TrainingBatches
from pydl.train import Trainer
from pydl.train._checkpoint.folder import NEWEST, read_newest
from pydl.train._trainer import BUSY

SGD_EPOCHS = 6  # The default that such a run was begun with.
KEPT = ("model", "best", "best_elsewhere", "epoch", "last_cost", "history", "earlier_history")


def is_sgd_run(facts: dict[str, str]) -> bool:
    return facts.get("optimizer") == "SGD"


def began_with_sgd(facts: dict[str, str]) -> bool:
    """Of a run without `init`. No other has an untied embedding."""
    return is_sgd_run(facts) or facts.get("tied_width") == "0"


def migrate(folder: Path, trainer: Trainer, batches: TrainingBatches) -> None:
    """Make the checkpoint one of `trainer`, which has yet to run, at the start of the epoch that was under way.

    The weights, the best weights and the history stay.
    """
    with locked(folder, f"{folder}: {BUSY}"):
        saved, _ = read_newest(folder)
        if saved is None or not is_sgd_run(saved["identity"]):
            return
        facts = {f"training set's {name}": str(fact) for name, fact in batches.fingerprint.items()}
        implied = {"training set's init": "none", "training set's lr": facts["training set's lr"]}
        if difference := first_difference(saved["identity"] | implied, facts):
            raise TrainingError(f"{folder}: it holds a run with a different model or data ({difference}).")
        fresh = trainer._store.params()
        changes = {"identity": fresh["identity"] | facts, "step": saved["epoch"] * len(batches)}
        io.save(fresh | {name: saved[name] for name in KEPT} | changes, folder / NEWEST)
