"""What tells one run's model and data from another's."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sized
from typing import Any

import numpy as np

from pydl._core.tensor import Tensor
from pydl._nested import leaves
from pydl.nn import Module
from pydl.optim import Optimizer
from pydl.train._randomness import random_numbers_kept

SAMPLED_EXAMPLES = 16


def length_of(batches: object) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:  # A loader over a stream has the method but no answer.
        return None


def digest(value: Any) -> str:
    checksum = hashlib.sha256()
    for leaf in leaves(value):
        if isinstance(leaf, Tensor):
            leaf = leaf.numpy(force=True)
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
            checksum.update(f"{leaf.dtype}{leaf.shape}".encode())
            checksum.update(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data)
        elif isinstance(leaf, str | bytes | int | float | np.generic):
            checksum.update(f"{leaf!s};".encode(errors="backslashreplace"))
    return checksum.hexdigest()[:16]


def _examples_digest(dataset: Any) -> str | None:
    if isinstance(dataset, list | tuple | np.ndarray | Tensor) or hasattr(dataset, "tensors"):
        return digest(getattr(dataset, "tensors", dataset))
    count = length_of(dataset)
    if not count or not hasattr(dataset, "__getitem__") or hasattr(dataset, "__iter__"):
        return None
    with random_numbers_kept():
        positions = sorted({number * (count - 1) // (SAMPLED_EXAMPLES - 1) for number in range(SAMPLED_EXAMPLES)})
        first, second = (digest([dataset[position] for position in positions]) for _ in range(2))
    return first if first == second else None  # Randomly augmented examples prove nothing.


def describe_set(title: str, batches: Iterable[Any] | None) -> dict[str, Any]:
    """Whatever can be learnt without making a pass. A set's own `fingerprint` replaces a look at its contents."""
    facts: dict[str, Any] = {"number of batches": length_of(batches)}
    if (fingerprint := getattr(batches, "fingerprint", None)) is not None:
        facts = {**fingerprint, **facts} if isinstance(fingerprint, Mapping) else facts | {"fingerprint": fingerprint}
    elif isinstance(batches, list | tuple):
        facts["contents"] = digest(batches)
    elif (dataset := getattr(batches, "dataset", None)) is not None:
        facts |= {"number of examples": length_of(dataset), "contents": _examples_digest(dataset)}
        facts["batch size"] = getattr(batches, "batch_size", None)
    return {f"{title}'s {name}": str(fact) for name, fact in facts.items() if fact is not None}


def describe_model(model: Module, optimizer: Optimizer, fixed: Container[Tensor]) -> dict[str, Any]:
    tensors = {name: each for name, each in model.state_dict().items() if isinstance(each, Tensor)}
    layers = [type(module).__name__ for module in model.modules()]
    return {
        **{f"model's `{name}`": f"{tuple(tensor.shape)} {tensor.dtype}" for name, tensor in tensors.items()},
        "model's number of tensors": str(len(tensors)),
        "model's layers": digest([list(tensors), layers[1:]]),
        "optimizer": type(optimizer).__name__,
        # Moments and averages are matched to the other parameters by position.
        "fixed parameters": ", ".join(name for name, each in model.named_parameters() if each in fixed) or "none",
    }


def first_difference(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    for name, fact in current.items():
        if saved.get(name, fact) != fact:
            return f"the {name}: {saved[name]} there, {fact} here"
    return None
