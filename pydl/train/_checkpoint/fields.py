"""What a checkpoint must hold. Optimizers, loaders, controllers and generators check their own parts."""

import math
import os
from itertools import accumulate
from typing import Annotated, Any, TypedDict

from pydl._journal import Journal, Rows
from pydl._nested import from_storable
from pydl.errors import FileFormatError
from pydl.io._container.schema import Count, require_type
from pydl.io._container.serialization import require_known_version
from pydl.io._files import PathArgument
from pydl.train._step.guard import Average, Guard
from pydl.train._step.weights import Best

CHECKPOINT_VERSION = 2

Row = Annotated[dict[Any, Any], lambda row: math.isfinite(row["epoch"])]
Order = Annotated[list[int], lambda order: all(0 <= place < len(order) for place in order)]


class FirstBatch(TypedDict):
    digest: str | None
    start: Any  # A stateful set's state before it.
    random: dict[str, Any]


class FeedState(TypedDict):
    kind: str | None
    done: Count
    to_skip: Count
    has_skipped: bool
    order: Order | None
    start: Any
    set: Any
    own: dict[str, Any]
    passes: Any
    recorded: Any
    first: FirstBatch | None


class Run(TypedDict):
    data: dict[str, FeedState]
    means: dict[Any, tuple[float, Annotated[float, lambda weight: weight != 0]]]
    carried: Annotated[Any, lambda stored: [from_storable(stored)]]
    random: dict[str, Any]
    controllers: dict[str, Any]
    given_schedulers: dict[str, dict[Any, Any]]
    stopped_by: list[str]
    others: dict[str, Any]


class Given(TypedDict):
    groups: list[Annotated[dict[Any, Any], lambda group: [float(group.get(key, 0)) for key in ("lr", "initial_lr")]]]
    options: dict[str, str]


class Checkpoint(TypedDict):
    checkpoint: int
    identity: dict[str, str]
    given: Given
    seen: list[str] | None
    model: dict[str, Any]
    optimizer: dict[Any, Any]
    average: Average
    last_weights: dict[str, Any] | None
    best: Best
    best_elsewhere: tuple[str, str | None] | None  # A digest of its weights, and the file if they are not `model`.
    guard: Guard
    epoch: Count
    step: Count
    last_cost: float
    history: list[Row]
    earlier_history: Any
    run: Run


def _feed_from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    feed = {"done": 0, "to_skip": 0, "has_skipped": False, "order": None, "set": None, "start": None} | old
    first: Any = {"digest": old["first"], "start": None, "random": {}} if old.get("first") else None
    start = feed["start"] if feed["set"] is not None else feed["order"]
    passes = Journal(accumulate(old.get("passes", ()), lambda a, b: b | {"random": a["random"] | b["random"]})).packed()
    return feed | {"kind": None, "start": start, "own": {}, "passes": passes, "recorded": None, "first": first}


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    run, others, guard = old["run"], dict(old["run"]["others"]), old["guard"]
    data = {"train": run["data"]}
    for name in ("valid", "test"):
        if f"{name}_set" in others or f"{name}_passes" in others:
            data[name] = others.pop(f"{name}_passes", None) or {"set": others.pop(f"{name}_set")}
    data = {name: _feed_from_version_1(each) for name, each in data.items()}
    means = run["means"] if run["data"]["done"] else {}
    names = {"learning_rate": "lr", "weight_decay": "weight_decay", "momentum": "momentum", "eps": "eps"}
    groups = [{names[name]: value for name, value in old["options"].items() if name in names}]
    return {name: value for name, value in old.items() if name != "options"} | {
        "given": {"groups": groups * len(old["optimizer"]["param_groups"]), "options": {}},
        **dict.fromkeys(["seen", "last_weights", "best_elsewhere"]),
        "best": {"by": "valid_loss", "smaller_is_better": True, "since": old["best"]["epoch"], **old["best"]},
        "guard": guard | {"schedule": guard["schedule"] and guard["schedule"] | {"step": old["step"]}},
        "history": [row for row in old["history"] if row["epoch"]],  # Not the test of a run that finished no epoch.
        "earlier_history": Journal().packed(),
        "run": run | {"data": data, "means": means, "others": others, "given_schedulers": {}},
    }


def as_checkpoint(contents: Any, path: PathArgument) -> dict[str, Any] | None:
    """`contents` in the present version, or None if they are something else."""
    if not isinstance(contents, dict) or not isinstance(version := contents.get("checkpoint"), int):
        return None
    if version <= CHECKPOINT_VERSION and not contents.keys() >= {"identity", "run"}:
        return None
    require_known_version(version, CHECKPOINT_VERSION, path)
    try:
        checkpoint = _from_version_1(contents) if version == 1 else contents
        require_type(checkpoint, Checkpoint, "checkpoint")
        require_type(Rows.from_state_dict(checkpoint), list[Row], "checkpoint.history")
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise FileFormatError(f"{os.fspath(path)}: the checkpoint is damaged: {error}.") from None
    return checkpoint
