"""Finding the first op that makes a NaN."""

import functools
import threading
import traceback
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar, cast

import numpy as np

from pydl._core.autograd.engine import accumulate
from pydl._core.autograd.graph import Node, ancestry, node_count
from pydl._core.autograd.lazy import Partial
from pydl._core.dispatch.observers import Kind, active_observers, add_observer, remove_observer
from pydl._core.dispatch.op import Op
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves, tensors_in
from pydl.errors import AutogradError

_Callable = TypeVar("_Callable", bound=Callable[..., Any])

FRAMES_KEPT = 8
PLUMBING = ("pydl.nn", "pydl._trace")


def _origin() -> list[tuple[str, int, str, None]]:
    """File, line and function of each call, outermost first."""
    frames = traceback.walk_stack(None)
    users = (each for each in frames if not each[0].f_globals.get("__name__", "").startswith(PLUMBING))
    return [(at.f_code.co_filename, line, at.f_code.co_name, None) for at, line in islice(users, FRAMES_KEPT)][::-1]


def _has_nan(value: object) -> bool:
    value = value.values() if isinstance(value, SparseRows) else value
    if isinstance(value, Tensor):
        return value.is_floating_point() and bool(value.detach().isnan().any())
    return isinstance(value, float | np.floating | np.ndarray) and bool(np.any(value != value))


class NanChecker(threading.local):
    """The observer that reads the results of the ops that users call, and the gradients of every rule."""

    kinds = Kind.PUBLIC | Kind.LAYER | Kind.ENGINE
    _is_inside = False  # Of an op, which may compute a NaN only to discard it.

    def __call__(self, op: Op, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        was_inside, self._is_inside = self._is_inside, True
        try:
            if not was_inside and op.kind != Kind.ENGINE:
                return self._checked(op, proceed, args, kwargs)
            result = proceed(*args, **kwargs)
            if op is accumulate:
                self._check_gradient(*args[:4])
            return result
        finally:
            self._is_inside = was_inside

    def _checked(self, op: Op, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands, inputs, name = [*leaves((args, kwargs))], tensors_in((args, kwargs)), op.label(args)
        is_checked = inputs and not op.is_view and "empty" not in name and name not in ("backward", "grad")
        carrier = next((at for at, each in enumerate(operands) if is_checked and _has_nan(each)), None)
        first_node = node_count() + 1
        result = proceed(*args, **kwargs)
        outputs = tensors_in(args[:1] if result is None else result)
        ends = [each.grad_fn for each in outputs if each.grad_fn is not None and each.grad_fn.number >= first_node]
        origin = _origin() if ends else None
        for node in (node for end in set(ends) for node in ancestry(end, first_node)):
            node.origin = origin
        # Until they reach the graph, NaNs may be marks for missing data that are about to be masked.
        if is_checked and (carrier is None or ends) and any(map(_has_nan, outputs)):
            shapes = ", ".join(str(tuple(tensor.shape)) for tensor in inputs)
            cause = f"Its inputs: {shapes}." if carrier is None else f"Its input {carrier} holds some too."
            raise AutogradError(f"detect_anomaly: {name} returned nan values in the forward pass. {cause}")
        return result

    def _check_gradient(self, node: Node, position: int, total: Any, grad: object) -> None:
        if not _has_nan(grad.values if isinstance(grad, Partial) else total.duplicate().as_gradient()):
            return
        where = "To see where it was called, include the forward pass."
        if node.origin:
            where = f"The op was called here:\n{''.join(traceback.format_list(node.origin)).rstrip()}"
        raise AutogradError(
            f"detect_anomaly: the backward pass of {node.name} returned nan values in the gradient of its input "
            f"{position}. {where}"
        )


_CHECKER = NanChecker()


def is_anomaly_enabled() -> bool:
    """Whether ops are being checked for NaN, by `autograd.detect_anomaly` or `set_detect_anomaly`."""
    return _CHECKER in active_observers()


def _switch(is_on: bool) -> None:
    remove_observer(_CHECKER)
    if is_on:
        add_observer(_CHECKER)


class detect_anomaly:
    """Raise at the first op, forward or backward, that gives a NaN. A context manager or a decorator; it is slow."""

    def __init__(self, check_nan: bool = True) -> None:
        self._checks = check_nan
        self._outer_modes: list[bool] = []

    def __enter__(self) -> None:
        self._outer_modes.append(is_anomaly_enabled())
        _switch(self._checks)

    def __exit__(self, *exception: object) -> None:
        _switch(self._outer_modes.pop())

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
        if not self._outer_modes:  # The constructor has already entered once.
            super().__enter__()

    def __call__(self, function: _Callable) -> _Callable:
        self.__exit__()
        return super().__call__(function)
