"""What can be done wrong to a call: to one of its arguments, or between its forward and its backward."""

from dataclasses import dataclass, replace

import numpy as np

import pydl
from abuse.calls import Given
from abuse.memory import LAYOUTS

NUMBERS = [0, -1, -7, 2.5, 2**31, 2**40, 2**63 - 1, -(2**63), 10**30, 10**400, 1e300, 1e-320, np.nan, np.inf, -np.inf]
NOT_NUMBERS = [None, "text", 1j]
COLLECTIONS = [[], (1, 2), [None], Given(np.ones(2, "float32")), Given(np.array(1)), np.array(1.5)]
FOR_FLAGS = [None, True, False, "text", 2.5]
FOR_TENSORS = [None, "text", 2, 2.5, 10**400, [1.0], np.ones(2, "float32"), np.ones(2, ">f4"), np.ones(2, "float16")]
FOR_TENSORS += [np.array(["text"]), np.array([None]), np.ones(2, "uint64")]
FOR_DTYPES = [pydl.bool, pydl.uint8, pydl.int64, pydl.float64, np.float32]


def _resized(axis, size):
    def change(values):
        shape = list(values.shape or (1,))
        shape[axis % len(shape)] = size(shape[axis % len(shape)])
        return np.resize(values, shape)

    return change


def _filled(floating, integer):
    def change(values):
        limits = np.iinfo(values.dtype if values.dtype.kind in "iu" else "uint8")
        value = floating if values.dtype.kind == "f" else min(max(integer, limits.min), limits.max)
        changed = values.copy()
        changed.reshape(-1)[::2] = value
        return changed

    return change


def _cast(dtype):
    def change(values):
        with np.errstate(all="ignore"):
            return values.astype(dtype)

    return change


CHANGES = {
    "0-d": lambda values: np.resize(values, ()),
    "flat": lambda values: values.reshape(-1),
    "with a new first axis": lambda values: np.resize(values, (2, *values.shape[:8])),
    "with a new last axis": lambda values: np.resize(values, (*values.shape[:8], 1)),
    "with 25 axes": lambda values: values.reshape((1,) * (25 - values.ndim) + values.shape),
    "with its axes reversed": lambda values: values.T.copy(),
    **{f"empty in axis {axis}": _resized(axis, lambda size: 0) for axis in (0, 1, -1)},
    **{f"of size 1 in axis {axis}": _resized(axis, lambda size: 1) for axis in (0, -1)},
    **{f"longer in axis {axis}": _resized(axis, lambda size: size + 1) for axis in (0, 1, -1)},
    **{f"as {dtype}": _cast(dtype) for dtype in ("bool", "uint8", "int8", "int32", "int64", "float32", "float64")},
    "empty but 2^40 long": lambda values: np.empty((0, *values.shape[1:-1], 2**40), values.dtype),
    "2^40 empty rows": lambda values: np.empty((2**40, *values.shape[1:-1], 0), values.dtype),
    "holding NaN or -1": _filled(np.nan, -1),
    "holding infinity or 2^31": _filled(np.inf, 2**31),
    "holding the largest value": _filled(3e38, 2**63),
    "holding the least value": _filled(-3e38, -(2**63)),
    "holding zeros": _filled(0, 0),
}
OVERFLOWING = ("holding the largest value", "holding the least value")


def _give_data(change):
    def tamper(tensor, array):
        tensor.data = pydl.from_numpy(change(array).copy())

    return tamper


def _write(tensor, array):
    with pydl.no_grad():
        tensor.fill_(1)


def _unsqueeze(tensor, array):
    with pydl.no_grad():
        tensor.unsqueeze_(0)


def _reshape_array(tensor, array):
    for each in (array, tensor.numpy(force=True)):
        if each.flags.c_contiguous:
            each.resize((1, each.size), refcheck=False)  # To the same size, so the memory stays.


def _rewrite_ids(tensor, array):
    """Floats and masks are not copied, so nothing can notice a write to them through NumPy."""
    if array.dtype.kind in "iu" and array.flags.writeable:
        array[...] = np.iinfo(array.dtype).max


TAMPERINGS = {
    "given longer data": _give_data(CHANGES["longer in axis 0"]),
    "given empty data": _give_data(CHANGES["empty in axis -1"]),
    "given float64 data": _give_data(_cast("float64")),
    "overwritten": _write,
    "unsqueezed in place": _unsqueeze,
    "reshaped through NumPy": _reshape_array,
    "rewritten through NumPy": _rewrite_ids,
}


@dataclass(frozen=True, eq=False)
class Fault:
    """`kind` is "value", "change", "layout", "tracking" or "tampering". `path` leads to an argument, or is one of
    the two below. `what` is the new value, or a key of that kind's table.
    """

    kind: str
    path: tuple
    what: object

    def __str__(self):
        shown = self.what.values if isinstance(self.what, Given) else self.what
        shown = f"{'a tensor of ' * isinstance(self.what, Given)}{shown!r:.40}" if self.kind == "value" else shown
        return f"{'.'.join(map(str, self.path))} is {shown}"

    def applied_to(self, value):
        if self.kind == "value":
            return self.what
        if not isinstance(value, Given) or self.kind == "tampering":
            return value
        if self.kind == "change":
            return replace(value, values=CHANGES[self.what](value.values))
        if self.kind == "layout":
            return replace(value, layout=self.what)
        return replace(value, requires_grad=not value.requires_grad)


GRADIENT, RESULT = ("the gradient",), ("the result",)


def _faults_at(path, value, is_fixed):
    if isinstance(value, Given):
        yield from (Fault("change", path, name) for name in CHANGES)
        yield from (Fault("layout", path, name) for name in LAYOUTS)
        yield from (Fault("tampering", path, name) for name in TAMPERINGS)
        yield Fault("tracking", path, "tracked the other way")
        values = FOR_TENSORS
    elif isinstance(value, bool):
        values = FOR_FLAGS
    elif path[-1] == "dtype" or isinstance(value, pydl.dtype):
        values = [*FOR_DTYPES, *NOT_NUMBERS, 2]
    elif isinstance(value, slice):
        values = [slice(*bounds) for each in (*NUMBERS, "text") for bounds in ([each, None], [each], [0, 2, each])]
    else:
        values = [*NUMBERS, *NOT_NUMBERS, *COLLECTIONS]
    yield from (Fault("value", path, each) for each in values if not is_fixed)


def faults_of(call):
    def walk(path, value):
        if path:
            yield from _faults_at(path, value, path in call.fixed)
        items = value.items() if type(value) is dict else enumerate(value) if isinstance(value, list | tuple) else ()
        for key, item in items:
            yield from walk((*path, key), item)

    return [
        *walk((), call.arguments),
        *(Fault("layout", GRADIENT, name) for name in LAYOUTS),
        *(Fault("tampering", RESULT, name) for name in TAMPERINGS if name != "overwritten"),
    ]
