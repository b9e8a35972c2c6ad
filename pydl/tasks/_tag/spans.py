"""Tags that mark spans, such as B-PER and I-PER: which may follow which, and the spans that they stand for."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.S)
ROLES = str.maketrans("MLU", "IES")  # BMES and BILOU are BIOES by other names.


def has_spans(tags: Collection[str]) -> bool:
    is_bare = "B" in tags and {*tags} <= {*"BIOMELSU"}
    return is_bare or any(tag.startswith(("B-", "I-", "B_", "I_")) for tag in tags)


class Spans:
    """Reads sequences of positions in `tags`. A tag that is not of the form B-TYPE is outside any span."""

    def __init__(self, tags: list[str]) -> None:
        is_bare = all(len(tag) == 1 for tag in tags) or not {"B", "I"}.isdisjoint(tags)
        found = [SPAN_TAG.fullmatch(tag) if is_bare or len(tag) > 1 else None for tag in tags]
        roles = np.array([each[1].translate(ROLES) if each else "O" for each in found] + ["O"])  # The last is an edge.
        self.types, self._types = np.unique(
            [each[2] or "" if each else "" for each in found] + [""], return_inverse=True
        )
        self._is_inside, self._has_ends = roles != "O", "E" in roles
        self._is_open, self._goes_on = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])

    def _joins(self, before: NDArray[Any], after: NDArray[Any]) -> Any:
        return self._is_open[before] & self._goes_on[after] & (self._types[before] == self._types[after])

    def allowed(self) -> NDArray[np.bool_]:
        """As `nn.CRF` takes it: a span starts with B or S, and if the tags have an E it ends with that or S."""
        after = np.arange(len(self._types))
        before = after[:, None]
        allowed: NDArray[np.bool_] = self._joins(before, after)
        return allowed | ~(self._goes_on[after] | (self._is_open[before] & self._has_ends))

    def found_in(self, tags: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
        """(start, last, type) for each span in sentences that lie end to end.

        As in the CoNLL evaluation, an I that continues nothing starts a span.
        """
        joins = np.append(self._joins(np.roll(tags, 1), tags), False)
        joins[np.cumsum(lengths) - lengths] = False
        starts, lasts = (np.flatnonzero(self._is_inside[tags] & ~each) for each in (joins[:-1], joins[1:]))
        return np.stack([starts, lasts, self._types[tags[starts]]], 1)

    def counts(self, right: NDArray[Any], found: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
        """(3, types): the spans that are wanted, those that are given, and those that are both."""
        wanted, given = self.found_in(right, lengths), self.found_in(found, lengths)
        _, ours, theirs = np.intersect1d(wanted[:, 0], given[:, 0], return_indices=True)
        hits = wanted[ours][(wanted[ours] == given[theirs]).all(1)]
        return np.stack([np.bincount(each[:, 2], minlength=len(self.types)) for each in (wanted, given, hits)])
