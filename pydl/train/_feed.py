"""The position in the training set, and getting back to it."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import is_
from typing import Any

from pydl.errors import TrainingError
from pydl.train._identity import describe_set, digest, length_of
from pydl.train._nested import copied
from pydl.train._randomness import RandomState, changes, random_numbers_kept, random_state, set_random_state

logger = logging.getLogger("pydl")


def has_state(thing: object) -> bool:
    return hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")


class Feed:
    """Passes over a set. One that cannot save its own position gets it back by making every pass again.

    Only that is exact for a set that shuffles with a generator of its own, or in place.
    """

    def __init__(self, batches: Iterable[Any], *, is_quiet: bool = False) -> None:
        self.batches: Any = batches
        self._is_quiet = is_quiet
        self.length = length_of(batches)
        self.done = 0  # Batches taken in this pass.
        self.to_skip = 0
        self.has_skipped = False
        self._is_stateful = has_state(batches)
        self._needs_replay = not self._is_stateful and not isinstance(batches, list | tuple)
        self._iterator: Iterator[Any] | None = None
        self._start: Any = None  # The set's own state before this pass.
        self._passes: list[dict[str, Any]] = []  # For a replay: the generators before each, and where it was left.
        self._last_random: RandomState = {}
        self._first_batch: str | None = None
        self._replay_draws: RandomState = {}  # The generators that the last replay drew from after its first batch.
        self._as_given = batches[:] if isinstance(batches, list) and not self._is_stateful else None

    def describe(self) -> dict[str, Any]:
        """One kind of set cannot take over another's place, and their contents are not compared in the same way."""
        is_plain_list = self._as_given is not None and type(self.batches) is list and self._order() is not None
        kind = "with a state_dict" if self._is_stateful else "replayed" if self._needs_replay else "a list"
        facts = describe_set("training set", self._as_given if is_plain_list else self.batches)
        return facts | {"kind of training set": kind}

    def _order(self) -> list[int] | None:
        """For a list that has been shuffled in place, where each batch used to be."""
        given = self._as_given
        if given is None or len(given) != len(self.batches) or all(map(is_, given, self.batches)):
            return None
        places = {id(batch): place for place, batch in enumerate(given)}
        order = [places.get(id(batch), -1) for batch in self.batches]
        return None if -1 in order else order

    def note_pass(self) -> None:
        """A pass is about to begin."""
        self.has_skipped = False
        if self._is_stateful:
            self._start = copied(self.batches.state_dict())
        elif self._needs_replay:
            before, self._last_random = self._last_random, random_state()
            self._passes.append({"random": changes(before, self._last_random), "left_at": None})

    def _begin(self) -> Iterator[Any]:
        self.note_pass()
        iterator: Iterator[Any] = iter(self.batches)
        return iterator

    def groups(self, size: int) -> Iterator[Sequence[Any]]:
        """What is left of this pass, `size` batches at a time."""
        if self._iterator is None:
            self._iterator = self._begin()
        group = []
        for batch in self._iterator:
            self.done += 1
            if self.done == 1 and self._needs_replay and len(self._passes) == 1:
                self._first_batch = digest(batch)
            if self.to_skip:
                self.to_skip, self.has_skipped = self.to_skip - 1, True
            elif size == 1:
                yield (batch,)
            else:
                group.append(batch)
                if len(group) == size:
                    yield group
                    group = []
        if group:
            self.length = self.done
            yield group

    def measure(self) -> None:
        self.length = length_of(self.batches)

    def end_pass(self) -> None:
        self._iterator, self.done = None, 0
        self.measure()

    def abandon_pass(self) -> None:
        if self._iterator is None:
            return
        if self._is_stateful:
            self.batches.load_state_dict(copied(self._start))
        elif self._needs_replay and next(self._iterator, self) is not self:
            self._passes[-1] = {**self._passes[-1], "left_at": self.done + 1}
        self.end_pass()

    def state_dict(self) -> dict[str, Any]:
        own = copied(self.batches.state_dict()) if self._is_stateful and self._start is not None else None
        position = {"done": self.done, "to_skip": self.to_skip, "has_skipped": self.has_skipped, "order": self._order()}
        return position | {"set": own, "start": self._start, "passes": self._passes[:], "first": self._first_batch}

    def _replay(self, state: dict[str, Any]) -> None:
        passes, done = state["passes"], state["done"]
        first = min(len(self._passes), len(passes) - (done > 0))  # This very object may have made some of them.
        if first < len(passes) and not self._is_quiet:
            logger.info("%s has no state_dict, so it is replayed up to its place.", type(self.batches).__name__)
        generators: RandomState = {}
        for number, each in enumerate(passes):
            generators |= each["random"]
            if number < first:
                continue
            set_random_state(generators)
            iterator, is_current = iter(self.batches), done and number == len(passes) - 1
            taken = islice(iterator, done if is_current else each["left_at"])
            first_batch, before = next(taken, None), random_state()
            if number == 0 and not self._passes and not hasattr(self.batches, "fingerprint"):
                self._check_first_batch(digest(first_batch), state["first"])
            deque(taken, maxlen=0)
            self._replay_draws = changes(before, random_state()) if is_current else {}
            self._iterator = iterator if is_current else None
        self._passes, self._last_random = passes[:], generators

    def check_replay(self, saved: RandomState) -> None:
        """A generator that a replay leaves elsewhere than the run did was shared, so the set has had other draws."""
        draws, self._replay_draws = self._replay_draws, {}
        if shared := changes(saved, draws):
            logger.warning(
                "%s has no state_dict, and during a pass it draws from the global generator of %s, as the model or a "
                "callback does. If those draws decide its order, the rest of this epoch may repeat or miss batches. "
                "Give it a generator of its own.",
                type(self.batches).__name__,
                " and ".join(shared),
            )

    @staticmethod
    def _check_first_batch(found: str, saved: str | None) -> None:
        if saved is not None and found != saved:
            raise TrainingError(
                "Trainer: the saved run had different data: the training set does not begin with the same batch. "
                "Choose another folder. If the data are the same and only unseeded, give the set a `fingerprint`."
            )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        done, order, given = state["done"], state.get("order"), self._as_given
        if given is not None and len(order or given) == len(given) and (order or self._order()):
            self.batches[:] = [given[place] for place in order] if order else given
        with random_numbers_kept():
            if self._is_stateful and state["set"] is not None:
                self._iterator = None
                self.batches.load_state_dict(copied(state["set"]))
                self._iterator = iter(self.batches) if done else None
            elif self._needs_replay and state["passes"]:
                if (len(self._passes), self.done) != (len(state["passes"]), done):
                    self._iterator = None
                    self._replay(state)
            else:
                self._iterator = islice(self._begin(), done, None) if done else None
        self.done, self.to_skip, self.has_skipped = done, state["to_skip"], state["has_skipped"]
        self._start, self._first_batch = self._start if state["start"] is None else state["start"], state["first"]


def evaluation_feeds(sets: dict[str, Any], earlier: dict[str, Feed]) -> dict[str, Feed]:
    """To count the passes over those of the other sets that may shuffle or sample, and cannot save their state."""
    feeds, seen = {}, {id(None), id(sets["train"])}
    for name in ("valid", "test"):
        if id(batches := sets[name]) not in seen and not isinstance(batches, Iterator):
            is_same = name in earlier and earlier[name].batches is batches
            feeds[name] = earlier[name] if is_same else Feed(batches, is_quiet=True)
        seen.add(id(batches))
    return {name: feed for name, feed in feeds.items() if feed._needs_replay}
