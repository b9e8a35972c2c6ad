"""Deciding what a run goes on from: the folder, the trainer's memory, or what the caller has loaded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydl._nested import copied, digest
from pydl.errors import FileFormatError, TrainingError
from pydl.io._files import PathArgument, write_atomically
from pydl.io._scratch import load_mapped, spilled, streamed
from pydl.io._serialization import Contents
from pydl.train._checkpoint.experiment import Experiment, describe_sets, first_difference
from pydl.train._checkpoint.fields import as_checkpoint
from pydl.train._checkpoint.folder import read_newest, tidy
from pydl.train._checkpoint.store import Store, best_in, digest_of
from pydl.train._report.progress import say
from pydl.train._state import RunState
from pydl.train._step.batches import Means
from pydl.utils.data._feed import Feed, distinct


class Ending(NamedTuple):
    """How a run of this trainer left things."""

    random: dict[Feed, Any]
    groups: str  # A digest of the optimizer's options.
    parts: dict[str, Any]  # Its controllers and callbacks.
    has_failed: bool

    def rewind_generators(self) -> None:
        for feed, states in self.random.items():
            feed.generators.set(states)


def _find_places(feeds: dict[str, Feed], data: Mapping[str, Any]) -> None:
    for name, feed in distinct(feeds).items():
        if name in data and data[name]["kind"] in (None, feed.kind):
            feed.load_state_dict(data[name])


class Resumer:
    def __init__(self, state: RunState, experiment: Experiment, store: Store) -> None:
        self._state, self._experiment, self._store = state, experiment, store
        self._ending: Ending | None = None
        self._signature: str | None = None  # Of the weights that the last run, or `load_params`, left in the model.
        self._is_loaded = False  # Since the last run.

    @contextmanager
    def ending(self, has_failed: bool) -> Iterator[None]:
        """Around the end of a run, whose test must not move the generators for the next."""
        state = self._state
        state.feeds["train"].lend()
        random = {feed: feed.generators.states() for feed in state.feeds.values()}
        self._ending = Ending(random, digest(state.learner.groups()), state.parts(), has_failed)
        try:
            yield
        finally:
            self.note_weights()

    def note_weights(self) -> None:
        self._signature = self._state.learner.signature()

    def _take_in(self, saved: dict[str, Any], folder: Path) -> str | None:
        """Returns a setting that the caller has changed, if any."""
        self._experiment.note()
        kept = {"best": best_in(saved, folder), "guard": saved["guard"], "last_weights": saved["last_weights"]}
        kept = spilled(kept, self._store.folder, is_mapped=True) | {"run": copied(saved["run"])}
        self._state.load_state_dict(saved | kept)
        return self._experiment.apply_changes(saved["given"])

    def save_params(self, path: PathArgument) -> None:
        with self._state.feeds["train"].generators.kept():
            if self._ending:  # The next run would go on with these.
                self._ending.rewind_generators()
            contents = Contents(self._store.params())
        write_atomically(path, contents.pieces(streamed))

    def load_params(self, path: PathArgument, is_whole: bool, is_running: bool) -> None:
        contents = load_mapped(path)
        if not isinstance(contents, Mapping):
            raise FileFormatError(f"{os.fspath(path)}: it holds neither weights nor a trainer's state.")
        saved = as_checkpoint(contents, path)
        weights = saved["model"] if saved else contents
        if saved and is_whole and is_running:
            raise TrainingError("Trainer.load_params: during training, only `exclude_free_params=True` can be loaded.")
        if saved and is_whole:
            self._take_in(saved, Path(path).parent)
        else:
            self._state.learner.load_weights(weights)
            if is_running:
                return
            self._state.adopt_weights()
        self._experiment.origin, self._is_loaded = digest_of(weights), True
        self.note_weights()

    def _refuse_if_finished(self, change: str | None) -> None:
        """Or the old history would pass for that of the new experiment."""
        if change and self._state.why_finished():
            place, other = self._store.folder or "Trainer", "folder" if self._store.folder else "Trainer"
            advice = f"Allow more epochs, or take another {other}."
            raise TrainingError(f"{place}: the run has finished, and this one differs ({change}). {advice}")

    def _go_on_from_memory(self, ending: Ending, feeds: dict[str, Feed], saved: dict[str, Any] | None) -> None:
        """Without a folder, which would have refused them, other data begin a new epoch."""
        state, old = self._state, self._state.feeds
        new = {name: feed for name, feed in feeds.items() if feed not in ending.random}
        other_train, other_valid = (
            (n in new and n in old and first_difference(describe_sets({n: old[n]}), describe_sets({n: new[n]}))) or None
            for n in ("train", "valid")
        )
        self._refuse_if_finished(other_train or other_valid)
        has_place = "train" in new and (old["train"].done or saved)
        if has_place and (other_train or not feeds["train"].take_over(old["train"], must=saved is not None)):
            state.means = Means()
        if other_valid:
            state.forget_best()
        if saved:  # What has been made anew takes over from what it replaces.
            same = [name for name, part in state.parts().items() if part is ending.parts.get(name)]
            state.load_parts(saved["run"], but=same)
            _find_places({name: feed for name, feed in new.items() if feed is not feeds["train"]}, saved["run"]["data"])
        feeds["train"].reopen()
        ending.rewind_generators()

    def go_on(self, sets: dict[str, Any]) -> bool:
        """Bring the state to where this run begins. False unless that is where an earlier run ended."""
        state, experiment, folder, ending = self._state, self._experiment, self._store.folder, self._ending
        feeds = state.feeds_for(sets)
        experiment.note()
        saved, is_newest_damaged = read_newest(folder) if folder else (None, False)
        if folder:
            experiment.require_same(feeds, saved["identity"] if saved else {}, folder)
        if is_edited := self._signature not in (None, state.learner.signature()):
            state.adopt_weights()
        # A program that loads some weights and then trains, started again after a kill, must not begin again.
        is_overruled = self._is_loaded and bool(ending or not saved or saved["origin"] not in (None, experiment.origin))
        if ending and saved:
            is_untouched = not (is_edited or is_overruled) and ending.groups == digest(state.learner.groups())
            can_go_back = feeds["train"].kind != "replayed" or feeds["train"] not in ending.random
            uses_saved = is_untouched and ((ending.has_failed and can_go_back) or saved["step"] > state.step)
        else:
            uses_saved = not (is_overruled and state.loaded_run)
        change = None
        if folder and saved and uses_saved:
            _find_places(feeds, saved["run"]["data"])  # First, since the data may yet be refused.
            weights = state.learner.weights() if is_overruled else None
            change = self._take_in(saved, folder)
            if weights:
                state.learner.load_weights(weights)
                state.adopt_weights()
                change = "the weights that `load_params` gave"
            experiment.origin = experiment.origin or saved["origin"] or ""
            epochs = f"{state.epoch} epoch{'s' * (state.epoch != 1)}"
            say(f"{folder}: going on from step {state.step:,}, after {epochs}.", state.config.progress)
        elif state.loaded_run:
            _find_places(feeds, state.loaded_run["data"])
        elif ending:
            self._go_on_from_memory(ending, feeds, saved)
        state.take_in_run(feeds)
        self._refuse_if_finished(change)
        state.take_back_ending()
        self._is_loaded, self._signature, self._ending = False, None, None
        self._store.postpone()
        if folder:
            tidy(folder, is_newest_damaged)
            if not saved or is_overruled or is_edited:  # What cannot be saved is found before the work, not after.
                self._store.save()
        return bool(saved or ending) and not is_overruled
