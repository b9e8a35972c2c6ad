"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Generic, TypeVar

from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, IndexRangeError
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter

_Item = TypeVar("_Item")
_AnyList = TypeVar("_AnyList", bound="_List[Any]")


class _Holder(Module, Generic[_Item]):
    """Where a container's items live: among its submodules, unless it is mixed with _HoldsParameters."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._items())

    # Modules are told apart by identity, whatever they hold.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


class _HoldsParameters(_Holder[Parameter]):
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, Parameter(item) if type(item) is Tensor else item)

    def _member_lines(self) -> list[str]:
        return [
            f"({name}): Parameter containing: [{item.dtype} of size {'x'.join(map(str, item.shape))}]"
            if item is not None
            else f"({name}): None"
            for name, item in self._parameters.items()
        ]


class _List(_Holder[_Item], MutableSequence[_Item]):
    def _name_at(self, index: int) -> str:
        items, position = self._items(), operator.index(index)
        if not -len(items) <= position < len(items):
            raise IndexRangeError(f"{type(self).__name__}: index {index} is out of range for {len(items)} items.")
        return next(itertools.islice(items, position % len(items), None))

    def _sliced(self, items: list[tuple[str, _Item]]) -> _List[_Item]:
        raise NotImplementedError

    def _renumber(self, items: list[_Item]) -> None:
        self._items().clear()
        self.extend(items)

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._items().values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._sliced(list(self._items().items())[index])
        return self._items()[self._name_at(index)]

    def __setitem__(self, index: Any, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __contains__(self, item: object) -> bool:
        return any(item is held for held in self)

    def append(self: _AnyList, item: _Item, /) -> _AnyList:  # type: ignore[override]
        """Register `item` at the end, and return this container."""
        number = len(self)
        while str(number) in self._items():
            number += 1
        self._put(str(number), item)
        return self

    def extend(self: _AnyList, items: Iterable[_Item], /) -> _AnyList:  # type: ignore[override]
        """Register each of `items` at the end, and return this container."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self: _AnyList, index: int, item: _Item, /) -> _AnyList:  # type: ignore[override]
        """Register `item` before position `index`, number the items afresh, and return this container."""
        position = operator.index(index)
        *items, checked = self.append(item)
        items.insert(position, checked)
        self._renumber(items)
        return self


class _Dict(_Holder[_Item], MutableMapping[str, _Item]):
    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __getitem__(self, key: str) -> _Item:
        item: _Item = self._items()[key]
        return item

    def __setitem__(self, key: str, item: _Item) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        if key not in self._items():
            raise KeyError(key)
        delattr(self, key)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._items())

    def popitem(self) -> tuple[str, _Item]:
        """Remove the last item, and return it with its key."""
        item: tuple[str, _Item] = self._items().popitem()
        return item


class ModuleList(_List[Module]):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _sliced(self, items: list[tuple[str, Module]]) -> ModuleList:
        return ModuleList(item for _, item in items)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _member_lines(self) -> list[str]:
        lines, first = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({first}): {text}" if count == 1 else f"({first}-{first + count - 1}): {count} x {text}")
            first += count
        return lines


class ParameterList(_HoldsParameters, _List[Parameter]):
    """A list whose parameters are registered. A plain tensor becomes a Parameter."""

    def __init__(self, values: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _sliced(self, items: list[tuple[str, Parameter]]) -> ParameterList:
        return ParameterList(item for _, item in items)


class ModuleDict(_Dict[Module]):
    """A dict whose modules are registered."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]


class ParameterDict(_HoldsParameters, _Dict[Parameter]):
    """A dict whose parameters are registered. A plain tensor becomes a Parameter."""

    def __init__(self, parameters: Mapping[str, Parameter] | Iterable[tuple[str, Parameter]] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def update(self, parameters: Any) -> None:  # type: ignore[override]
        """As in PyTorch, a plain dict is added in the order of its sorted keys."""
        super().update(sorted(parameters.items()) if type(parameters) is dict else parameters)

    def copy(self) -> ParameterDict:
        """A new ParameterDict that shares these parameters."""
        return ParameterDict(self.items())

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new ParameterDict with `default` under each of `keys`."""
        return ParameterDict((key, default) for key in keys)

    def setdefault(self, key: str, default: Any = None) -> Parameter:
        """The parameter under `key`. If there is none, `default` is first registered there."""
        if key not in self:
            self[key] = default
        return self[key]

    def __or__(self, other: Mapping[str, Parameter]) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: Mapping[str, Parameter]) -> ParameterDict:
        return ParameterDict(other).__ior__(self)

    def __ior__(self, other: Mapping[str, Parameter]) -> ParameterDict:
        self.update(other)
        return self


class Sequential(_List[Module]):
    """Modules applied one after another. Give them as arguments, or as one dict to name them."""

    def __init__(self, *args: Module | dict[str, Module]) -> None:
        super().__init__()
        named = args[0] if len(args) == 1 and isinstance(args[0], dict) else dict(enumerate(args))
        for name, module in named.items():
            if not isinstance(module, Module):
                raise DTypeError(f"Sequential: expected modules, not {type(module).__name__}. Unpack a list with *.")
            self.add_module(str(name), module)

    def _sliced(self, items: list[tuple[str, Module]]) -> Sequential:
        return Sequential(dict(items))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise DTypeError(f"Sequential: only another Sequential can be added, not {type(other).__name__}.")
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*self).__imul__(times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Sequential:
        """Repeat the same modules, so their weights are shared."""
        if not isinstance(times, int):
            raise DTypeError(f"Sequential: can be repeated only by an integer, not {type(times).__name__}.")
        if times < 1:
            raise ArgumentError(f"Sequential: cannot be repeated {times} times.")
        return self.extend(list(self) * (times - 1))

    def forward(self, input: Any) -> Any:
        for module in self._items().values():
            input = module(input)
        return input
