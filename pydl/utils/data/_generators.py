"""All that may decide a set's order besides its examples: the global random generators, its own, and its counters."""

import json
import random
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.random import Generator, default_generator, randint
from pydl._core.tensor.tensor import Tensor
from pydl._trace.settings import values_read_by
from pydl.errors import ArgumentError

States = dict[str, Any]  # By a generator's name: an array of words, and then plain values.

GLOBAL: dict[str, Any] = {
    "pydl": default_generator,
    "numpy": vars(np.random.mtrand)["_rand"],
    "python": vars(random)["_inst"],
}
KINDS = Generator | random.Random | np.random.Generator | np.random.RandomState
NO_WORDS = np.zeros(0, np.uint32)
TWISTER_WORDS, PHILOX_WORDS = 624, 4  # NumPy reads beyond them if it is given a larger position.
COUNTERS = "counters"
SIGNS_OF_DATA = ("__iter__", "__getitem__", "train_set")
DEPTH, LONGEST_LIST_OF_PARTS = 4, 16


def has_state(thing: object) -> bool:
    return hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")


def draw_seed(generator: Generator | None) -> int:
    return int(randint(0, 2**62, (), generator=generator))


def _can_be_saved(part: object) -> bool:
    if isinstance(part, np.random.RandomState):
        return isinstance(part._bit_generator, np.random.MT19937)
    return isinstance(part, KINDS) and not isinstance(part, random.SystemRandom)


def state_of(generator: Any) -> list[Any]:
    if isinstance(generator, Generator):
        return [generator.get_state().numpy(), generator.initial_seed()]
    if isinstance(generator, np.random.Generator):
        return [NO_WORDS, json.dumps(generator.bit_generator.state, default=np.ndarray.tolist)]
    if hasattr(generator, "getstate"):
        _, words, spare_normal = generator.getstate()
        return [np.frombuffer(array("I", words), np.uint32), spare_normal]
    return list(generator.get_state()[1:])


def _set_state(generator: Any, words: Any, *rest: Any) -> None:
    if isinstance(generator, Generator):
        generator.manual_seed(*rest).set_state(from_numpy(np.array(words, np.uint8)))
    elif isinstance(generator, np.random.Generator):
        state = json.loads(*rest)
        if not (0 <= state["state"].get("pos", 0) <= TWISTER_WORDS and 0 <= state.get("buffer_pos", 0) <= PHILOX_WORDS):
            raise ValueError("its position is out of range")
        generator.bit_generator.state = state
    elif hasattr(generator, "getstate"):
        generator.setstate((3, tuple(np.array(words, np.uint32).tolist()), *rest))
    elif 0 <= rest[0] <= len(words) == TWISTER_WORDS:
        generator.set_state(("MT19937", np.array(words, np.uint32), *rest))
    else:
        raise ValueError(f"it cannot be at {rest[0]}")


def changes(before: States, after: States) -> States:
    def is_same(old: Any, new: Any) -> bool:
        return bool(old and old[1:] == new[1:] and old[0].tobytes() == new[0].tobytes())

    return {name: state for name, state in after.items() if not is_same(before.get(name), state)}


def _has_attributes(thing: object) -> bool:
    """By its type alone, since a dict of options may answer `getattr` with anything."""
    return bool(type(thing).__dictoffset__) and not isinstance(thing, Tensor | type | ModuleType)


def _generators_named_in(thing: Any) -> dict[str, Any]:
    """Those that its own code reads from its module or from an enclosing function."""
    functions = [thing, *(getattr(type(thing), name, None) for name in (*SIGNS_OF_DATA, "__next__", "__call__"))]
    own = (
        each for each in functions if isinstance(each, FunctionType) and not str(each.__module__).startswith("pydl.")
    )
    return {name: value for each in own for name, value in values_read_by(each).items() if isinstance(value, KINDS)}


def parts_of(thing: Any, path: str = "", depth: int = DEPTH) -> Iterator[tuple[str, Any]]:
    """`thing`, and the generators, samplers, datasets and transforms that it is made of, by their dotted names."""
    thing = thing.__self__ if isinstance(thing, MethodType | BuiltinMethodType) else thing
    if isinstance(thing, KINDS):
        yield path, thing
    elif type(thing) in (list, tuple):
        for number, item in enumerate(thing if depth and len(thing) <= LONGEST_LIST_OF_PARTS else ()):
            yield from parts_of(item, f"{path}.{number}", depth - 1)
    elif _has_attributes(thing) and (
        not path or callable(thing) or any(hasattr(type(thing), s) for s in SIGNS_OF_DATA)
    ):
        yield path, thing
        attributes = {} if isinstance(thing, dict) else vars(thing)
        for name, value in (_generators_named_in(thing) | attributes).items() if depth else ():
            yield from parts_of(value, f"{path}.{name}", depth - 1)


class Generators:
    """The global ones, and those among the attributes of `owner`.

    A counter is a whole number among the attributes of what is iterated, such as a sampler's epoch, that has changed
    since this object was made. What has a `state_dict` is left to save its own.
    """

    def __init__(self, owner: object = None) -> None:
        self._owner = owner
        self.refresh()
        self._given = self._numbers()

    def __reduce__(self) -> tuple[Any, ...]:
        return Generators, (self._owner,)

    def refresh(self) -> None:
        """Look at the owner's attributes again."""
        parts = dict(parts_of(self._owner))
        shared = {*map(id, GLOBAL.values())}
        self.by_name = {n: each for n, each in GLOBAL.items() if _can_be_saved(each)}
        for name, part in parts.items():
            if _can_be_saved(part) and id(part) not in shared:
                shared.add(id(part))
                self.by_name[name] = part
        self._counting = {
            name: part
            for name, part in parts.items()
            if hasattr(type(part), "__iter__") and not hasattr(type(part), "state_dict")
        }

    def _numbers(self) -> dict[str, int]:
        """A counter may begin as an attribute of the class."""
        return {
            f"{path}.{name}": value
            for path, part in self._counting.items()
            for name, value in (vars(type(part)) | vars(part)).items()
            if type(value) is int and not name.startswith("__")
        }

    def states(self) -> States:
        return {name: state_of(generator) for name, generator in self.by_name.items()}

    def counters(self) -> States:
        moved = {name: value for name, value in self._numbers().items() if self._given.get(name) != value}
        return {COUNTERS: [NO_WORDS, moved]}

    def own(self) -> States:
        """The owner's generators and counters."""
        self.refresh()
        return {name: state_of(each) for name, each in self.by_name.items() if name not in GLOBAL} | self.counters()

    def set(self, states: States) -> None:
        """Those that `states` has, and that are still there."""
        try:
            for name in states.keys() & self.by_name.keys():
                _set_state(self.by_name[name], *states[name])
            for counter, value in (self._given | states[COUNTERS][1]).items() if COUNTERS in states else ():
                path, _, name = counter.rpartition(".")
                if path in self._counting and type(vars(self._counting[path]).get(name, 0)) is type(value) is int:
                    vars(self._counting[path])[name] = value
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise ArgumentError(f"The saved state of a random generator is wrong: {error}.") from None

    def seed(self, seed: int) -> None:
        for generator in self.by_name.values():
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            else:
                (generator.manual_seed if isinstance(generator, Generator) else generator.seed)(seed)

    @contextmanager
    def kept(self) -> Iterator[None]:
        states = self.states()
        try:
            yield
        finally:
            self.set(states)
