"""What workers send back. Everything in it is a weighted sum, so results can be added up anywhere."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.sparse_rows import summed_rows
from pydl.train._step.batches import Means

Key = tuple[Any, ...]  # ("parameter", number), ("buffer", name) or ("state", the parameter's number, name).


class Rows(NamedTuple):
    """Some rows of a tensor, with distinct `ids`; or, without them, all of it."""

    ids: NDArray[np.int64] | None
    values: NDArray[Any]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.ids is None else self.ids.nbytes)


def add_rows(parts: Sequence[Rows]) -> Rows:
    whole, sparse = [each.values for each in parts if each.ids is None], [e for e in parts if e.ids is not None]
    if len(parts) == 1:
        return parts[0]
    if not whole:
        ids, values = (np.concatenate(each) for each in zip(*sparse, strict=True))
        total = summed_rows(from_numpy(ids), from_numpy(values), int(ids.max(initial=-1)) + 1)
        return Rows(total.indices().numpy()[0], total.values().numpy())
    values = np.array(whole[0])
    with np.errstate(all="ignore"):  # The trainer judges what is not finite.
        for each in whole[1:]:
            values += each
        for part in sparse:
            values[part.ids] += part.values
    return Rows(None, values)


class Failure(NamedTuple):
    part: int
    kind: type[Exception] | None  # If it is one of pydl's.
    message: str
    traceback: str = ""


@dataclass
class Result:
    totals: dict[str, list[float]] = field(default_factory=dict)  # As in Means.
    penalty: float = 0
    gradients: dict[Key, Rows] = field(default_factory=dict)
    changes: dict[Key, Rows] = field(default_factory=dict)  # To buffers; after local steps, to everything.
    states: list[bytes] = field(default_factory=list)  # What each part carries to its next batch.
    halvings: int = 0
    failure: Failure | None = None

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*self.gradients.values(), *self.changes.values()))


def packed(value: Any) -> bytes:
    """Ray passes bytes on as they are, while its own encoding of a few dozen arrays takes milliseconds."""
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def add_packed(results: Sequence[bytes]) -> Result:
    return add_results([*map(pickle.loads, results)])


def add_tables(tables: Sequence[dict[Key, Rows]]) -> dict[Key, Rows]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: add_rows([table[key] for table in tables if key in table]) for key in keys}


def add_totals(means: Means, totals: dict[str, list[float]]) -> None:
    sums = means.totals()
    for name, (total, weight) in totals.items():
        before = sums.get(name, (0.0, 0.0))
        sums[name] = [before[0] + total, before[1] + weight]


def add_results(results: Sequence[Result]) -> Result:
    """In the order given, so that rounding does not depend on who finished first."""
    for each in results:
        if each.failure is not None:
            return Result(failure=each.failure)
    means = Means()
    for each in results:
        add_totals(means, each.totals)
    return Result(
        means.totals(),
        sum(each.penalty for each in results),
        add_tables([each.gradients for each in results]),
        add_tables([each.changes for each in results]),
        [state for each in results for state in each.states],
        max(each.halvings for each in results),
    )
