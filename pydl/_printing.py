"""How a tensor prints."""

import sys
from typing import Any, NamedTuple

import numpy as np

from pydl._core.tensor.dtypes import bool_, get_default_dtype, int64
from pydl._core.tensor.tensor import Tensor, attach
from pydl._ops.arguments import require


class _Options(NamedTuple):
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {"default": _Options(), "short": _Options(precision=2, edgeitems=2), "full": _Options(threshold=np.inf)}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """A tensor of more than `threshold` elements shows only `edgeitems` at each end of each dimension.

    `profile` is "default", "short" or "full". Without `sci_mode`, the values decide whether exponents are written.
    """
    global _options
    require("set_printoptions", profile in (None, *_PROFILES), "profile", profile, f"one of {list(_PROFILES)}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        kind = int | float if name == "threshold" else int
        require("set_printoptions", isinstance(value, kind) and value >= 0, name, value, "a count")
    _options = (_options if profile is None else _PROFILES[profile])._replace(sci_mode=sci_mode, **changes)


def _shown(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if values.size <= _options.threshold:
        return values
    edge = _options.edgeitems
    return values[np.ix_(*[np.r_[:edge, n - edge : n] if n > 2 * edge else np.arange(n) for n in values.shape])]


def _column_format(shown: np.ndarray[Any, Any]) -> tuple[str, int]:
    """One format and width for all the values, so that their points line up."""
    if shown.dtype.kind != "f":
        return "", max((len(str(value)) for value in shown.ravel().tolist()), default=1)
    ordinary = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
    sizes = np.abs(ordinary)
    least, most = (float(sizes.min()), float(sizes.max())) if sizes.size else (1.0, 1.0)
    is_spread = most > 1000 * least or most > 1e8 or least < 1e-4
    if is_spread if _options.sci_mode is None else _options.sci_mode:
        spec = f".{_options.precision}e"
    else:
        spec = "#.0f" if (sizes % 1 == 0).all() else f".{_options.precision}f"
    return spec, max((len(format(value, spec)) for value in ordinary.tolist()), default=1)


def _describe(self: Tensor) -> str:
    values = self.numpy(force=True)
    spec, width = _column_format(_shown(values))
    formatter: Any = {"all": lambda value: format(value.item(), spec).rjust(width)}
    text = np.array2string(
        values,
        max_line_width=_options.linewidth,
        threshold=int(min(_options.threshold, sys.maxsize)),
        edgeitems=_options.edgeitems,
        separator=", ",
        prefix="tensor(",
        formatter=formatter,
    )
    parts = [text]
    if not self.is_cpu:
        parts.append(f"device='{self.device}'")
    if values.size == 0 and values.ndim != 1:
        parts.append(f"size={values.shape}")
    if self.dtype is not get_default_dtype() and (self.dtype not in (int64, bool_) or values.size == 0):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.grad_fn is None else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


attach("__repr__", _describe)
