"""Sizes that are free in the graph. A model computes with them as with ints, but can never read one."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pydl._core.tensor.tensor import Tensor
from pydl.onnx._graph import FLOAT64, INT64, Value, cast, choose, emit, require
from pydl.onnx._trace import current, refuse


class Unknown(NamedTuple):
    """A 0-d int64 in the graph."""

    serial: int
    value: Value
    label: str
    is_size: bool  # So it is not negative.
    is_input: bool


Terms = dict[tuple[Unknown, ...], int]


class Number:
    """A float that was computed from free sizes. `hint` is what it is for the example inputs."""

    __array_ufunc__ = None

    def __init__(self, value: Value, hint: Any) -> None:
        self._value, self.hint = value, hint

    @property
    def value(self) -> Value:
        return self._value

    def __repr__(self) -> str:
        return "a number computed from a free size"

    def _read(self, *ignored: Any, **more: Any) -> NoReturn:
        refuse(
            f"`{self}` is free in the graph, but Python needs its value here, as for range(), int(), math.sqrt() or "
            "a list's index. Use tensor ops, plain arithmetic and pydl.sym_min or sym_max, or leave that axis fixed."
        )

    def __bool__(self) -> bool:
        self._read()

    __index__ = __int__ = __float__ = __round__ = __trunc__ = __array__ = __hash__ = _read
    __lshift__ = __rshift__ = __rlshift__ = __and__ = __or__ = _read
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _read

    def __neg__(self) -> Any:
        return self._combine("mul", self, -1)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return extreme(max, self, -self)

    def __floor__(self) -> Any:
        whole = cast(emit("Floor", self.value), INT64)
        return unknown(whole, "a rounded size", _hint(math.floor, self), is_size=False)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def _combine(self, name: str, a: Any, b: Any) -> Any:
        if not all(isinstance(each, Number | int | float) for each in (a, b)):
            return NotImplemented
        if name not in _FLOAT_OPS:
            self._read()
        return Number(emit(_FLOAT_OPS[name], cast(a, FLOAT64), cast(b, FLOAT64)), _hint(getattr(operator, name), a, b))


class Symbol(Number):
    """An int, as a polynomial in unknowns, so that sizes which must be equal are seen to be."""

    def __init__(self, terms: Terms, hint: int | None) -> None:
        self.terms, self.hint = terms, hint

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    @property
    def value(self) -> Value:
        products = [
            reduce(
                operator.mul, [each.value for each in unknowns] + [cast(factor, INT64)] * (factor != 1 or not unknowns)
            )
            for unknowns, factor in sorted(self.terms.items())
        ]
        total: Value = reduce(operator.add, products)
        return total

    def __repr__(self) -> str:
        products = [
            "*".join([str(factor)] * (factor != 1 or not unknowns) + [each.label for each in unknowns])
            for unknowns, factor in sorted(self.terms.items(), reverse=True)
        ]
        return " + ".join(products).replace("+ -", "- ")

    def __format__(self, spec: str) -> str:
        return repr(self)

    def _combine(self, name: str, a: Any, b: Any) -> Any:
        if name == "pow" and type(b) is int and b >= 0:
            return math.prod([a] * b)
        if name in ("truediv", "pow") or not (isinstance(a, int) and isinstance(b, int)):
            return super()._combine(name, a, b)
        if name == "floordiv":
            return _quotient(a, b)
        if name == "mod":
            return a - _quotient(a, b) * b
        first, second = _terms(a), _terms(b)
        if name == "mul":
            pairs = [(tuple(sorted(x + y)), m * n) for x, m in first.items() for y, n in second.items()]
        else:
            pairs = [*first.items(), *((y, n if name == "add" else -n) for y, n in second.items())]
        return _polynomial(pairs, _hint(getattr(operator, name), a, b))

    def __floor__(self) -> Any:
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self._combine("floordiv", self, other), self._combine("mod", self, other)

    def __bool__(self) -> bool:
        return not _decided(self, "==", 0)


_FLOAT_OPS = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "pow": "Pow"}

for _name in (*_FLOAT_OPS, "floordiv", "mod"):
    setattr(Number, f"__{_name}__", lambda self, other, name=_name: self._combine(name, self, _plain(other)))
    setattr(Number, f"__r{_name}__", lambda self, other, name=_name: self._combine(name, _plain(other), self))
for _name in ("eq", "ne", "ge", "gt", "le", "lt"):
    setattr(Symbol, f"__{_name}__", lambda self, other, name=_name: _compare(self, name, _plain(other)))


def is_free(size: Any) -> bool:
    return isinstance(size, Number | Value)


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number


def _hint(function: Callable[..., Any], *operands: Any) -> Any:
    hints = [each.hint if isinstance(each, Number) else each for each in operands]
    return None if None in hints else function(*hints)


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, Symbol) else {(): int(size)} if size else {}


def _polynomial(pairs: Iterable[tuple[tuple[Unknown, ...], int]], hint: int | None) -> Any:
    terms: Terms = {}
    for unknowns, factor in pairs:
        terms[unknowns] = terms.get(unknowns, 0) + factor
    terms = {unknowns: factor for unknowns, factor in terms.items() if factor}
    return Symbol(terms, hint) if any(terms) else terms.get((), 0)


def unknown(value: Value, label: str, hint: int | None = None, is_size: bool = True, is_input: bool = False) -> Symbol:
    made = current().made.setdefault(("unknown", value), Unknown(value.serial, value, label, is_size, is_input))
    return Symbol({(made,): 1}, hint)


def floor_quotient(a: Value, b: Value) -> Value:
    """Of integers. ONNX's Div rounds towards zero, and its Mod takes the divisor's sign."""
    return (a - emit("Mod", a, b)) / b


def _quotient(a: Any, b: Any) -> Any:
    hint = _hint(lambda x, y: x // y if y else None, a, b)
    if len(_terms(b)) == 1:
        ((divisors, divisor),), pairs = _terms(b).items(), []
        for unknowns, factor in _terms(a).items():
            if factor % divisor == 0 and all(unknowns.count(each) >= divisors.count(each) for each in divisors):
                rest = list(unknowns)
                for each in divisors:
                    rest.remove(each)
                pairs.append((tuple(rest), factor // divisor))
        if len(pairs) == len(_terms(a)):
            return _polynomial(pairs, hint)
    is_size = lowest(a) >= 0 and lowest(b) >= 0
    return unknown(floor_quotient(cast(a, INT64), cast(b, INT64)), f"({a}) // ({b})", hint, is_size)


def lowest(size: Any, least_input: int = 0) -> float:
    """A bound from below, if no free axis of an input is shorter than `least_input`."""
    total = 0
    for unknowns, factor in _terms(size).items():
        if unknowns and (factor < 0 or not all(each.is_size for each in unknowns)):
            return -math.inf
        total += factor * math.prod(least_input * each.is_input for each in unknowns)
    return total


def _compare(a: Symbol, name: str, b: Any) -> Any:
    if isinstance(b, Tensor):
        return getattr(Tensor, name)(a, b)
    if not isinstance(b, int):
        return a._read() if isinstance(b, Number | numbers.Number | np.ndarray) else NotImplemented
    if name in ("eq", "ne"):
        return _decided(a, "==", b) == (name == "eq")
    relation = ">=" if name.endswith("e") else ">"
    return _decided(a, relation, b) if name.startswith("g") else _decided(b, relation, a)


def _decided(a: Any, relation: str, b: Any) -> Any:
    gap, words = a - b - (relation == ">"), f"{a} {relation} {b}"
    if not isinstance(gap, Symbol):
        return gap == 0 if relation == "==" else gap >= 0
    condition, trace = gap.value.equals(0) if relation == "==" else gap.value > -1, current()
    for least in (0, 1):
        low, high = lowest(gap, least), -lowest(-gap, least)
        if high < 0 or low >= (relation == "=="):
            answer = high >= 0 and relation != "=="
            if least:  # An empty input would go the other way.
                require(condition if answer else ~condition, words if answer else f"not {words}")
            return answer
    if condition not in trace.decisions:
        answer = gap.hint == 0 if relation == "==" else gap.hint >= 0
        answer ^= len(trace.decisions) == trace.reversed_decision
        trace.decisions[condition] = answer, words
        require(condition if answer else ~condition, words if answer else f"not {words}")
    return trace.decisions[condition][0]


def extreme(pick: Callable[..., Any], a: Any, b: Any) -> Any:
    """min or max, as `pick` is, with no comparison in Python."""
    if not (is_free(a) or is_free(b)):
        return pick(a, b)
    if isinstance(a, int) and isinstance(b, int):
        for small, large in ((a, b), (b, a)):
            if lowest(large - small) >= 0:
                return small if pick is min else large
        is_size = pick(lowest(a), lowest(b)) >= 0
        value = emit(pick.__name__.title(), cast(a, INT64), cast(b, INT64))
        return unknown(value, f"{pick.__name__}({a}, {b})", _hint(pick, a, b), is_size)
    return Number(emit(pick.__name__.title(), cast(a, FLOAT64), cast(b, FLOAT64)), _hint(pick, a, b))


def are_same(a: Any, b: Any) -> bool:
    """Whether they are equal for every input. Unlike ==, it decides nothing."""
    return _terms(a) == _terms(b)


def as_size(size: Any) -> Any:
    """An int or a Symbol, from either or from a one-element value."""
    if not isinstance(size, Value):
        return size if isinstance(size, Symbol) else operator.index(size)
    if size.array is not None and not size.is_replaceable:
        return int(size.array.item())
    return unknown(cast(emit("Reshape", size, []) if size.ndim else size, INT64), "a tensor's value", is_size=False)


def shaped(value: Value, sizes: Iterable[Any]) -> Value:
    """Note the shape of `value`. A size of None is read off it when the graph runs."""
    if value.shape is None:
        value.shape = tuple(
            unknown(value.sizes().take(axis), "a computed size") if size is None else size
            for axis, size in enumerate(sizes)
        )
    return value


def broadcast(*shapes: Any) -> list[Any]:
    result: list[Any] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, new in enumerate(shape, len(result) - len(shape)):
            old = result[axis]
            if are_same(old, 1) or not (is_free(new) or new == 1):
                result[axis] = new
            elif is_free(old) and is_free(new) and not are_same(old, new):
                hint = _hint(lambda x, y: y if x == 1 else x, old, new)
                result[axis] = unknown(choose(old.value.equals(1), new.value, old.value), repr(old), hint)
    return result


def expanded(value: Value, sizes: Any) -> Value:
    if value.shape is not None and value.ndim == len(sizes) and all(map(are_same, value.shape, sizes)):
        return value
    return shaped(emit("Expand", value, list(sizes)), sizes)
