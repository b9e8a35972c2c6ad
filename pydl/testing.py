"""Comparing results in tests."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_number, require
from pydl.errors import ArgumentError, DTypeError, kind_of

__all__ = ["assert_close"]

# (rtol, atol). Any other dtype must match exactly.
_TOLERANCES = {"float16": (1e-3, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) or getattr(value, "is_sparse", False) is True


def _values(value: Any) -> NDArray[Any]:
    if getattr(value, "is_sparse", False):
        value = value.to_dense()
    array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"assert_close: only real numbers can be compared, not values of {array.dtype}.")
    return array


def _differences(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Integers are subtracted before they are rounded, so that large neighbours still differ."""
    if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
        larger, smaller = np.maximum(actual, expected), np.minimum(actual, expected)
        return np.asarray(larger.astype(np.uint64) - smaller.astype(np.uint64), np.float64)
    return np.asarray(np.abs(actual.astype(np.float64) - expected.astype(np.float64)))


class _Comparison(NamedTuple):
    """Each method returns what is wrong, or None."""

    allow_subclasses: bool
    tolerances: tuple[float, float] | None
    equal_nan: bool
    checked: set[str]

    def of_any(self, actual: Any, expected: Any, path: str) -> str | None:
        both = actual, expected
        if all(isinstance(each, Mapping) for each in both):
            keys, problem = list(actual), f"The keys differ: {actual.keys() ^ expected.keys()} are on one side only."
            is_alike = actual.keys() == expected.keys()
        elif all(isinstance(each, Sequence) and not isinstance(each, str) for each in both):
            keys, problem = list(range(len(actual))), f"The lengths differ: {len(actual)} and {len(expected)}."
            is_alike = len(actual) == len(expected)
        else:
            found = self.of_leaves(actual, expected)
            keys, problem, is_alike = [], found or "", found is None
        if not is_alike:
            return f"{problem}\nThis is the item {path}." if path else problem
        return next(filter(None, (self.of_any(actual[key], expected[key], f"{path}[{key!r}]") for key in keys)), None)

    def of_leaves(self, actual: Any, expected: Any) -> str | None:
        if actual is None or expected is None:
            return None if actual is expected else "Only one side is None."
        both, kinds = (actual, expected), (type(actual), type(expected))
        are_numbers = all(isinstance(each, Real | np.bool_) for each in both)
        are_related = kinds[0] is kinds[1] or (
            self.allow_subclasses and (issubclass(*kinds) or issubclass(*kinds[::-1]))
        )
        are_tensors = all(map(_is_tensor, both)) and (
            are_related or any(getattr(each, "is_sparse", 0) for each in both)
        )
        if not (are_numbers or are_tensors):
            raise DTypeError(f"assert_close: cannot compare {kind_of(actual)} with {kind_of(expected)}.")
        arrays = _values(actual), _values(expected)
        facts: dict[str, list[Any]] = {
            "shape": [each.shape for each in arrays],
            "layout": ["sparse" if getattr(each, "is_sparse", False) else "dense" for each in both],
            "device": [str(getattr(each, "device", "cpu")) for each in both],
            "dtype": [each.dtype.name for each in arrays],
            "stride": [tuple(step // each.itemsize for step in each.strides) for each in arrays],
        }
        for name, (ours, theirs) in facts.items():
            if name in self.checked and ours != theirs and not are_numbers:
                return f"The values of `{name}` differ: {ours} and {theirs}."
        return self.of_arrays(*arrays)

    @np.errstate(all="ignore")
    def of_arrays(self, actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
        defaults = [_TOLERANCES.get(each.dtype.name, (0, 0)) for each in (actual, expected)]
        rtol, atol = self.tolerances or max(defaults)
        absolute, sizes = _differences(actual, expected), np.abs(expected.astype(np.float64))
        is_close = (actual == expected) | (np.isfinite(absolute) & (absolute <= atol + rtol * sizes))
        if self.equal_nan:
            is_close = is_close | (np.isnan(actual) & np.isnan(expected))
        if np.all(is_close):
            return None
        count = np.count_nonzero(~is_close)
        lines = [f"The values are not close in {count} of {actual.size} elements ({count / actual.size:.1%})."]
        for name, errors, allowed in ("absolute", absolute, atol), ("relative", absolute / sizes, rtol):
            at = tuple(map(int, np.unravel_index(np.where(is_close, -1, errors).argmax(), actual.shape)))
            lines.append(
                f"The greatest {name} difference is {errors[at]:g} (up to {allowed:g} allowed), at index {at}: "
                f"{actual[at]!s} where {expected[at]!s} was expected."
            )
        return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless |actual - expected| <= atol + rtol |expected| everywhere, and the shapes are equal.

    Both are tensors, NumPy arrays, numbers or None, or like sequences and mappings of them. An infinity is close only
    to itself. Give both tolerances or neither: (rtol, atol) is (1.3e-6, 1e-5) for float32, (1e-7, 1e-7) for float64
    and Python's floats, and 0 for integers. `msg` replaces the message, or is a function of it.
    """
    if (rtol is None) != (atol is None):
        raise ArgumentError("assert_close: give both `rtol` and `atol`, or neither.")
    tolerances = None
    if rtol is not None and atol is not None:
        tolerances = checked_number("assert_close", "rtol", rtol), checked_number("assert_close", "atol", atol)
        require("assert_close", all(each >= 0 for each in tolerances), "rtol` and `atol", tolerances, "0 or more")
    checks = {
        "shape": True,
        "device": check_device,
        "dtype": check_dtype,
        "layout": check_layout,
        "stride": check_stride,
    }
    comparison = _Comparison(allow_subclasses, tolerances, equal_nan, {name for name in checks if checks[name]})
    if problem := comparison.of_any(actual, expected, ""):
        raise AssertionError(msg(problem) if callable(msg) else problem if msg is None else msg)
