"""Finding the first op that makes a NaN."""

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

from pydl._core.dispatch import observers as watching
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl.errors import AutogradError

_Callable = TypeVar("_Callable", bound=Callable[..., Any])

Origin = list[tuple[str, int, str, None]]  # File, line and function of each call, outermost first.
FRAMES_KEPT = 8
FORMULA_MODULES = ("pydl._ops.", "pydl.special")


def _origin(frame: FrameType | None) -> Origin:
    calls: Origin = []
    while frame is not None and len(calls) < FRAMES_KEPT:
        if frame.f_globals.get("__package__", "") != "pydl.nn":
            calls.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, None))
        frame = frame.f_back
    return calls[::-1]


def _has_nan(value: Tensor | SparseRows | None) -> bool:
    tensor = value.to_dense() if isinstance(value, SparseRows) else value
    return tensor is not None and tensor.is_floating_point() and bool(tensor.detach().isnan().any())


class NanChecker(threading.local):
    """Is shown the results of every op, and the gradients of every rule."""

    _is_inside = False  # Of a rule or of a check, whose own ops are not the user's.

    def _unchecked(self, function: Callable[..., Any], argument: object) -> Any:
        was_inside, self._is_inside = self._is_inside, True
        try:
            return function(argument)
        finally:
            self._is_inside = was_inside

    run_rule = _unchecked

    def check_result(
        self, name: str, inputs: tuple[Tensor | None, ...], outputs: list[Tensor], is_recorded: bool
    ) -> Origin | None:
        caller = sys._getframe(1)
        # A formula may compute a NaN only to discard it. The op that it belongs to is checked afterwards.
        if not is_recorded and (self._is_inside or caller.f_globals.get("__name__", "").startswith(FORMULA_MODULES)):
            return None
        if not any(self._unchecked(_has_nan, output) for output in outputs):
            return _origin(caller) if is_recorded else None
        carrier = next((at for at, tensor in enumerate(inputs) if self._unchecked(_has_nan, tensor)), None)
        if carrier is None:
            shapes = ", ".join(str(tuple(tensor.shape)) for tensor in inputs if tensor is not None)
            raise AutogradError(
                f"detect_anomaly: {name} returned nan values in the forward pass. Its inputs: {shapes}."
            )
        if is_recorded:  # Until then, NaNs may be marks for missing data that are about to be masked.
            raise AutogradError(
                f"detect_anomaly: {name} returned nan values in the forward pass. Its input {carrier} holds some too."
            )
        return None

    def check_gradient(self, name: str, position: int, total: Tensor | SparseRows, origin: Origin | None) -> None:
        if not self._unchecked(_has_nan, total):
            return
        import traceback

        where = "".join(traceback.format_list(origin)).rstrip() if origin else None
        raise AutogradError(
            f"detect_anomaly: the backward pass of {name} returned nan values in the gradient of its input {position}. "
            + (
                f"The op was called here:\n{where}"
                if where
                else "To see where it was called, include the forward pass."
            )
        )


def is_anomaly_enabled() -> bool:
    return watching.get_checker() is not None


class detect_anomaly:
    """Raise at the first op, forward or backward, that gives a NaN. A context manager or a decorator; it is slow."""

    def __init__(self, check_nan: bool = True) -> None:
        self._checks = check_nan
        self._outer_checkers: list[NanChecker | None] = []

    def __enter__(self) -> None:
        self._outer_checkers.append(watching.get_checker())
        watching.set_checker(NanChecker() if self._checks else None)

    def __exit__(self, *exception: object) -> None:
        watching.set_checker(self._outer_checkers.pop())

    def __call__(self, function: _Callable) -> _Callable:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            with detect_anomaly(self._checks):
                return function(*args, **kwargs)

        return cast(_Callable, checked)


class set_detect_anomaly(detect_anomaly):
    """Turn `detect_anomaly` on or off at once, for all threads. As a context manager it is undone afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        super().__init__(mode and check_nan)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer_checkers:  # The constructor has already entered once.
            super().__enter__()

    def __call__(self, function: _Callable) -> _Callable:
        self.__exit__()
        return super().__call__(function)
