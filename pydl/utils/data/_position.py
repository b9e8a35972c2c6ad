"""Where a DataLoader is. A pass is resumed by putting back all that decided its order, and skipping ahead."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pydl._core.ops.random import Generator, default_generator
from pydl.utils.data._generators import has_state
from pydl.utils.data._randomness import global_state, set_global_state


@dataclass
class Position:
    """With `streams`, a pass has begun, and `parts` and `streams` are as they were just before it."""

    parts: list[Any]
    streams: dict[str, Any] | None = None
    batches: int = 0  # Handed to the consumer; prefetched ones do not count.
    worker_seed: int | None = None
    lap: int = 0  # Earlier passes with this worker_seed. Only persistent workers keep a seed.
    own: dict[str, Any] | None = None  # The generators and counters of the samplers and the dataset, as they are now.
    orders: dict[str, Any] | None = None  # Of what they shuffle in place, before the pass.
    recorded: dict[str, Any] | None = None  # The pass of a sampler or a stream that may draw as it goes.


def stateful_parts(*owners: object) -> list[Any]:
    """Those of `owners` that can save themselves, and their private generators, each once."""
    found: dict[int, object] = {}
    for owner in owners:
        generator = owner if isinstance(owner, Generator) else getattr(owner, "generator", None)
        if isinstance(generator, Generator) and generator is not default_generator:
            found[id(generator)] = generator
        if has_state(owner):
            found[id(owner)] = owner
    return list(found.values())


def states_of(parts: list[Any]) -> list[Any]:
    return [part.get_state() if isinstance(part, Generator) else deepcopy(part.state_dict()) for part in parts]


def restore(parts: list[Any], states: list[Any]) -> None:
    for part, state in zip(parts, deepcopy(states), strict=True):
        (part.set_state if isinstance(part, Generator) else part.load_state_dict)(state)


@contextmanager
def rewound(streams: dict[str, Any]) -> Iterator[None]:
    """Replay earlier draws from the global streams, without moving them for anyone else."""
    present = global_state()
    try:
        set_global_state(streams)
        yield
    finally:
        set_global_state(present)
