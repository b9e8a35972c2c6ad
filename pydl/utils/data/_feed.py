"""The passes over one set: the place in the present one, and getting back to it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from functools import cached_property
from itertools import islice, repeat
from typing import Any

from pydl._journal import Journal, unpacked
from pydl._nested import copied, digest
from pydl.errors import TrainingError
from pydl.utils.data._bookmark import Bookmark
from pydl.utils.data._fingerprint import describe_set, length_of
from pydl.utils.data._generators import COUNTERS, Generators, States, changes, has_state
from pydl.utils.data._position import order_of
from pydl.utils.data._recording import Recording
from pydl.utils.data.dataloader import DataLoader
from pydl.utils.data.dataset import IterableDataset

SAMPLED_PASSES = 8  # An unseeded order of a few files often begins in the same way twice.


class Feed:
    """A set finds its place by its `state_dict`, as a list by position, or else by making every pass again."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.is_stateful = has_state(batches)
        self.is_list = not self.is_stateful and getattr(type(batches), "__iter__", 0) in (list.__iter__, tuple.__iter__)
        self.kind = (
            "with a state_dict" if self.is_stateful else "a list" if isinstance(batches, list | tuple) else "replayed"
        )
        self.generators = Generators(None if self.is_list else batches)
        self._as_given: Any = self.batches[:] if self.is_list else batches
        self.length = length_of(batches)
        self.done = self.to_skip = 0  # `done` counts the batches taken in this pass.
        self.has_skipped = False
        self.held: list[Any] = []  # The batches of the step under way. An exception leaves them here.
        self.is_exact = True  # False if the pass that was resumed has come out in another order.
        self._bookmark = Bookmark(None)
        self._iterator: Iterator[Any] | None = None
        self._start: Any = None  # A stateful set's state before this pass; a list's batches in this pass's order.
        self._recording: Recording | None = None
        self._passes, self._pass_count = Journal(), 0  # For a replay: the generators before each pass.
        self._noted: States = {}
        self._first: dict[str, Any] | None = None  # The run's first batch, and what makes it again.
        self._pool: Any = None

    @cached_property
    def facts(self) -> dict[str, str]:
        return describe_set(self._as_given if self._order_of(self.batches) else self.batches)

    def _order_of(self, batches: Sequence[Any]) -> list[int] | None:
        return order_of(batches, self._as_given) if self.is_list else None

    def _in_order(self, order: Any) -> Any:
        if isinstance(order, list) and len(order) == len(self._as_given):
            return [self._as_given[place] for place in order]
        return self._as_given if self._order_of(self.batches) else self.batches[:]

    def _own_state(self, is_between_passes: bool) -> Any:
        """Between passes, the latest pass of one of pydl's sets may be somebody's unfinished look at it."""
        save = getattr(self.batches, "_next_pass_state", None) if is_between_passes else None
        return copied((save or self.batches.state_dict)())

    def _note_pass(self) -> None:
        if not self.is_stateful and not self.is_list:
            before, self._noted = self._noted, self.generators.states() | self.generators.own()
            self._passes.extend([{"random": changes(before, self._noted)}])
            self._pass_count += 1

    def _note_end(self) -> None:
        """A generator is noted only where a replay would not bring it by itself: a Twister's state is 2.5 kB."""
        if self._noted:
            moved = changes(self._noted, self.generators.states())
            known = self._recording.left_alone() if self._recording else {}
            self._noted = {name: each for name, each in self._noted.items() if name not in (*moved, COUNTERS)} | known

    def _open(self, recorded: Any = None) -> None:
        """An iterator at batch `done` of this pass."""
        if self.is_list:
            self._iterator = iter(self._start[self.done :])
        elif self.is_stateful:
            self._iterator = iter(self.batches)
            if isinstance(self.batches, DataLoader):  # A new pass would take persistent workers away from this one.
                self._pool, self.batches._pool, self._recording = self.batches._pool, None, self.batches._recording
        else:
            self._iterator = self._recording = Recording(lambda: iter(self.batches), self.generators, recorded)
            deque(islice(self._recording, self.done), maxlen=0)
            self._recording.go_live()
        self.is_exact = self._recording is None or self._recording.is_exact

    def _begin_pass(self) -> None:
        self.length, self.has_skipped = length_of(self.batches), False
        self._start = self.batches[:] if self.is_list else self._own_state(True) if self.is_stateful else None
        if self._first is None and not self.is_list and not self._pass_count:
            self._first = {"digest": None, "start": self._start, "random": self.generators.states()}
        self._note_pass()
        self._bookmark = Bookmark(self.batches)
        self._open()

    def groups(self, size: int) -> Iterator[list[Any]]:
        """What is left of this pass, `size` batches at a time. The caller empties `held` once it has used them."""
        if self._iterator is None:
            self._begin_pass()
        assert self._iterator is not None
        early = self.done + 2  # A generator may move its cursor only when it is asked for the second.
        while self.to_skip and self.held:
            self.to_skip, self.has_skipped, self.held = self.to_skip - 1, True, self.held[1:]
        if len(self.held) >= size:
            yield self.held
        try:
            for batch in map(next, repeat(self._iterator)):  # A set may be its own iterator, and `iter` restart it.
                self.done += 1
                if self.done <= early:
                    self._bookmark.learn()
                    if self._first is not None and self._first["digest"] is None:
                        self._first = self._first | {"digest": digest(batch)}
                if self.to_skip:
                    self.to_skip, self.has_skipped = self.to_skip - 1, True
                else:
                    self.held.append(batch)
                    if len(self.held) >= size:
                        yield self.held
                if self.done < early:
                    self._bookmark.watch()
        except (Exception, KeyboardInterrupt):
            self._iterator = None  # A generator that has raised would seem to be at its end.
            raise
        if self.held:
            self.length = self.done
            yield self.held

    def lend(self) -> None:
        """Until `release`, others may read the set."""
        self._bookmark.restore(self.done > 0)
        self._bookmark.mark()

    def release(self) -> None:
        self._bookmark.restore(self.done > 0)
        self._bookmark.forget()

    def end_pass(self) -> None:
        self._note_end()
        if self._pool is not None:
            self.batches._pool, self._pool = self._pool, None
        self._iterator, self._recording, self.done, self.held, self.is_exact = None, None, 0, [], True

    def abandon_pass(self) -> None:
        if self.is_stateful:
            self.batches.load_state_dict(copied(self._start))
        elif not self.is_list and self._iterator is not None and next(self._iterator, self) is not self:
            self._passes.extend([{"left_at": self.done + 1}])
        self.end_pass()

    def _noting_first(self) -> Iterator[Any]:
        before = self.generators.states()
        for batch in self.batches:
            self._first = self._first or {"digest": digest(batch), "start": None, "random": before}
            yield batch

    @contextmanager
    def evaluated(self) -> Iterator[Iterable[Any]]:
        """Gives a whole pass that is not for training."""
        is_lent = self.done and self.is_stateful and not isinstance(self.batches, DataLoader)
        self._bookmark.restore(self.done > 0)
        is_first = self.kind == "replayed" and not self._pass_count
        if not self.done:
            self._note_pass()
        elif is_lent:
            place = self._own_state(False)
            self.batches.load_state_dict(copied(self._start))
        try:
            yield self._noting_first() if is_first else self.batches
        finally:
            if not self.done:
                self._note_end()
            elif is_lent:
                self.batches.load_state_dict(place)
                self._open()
                self._bookmark.mark()

    def state_dict(self) -> dict[str, Any]:
        self._bookmark.restore(self.done > 0)
        is_replayed = self._recording is not None and not self.is_stateful
        return {
            "kind": self.kind,
            "done": self.done,
            "to_skip": self.to_skip,
            "has_skipped": self.has_skipped,
            "order": self._order_of(self.batches),
            "start": (self._order_of(self._start) if self.is_list else self._start) if self.done else None,
            "set": self._own_state(not self.done) if self.is_stateful else None,
            "own": self.generators.own(),
            "passes": self._passes.packed(),
            "recorded": self._recording.state_dict() if self._recording and is_replayed else None,
            "first": self._first,
        }

    def _first_digest(self, batches: Any, first: dict[str, Any]) -> str:
        with (generators := Generators(batches)).kept():
            generators.set(first["random"])
            if self.is_stateful:
                batches.load_state_dict(copied(first["start"]))
            return digest(next(iter(batches), None))

    def _require_same_data(self, found: str, first: dict[str, Any]) -> None:
        is_of_second_pass = not first["random"] and isinstance(self.batches, Iterator)  # In a checkpoint of version 1.
        if first["digest"] in (None, found) or hasattr(self.batches, "fingerprint") or is_of_second_pass:
            return
        with suppress(Exception):  # Not every set can be copied.
            if len({self._first_digest(deepcopy(self.batches), first) for _ in range(SAMPLED_PASSES)}) > 1:
                return  # It draws from a source that nobody seeds, so its first batch proves nothing.
        raise TrainingError(
            "Trainer: the saved run had different data: a set does not begin with the same batch. Choose "
            "another folder. If the data are the same, give the set a `fingerprint`."
        )

    def _replay(self, state: dict[str, Any], first: dict[str, Any] | None) -> None:
        """The finished passes that this object has not made yet. Each may have shuffled what the last one left."""
        entries = unpacked(state["passes"])
        passes: list[dict[str, Any]] = []
        for entry in entries:
            passes += [dict(entry)] if "random" in entry else [passes.pop() | entry]
        for number, each in enumerate(passes):
            is_current = state["done"] and number == len(passes) - 1
            if number >= self._pass_count or is_current:
                self.generators.set(each["random"])
            if number >= self._pass_count and not is_current:
                batches = islice(self.batches, each.get("left_at"))
                if number == 0 and first:
                    self._require_same_data(digest(next(batches, None)), first)
                deque(batches, maxlen=0)
        self._passes, self._pass_count, self._noted = Journal(entries), len(passes), {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        first = state["first"] if self._first is None else None
        self.end_pass()
        with Generators().kept():
            if self.is_list:
                present, self._start = self._in_order(state["order"]), self._in_order(state["start"])
                if isinstance(self.batches, list):
                    self.batches[:] = present
            elif not self.is_stateful:
                self._replay(state, first)
            else:
                is_indexed = isinstance(self.batches, DataLoader) and not isinstance(
                    self.batches.dataset, IterableDataset
                )
                if first and not is_indexed and not hasattr(self.batches, "fingerprint"):
                    self._require_same_data(self._first_digest(copy(self.batches), first), first)
                if state["set"] is not None:
                    self.batches.load_state_dict(copied(state["set"]))
                self._start = state["start"]
            self.done, self.to_skip, self.has_skipped = state["done"], state["to_skip"], state["has_skipped"]
            self._bookmark = Bookmark(self.batches)  # Only now is the set as it was before the pass shuffled it.
            if self.done:
                self._open(state["recorded"])
            if first and self._pass_count == 1 and self._recording is not None and self._recording.digests:
                self._require_same_data(self._recording.digests[0], first)
            self.generators.refresh()
            self.generators.set(state["own"])
        self._first = state["first"]

    def take_over(self, other: "Feed", must: bool) -> bool:
        """Go to `other`'s place. False, or an error if it `must`, if the data turn out to be different."""
        try:
            self.load_state_dict(other.state_dict())
        except TrainingError:
            if must:
                raise
            vars(self).update(vars(Feed(self.batches)), to_skip=other.to_skip)
            return False
        self.held = other.held
        return True

    def reopen(self) -> None:
        """If the set itself raised, go back to the batch that failed."""
        if self.done and self._iterator is None:
            held = self.held
            self.load_state_dict(self.state_dict())
            self.held = held


def distinct(feeds: dict[str, Feed]) -> dict[str, Feed]:
    """Each under the first of its names."""
    return {name: feed for number, (name, feed) in enumerate(feeds.items()) if feed not in [*feeds.values()][:number]}
