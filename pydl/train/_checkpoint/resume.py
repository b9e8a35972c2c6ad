"""Deciding what a run goes on from: the folder, the trainer's memory, or what the caller has loaded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydl._nested import copied, digest
from pydl._trace.settings import first_difference
from pydl.errors import FileFormatError, TrainingError
from pydl.io._container.scratch import load_mapped, spilled, streamed
from pydl.io._container.serialization import Contents
from pydl.io._files import PathArgument, write_atomically
from pydl.train._checkpoint.experiment import TITLES, Experiment, describe_sets
from pydl.train._checkpoint.fields import as_checkpoint
from pydl.train._checkpoint.folder import read_newest, tidy
from pydl.train._checkpoint.store import Store, best_in, digest_of
from pydl.train._report.progress import say
from pydl.train._state import RunState
from pydl.train._step.batches import Means
from pydl.utils.data._feed import Feed, distinct

LOADED = "the weights that `load_params` gave"


class Ending(NamedTuple):
    """How a run of this trainer left things."""

    random: dict[Feed, Any]
    options: str  # A digest of the optimizer's, and of the batches to skip.
    parts: dict[str, Any]  # Its controllers and callbacks.
    has_failed: bool

    def rewind_generators(self) -> None:
        for feed, states in self.random.items():
            feed.generators.set(states)


def _find_places(feeds: dict[str, Feed], data: Mapping[str, Any]) -> None:
    for name, feed in distinct(feeds).items():
        if name in data and data[name]["kind"] in (None, feed.kind):
            feed.load_state_dict(data[name] | ({"first": None} if name == "test" else {}))


class Resumer:
    def __init__(self, state: RunState, experiment: Experiment, store: Store) -> None:
        self._state, self._experiment, self._store = state, experiment, store
        self._ending: Ending | None = None
        self._signature: str | None = None  # Of the weights that the last run, or `load_params`, left in the model.
        self._loaded: str | None = None  # A digest of the weights that `load_params` has given since the last run.
        self._loaded_facts: dict[str, str] = {}
        self._change: str | None = None  # Something in which the next run differs from the one that it goes on from.

    def _options(self) -> str:
        return digest([self._state.learner.groups(), self._state.feeds["train"].to_skip])

    @contextmanager
    def ending(self, has_failed: bool) -> Iterator[None]:
        """Around the end of a run, whose test must not move the generators for the next."""
        state = self._state
        state.feeds["train"].lend()
        random = {feed: feed.generators.states() for feed in state.feeds.values()}
        self._ending = Ending(random, self._options(), state.parts(), has_failed)
        try:
            yield
        finally:
            self._signature = state.learner.signature()

    def keep_weights(self) -> None:
        """The caller wants those that the model has now."""
        self._signature, self._state.last_weights = self._state.learner.signature(), None
        self._ending = self._ending and self._ending._replace(has_failed=False)

    def _take_in(self, saved: dict[str, Any], folder: Path) -> None:
        self._experiment.note()
        kept = {"best": best_in(saved, folder), "guard": saved["guard"], "last_weights": saved["last_weights"]}
        kept = spilled(kept, self._store.folder, is_mapped=True) | {"run": copied(saved["run"])}
        self._state.load_state_dict(saved | kept)
        self._change = self._experiment.apply_changes(saved)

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
            self._loaded_facts = saved["identity"]
        else:
            self._state.learner.load_weights(weights)
            if is_running:
                return
            self._state.adopt_weights()
            self._change = self._ending and LOADED
        self._loaded, self._signature = digest_of(weights), self._state.learner.signature()

    def _refuse_if_finished(self, change: str | None) -> None:
        """Or the old history would pass for that of the new experiment."""
        if change and self._state.why_finished():
            place, other = self._store.folder or "Trainer", "folder" if self._store.folder else "Trainer"
            advice = f"Allow more epochs, or take another {other}."
            raise TrainingError(f"{place}: the run has finished, and this one differs ({change}). {advice}")

    def _has_other_data(self, before: dict[str, str], feeds: dict[str, Feed]) -> bool:
        """With no folder to refuse it, another training set begins a new epoch, and a validation set a new best."""
        train, valid = (first_difference(before, describe_sets({n: feeds[n]} if n in feeds else {})) for n in TITLES)
        self._refuse_if_finished(train or valid or self._change)
        if valid:
            self._state.forget_best()
        return bool(train)

    def _go_on_from_memory(self, ending: Ending, feeds: dict[str, Feed], saved: dict[str, Any] | None) -> None:
        state, old = self._state, self._state.feeds
        new = {name: feed for name, feed in feeds.items() if feed not in ending.random}
        is_other = self._has_other_data(describe_sets({name: old[name] for name in new if name in old}), new)
        has_place = "train" in new and (old["train"].done or saved)
        if has_place and (is_other or not feeds["train"].take_over(old["train"], must=saved is not None)):
            state.means = Means()
        if saved:  # What has been made anew takes over from what it replaces.
            same = [name for name, part in state.parts().items() if part is ending.parts.get(name)]
            state.load_parts(saved["run"], but=same)
            _find_places({name: feed for name, feed in new.items() if feed is not feeds["train"]}, saved["run"]["data"])
        feeds["train"].reopen()
        ending.rewind_generators()

    def _go_on_from_folder(
        self, folder: Path, saved: dict[str, Any], feeds: dict[str, Feed], keeps_weights: bool
    ) -> None:
        state, to_skip = self._state, feeds["train"].to_skip
        _find_places(feeds, saved["run"]["data"])  # First, since the data may yet be refused.
        if to_skip and saved["given"]["options"].get("skip", str(to_skip)) != str(to_skip):
            feeds["train"].to_skip = to_skip
        weights = state.learner.weights() if keeps_weights else None
        self._take_in(saved, folder)
        if weights:
            state.learner.load_weights(weights)
            state.adopt_weights()
            self._change = LOADED
        epochs = f"{state.epoch} epoch{'s' * (state.epoch != 1)}"
        say(f"{folder}: going on from step {state.step:,}, after {epochs}.", state.config.progress)

    def go_on(self, sets: dict[str, Any]) -> bool:
        """Bring the state to where this run begins. False unless that is where an earlier run ended."""
        state, experiment, folder, ending = self._state, self._experiment, self._store.folder, self._ending
        feeds = state.feeds_for(sets)
        experiment.note()
        saved, is_newest_damaged = read_newest(folder) if folder else (None, False)
        if folder and saved:
            experiment.require_same(feeds, saved["identity"], folder)
        if self._signature not in (None, state.learner.signature()):
            self._change = "the model's weights"
            if state.why_finished() in (None, "patience"):
                state.adopt_weights()
        if ending and ending.options != self._options():
            self._change = self._change or "the optimizer's options"
        # A program that is started again after a kill repeats its earlier stages, and must not begin again.
        seen = [self._loaded] if saved and saved["seen"] is None else saved["seen"] if saved else []
        is_loaded = self._loaded is not None and (ending is not None or self._loaded not in seen)
        if ending:  # After an exception the checkpoint is exact, but a set that is replayed cannot go back.
            is_stale = ending.has_failed and not (feeds["train"].kind == "replayed" and feeds["train"] in ending.random)
            uses_folder = saved and not (is_loaded or self._change) and (is_stale or saved["step"] > state.step)
        else:
            uses_folder = not (is_loaded and state.loaded_run)
        if folder and saved and uses_folder:
            self._go_on_from_folder(folder, saved, feeds, keeps_weights=is_loaded)
        elif state.loaded_run:
            if self._has_other_data(self._loaded_facts, feeds):
                state.loaded_run["data"].pop("train", None)
            _find_places(feeds, state.loaded_run["data"])
        elif ending:
            self._go_on_from_memory(ending, feeds, saved)
        state.take_in_run(feeds)
        if ending or is_loaded or experiment.seen[0] not in seen:
            self._refuse_if_finished(self._change)
        state.take_back_ending()
        if self._change and state.guard.schedule:  # Or a rollback would undo it.
            state.note_schedule(state.guard.schedule["step"])
        experiment.seen += [self._loaded] if self._loaded else []
        must_save = not saved or ((is_loaded or self._change) and not state.why_finished())
        self._loaded = self._change = self._signature = self._ending = None
        self._store.postpone()
        if folder:
            tidy(folder, is_newest_damaged)
        if must_save:  # What cannot be saved is found before the work, not after.
            self._store.save()
        return bool(saved or ending) and not is_loaded
