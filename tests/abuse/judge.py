"""Making a call with faults in it, forward and backward, and telling whether what came of it is allowed."""

import re
import traceback
from dataclasses import dataclass, field, replace

import numpy as np

import pydl
from abuse.calls import Given, mapped
from abuse.faults import GRADIENT, OVERFLOWING, RESULT, TAMPERINGS
from abuse.memory import READ_ONLY, REPEATING, laid_out

NAMES_AN_OP = re.compile(r"[\w.]+( \w+)?: ")  # The op that was called, or one that it is made from.
# What is wrong with these is the value itself, whichever op it is given to.
NAMES_A_VALUE = re.compile(
    r"A (pydl\.\w+ |0-d )?tensor |A gradient |The (shape|device) |`\w+` must be a "
    r"|.* (is not a device|cannot be converted to)"
)
WRONG_SIGNATURE = re.compile(r"\w+\(\) (takes|missing|got|needs) |^Argument '\w+' has incorrect type")
MAX_COMPARED = 1 << 20  # Elements. A larger result is compared by its shape alone, and gets no backward.


@dataclass
class Outcome:
    error: Exception | None = None
    results: list = field(default_factory=list)  # What it returned, its tensor arguments, and then their gradients.
    grads: list = field(default_factory=list)
    is_deferred: bool = False  # An operator left it to the other operand.
    written: bool = False  # To a read-only array.


def _with_fault(value, fault, path):
    if not path:
        return fault.applied_to(value)
    key, rest = path[0], path[1:]
    if type(value) is dict and key in value:
        return {**value, key: _with_fault(value[key], fault, rest)}
    if isinstance(value, list | tuple) and key in range(len(value)):
        items = [*value[:key], _with_fault(value[key], fault, rest), *value[key + 1 :]]
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
    return value  # Another fault has replaced what held it.


def _leaves(value):
    found = []
    mapped(lambda leaf, _: found.append(leaf), value)
    return found


def _snapshot(value):
    if isinstance(value, pydl.SparseRows):
        value = value.to_dense()
    if isinstance(value, pydl.Tensor):
        return value.numpy(force=True).copy() if value.numel() <= MAX_COMPARED else np.array(value.shape)
    return np.array(value) if isinstance(value, float | np.ndarray) else None


def _backward(outputs, faults, array_for):
    layout = next((fault.what for fault in faults if fault.path == GRADIENT), "contiguous")
    tracked = [each for each in outputs if each.requires_grad and each.numel() <= MAX_COMPARED]
    seeds = [np.cos(np.arange(each.numel(), dtype="float32")).reshape(each.shape) for each in tracked]
    return lambda: (
        tracked and pydl.autograd.backward(tracked, [pydl.from_numpy(array_for(seed, layout)) for seed in seeds])
    )


def attempt(call, faults, is_plain=False):
    """With `is_plain`, each tensor is a fresh contiguous copy, and nothing is tampered with."""
    arguments, made, guarded, outcome = call.arguments, {}, [], Outcome()
    for fault in faults:
        arguments = _with_fault(arguments, fault, fault.path)
    if any(fault.path[0] == "init" for fault in faults) and "call" in arguments:
        arguments = {**arguments, "state": {}}

    def array_for(values, layout):
        array = laid_out(values, layout)
        if layout in READ_ONLY and not is_plain:
            guarded.append((array, array.copy()))
        return array.copy() if is_plain else array

    def tensor_for(value, path):
        if not isinstance(value, Given):
            return value.copy() if isinstance(value, np.ndarray) else value
        array = array_for(value.values, value.layout)
        made[path] = pydl.from_numpy(array).requires_grad_(value.requires_grad and array.dtype.kind == "f"), array
        return made[path][0]

    arguments = mapped(tensor_for, arguments)
    pydl.manual_seed(0)
    try:
        returned = _leaves(call.run(arguments))
        tensors, outputs = [each for each, _ in made.values()], [x for x in returned if isinstance(x, pydl.Tensor)]
        outcome.results = [_snapshot(each) for each in (*returned, *tensors)]
        outcome.is_deferred = any(each is NotImplemented for each in returned)
        backward = _backward(outputs, faults, array_for)
        if outputs and outputs[0].grad_fn:
            made[RESULT] = outputs[0], outputs[0].numpy(force=True)
        for fault in faults:
            is_returned = fault.path != RESULT and any(made.get(fault.path, [0])[0] is each for each in outputs)
            if fault.kind == "tampering" and fault.path in made and not is_plain and not is_returned:
                TAMPERINGS[fault.what](*made[fault.path])
        backward()
        outcome.grads = [_snapshot(each.grad) for each in tensors]
    except Exception as error:
        outcome.error = error
    outcome.written = any(array.tobytes() != before.tobytes() for array, before in guarded)
    return outcome


def _are_close(first, second):
    if first is None or second is None:
        return first is second
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    if first.tobytes() == second.tobytes():
        return True
    with np.errstate(all="ignore"):
        scale = np.abs(second[np.isfinite(second)]).max(initial=1)
        return np.allclose(first, second, rtol=0, atol=1e-3 * scale, equal_nan=True)


def _agree(first, second):
    return len(first) == len(second) and all(map(_are_close, first, second))


def _unclear(error):
    if isinstance(error, MemoryError) or (
        isinstance(error, pydl.PydlError) and (NAMES_AN_OP.match(str(error)) or NAMES_A_VALUE.match(str(error)))
    ):
        return None
    if type(error) is TypeError and WRONG_SIGNATURE.search(str(error)):
        return None
    places = [
        f"{frame.filename.rpartition('pydl/')[2]}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if "tests/" not in frame.filename and "numpy/" not in frame.filename
    ]
    return f"{places[-1] if places else 'outside pydl'}: {type(error).__name__}: {error!s:.120}"


def _value_at(arguments, path):
    for key in path:
        arguments = arguments[key]
    return arguments


def complaint(call, faults):
    """None if the call gives a right answer or a clear exception."""
    outcome = attempt(call, faults)
    if outcome.written:
        return "it wrote to a read-only array"
    kinds = {fault.kind for fault in faults}
    if outcome.error is not None:
        may_refuse = kinds - {"layout"} or {fault.what for fault in faults} & {*READ_ONLY, *REPEATING}
        is_usable = may_refuse or "reshape()" in str(outcome.error) or attempt(call, faults, True).error is not None
        return _unclear(outcome.error) or (None if is_usable else f"it refused the layout: {outcome.error}")
    if "empty" in call.name or call.name in ("Tensor.data_ptr", "Tensor.stride"):  # No values to compare.
        return None
    if kinds == {"value"}:
        (fault, *others) = faults
        if others or not isinstance(fault.what, str) or type(_value_at(call.arguments, fault.path)) not in (int, float):
            return None
        is_unused = outcome.is_deferred or _agree(
            outcome.results, attempt(call, [replace(fault, what=_value_at(call.arguments, fault.path))]).results
        )
        return None if is_unused else "it took text for a number"
    plain = attempt(call, faults, True)
    if plain.error is not None:
        return None if isinstance(plain.error, MemoryError) else f"a plain copy is refused: {plain.error}"
    if "layout" in kinds and any(fault.kind == "change" and fault.what in OVERFLOWING for fault in faults):
        return None  # Whether a sum overflows depends on its order, and that on the layout.
    if not _agree(outcome.results, plain.results):
        return "its result is not that for a plain copy"
    return None if _agree(outcome.grads, plain.grads) else "its gradients are not those for a plain copy"
