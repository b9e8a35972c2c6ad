"""What tells one set of batches from another, as far as that can be learnt without making a pass."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from pydl._core.tensor.tensor import Tensor
from pydl._nested import digest, leaves
from pydl._trace.settings import CODE, settings_of
from pydl.utils.data._generators import Generators

SAMPLED_EXAMPLES = 16


def length_of(batches: object) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:  # A loader over a stream has the method but no answer.
        return None


def _describe_examples(dataset: Any) -> dict[str, str]:
    if isinstance(dataset, list | tuple | np.ndarray | Tensor) or hasattr(dataset, "tensors"):
        return {"contents": digest(getattr(dataset, "tensors", dataset))}
    count, generators = length_of(dataset), Generators(dataset)
    if not count or not hasattr(dataset, "__getitem__") or hasattr(dataset, "__iter__"):
        return {}
    positions, readings = sorted({n * (count - 1) // (SAMPLED_EXAMPLES - 1) for n in range(SAMPLED_EXAMPLES)}), []
    with generators.kept():
        for seed in (0, 0, 1):  # The same draws twice, and then others.
            generators.seed(seed)
            try:
                examples = [dataset[position] for position in positions]
            except (LookupError, TypeError):  # Its sampler has keys of another kind.
                return {}
            readings.append((digest(examples), [*map(digest, zip(*map(leaves, examples), strict=False))]))
    (whole, items), (again, items_again), (other, _) = readings
    if whole == again == other:
        return {"contents": whole}
    pairs = enumerate(zip(items, items_again, strict=False), 1)
    return {f"augmented contents (item {number})": item for number, (item, twin) in pairs if item == twin}


def describe_set(batches: Any) -> dict[str, str]:
    """A set's own `fingerprint` replaces a look at its contents."""
    facts: dict[str, Any] = {"number of batches": length_of(batches)}
    if (fingerprint := getattr(batches, "fingerprint", None)) is not None:
        facts = {**fingerprint, **facts} if isinstance(fingerprint, Mapping) else facts | {"fingerprint": fingerprint}
    elif isinstance(batches, list | tuple):
        facts["contents"] = digest(batches)
    elif (dataset := getattr(batches, "dataset", None)) is not None:
        facts |= {"number of examples": length_of(dataset), **_describe_examples(dataset)}
        facts["batch size"] = getattr(batches, "batch_size", None)
        facts["sampler"] = type(getattr(batches, "sampler", None)).__name__
        collate = getattr(batches, "collate_fn", None)
        facts["`collate_fn`"] = getattr(collate, "__name__", None)
        facts |= {name: fact for name, fact in settings_of("`collate_fn`", collate, set()) if name.endswith(CODE)}
    return {name: str(fact) for name, fact in facts.items() if fact is not None}
