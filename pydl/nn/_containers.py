"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Generic, TypeVar

from pydl._core.tensor import Tensor
from pydl.errors import DTypeError, IndexRangeError
from pydl.nn._module import Module
from pydl.nn.parameter import Parameter

_Item = TypeVar("_Item")


class _Holder(Module, Generic[_Item]):
    """Where a container's items live: among its submodules, unless it is mixed with _HoldsParameters."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    # Modules are told apart by identity, whatever they hold.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


class _HoldsParameters(_Holder[Parameter]):
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, Parameter(item) if type(item) is Tensor else item)


class _List(_Holder[_Item], MutableSequence[_Item]):
    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexRangeError(f"{type(self).__name__}: index {index} is out of range for {len(self)} items.")
        return list(self._items())[index]

    def _sliced(self, items: list[tuple[str, _Item]]) -> _List[_Item]:
        return type(self)([item for _, item in items])  # type: ignore[call-arg]

    def _renumber(self, items: list[_Item]) -> None:
        for name in list(self._items()):
            delattr(self, name)
        self.extend(items)

    def __len__(self) -> int:
        return len(self._items())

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

    def append(self, item: _Item) -> _List[_Item]:  # type: ignore[override]
        number = len(self)
        while str(number) in self._items():
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[_Item]) -> _List[_Item]:  # type: ignore[override]
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: _Item) -> None:
        *items, checked = self.append(item)
        items.insert(index, checked)
        self._renumber(items)


class _Dict(_Holder[_Item], MutableMapping[str, _Item]):
    def __len__(self) -> int:
        return len(self._items())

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


class ModuleList(_List[Module]):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())


class ParameterList(_HoldsParameters, _List[Parameter]):
    """A list whose parameters are registered. A plain tensor becomes a Parameter."""

    def __init__(self, values: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self.extend(values or ())


class ModuleDict(_Dict[Module]):
    """A dict whose modules are registered."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(_HoldsParameters, _Dict[Parameter]):
    """A dict whose parameters are registered. A plain tensor becomes a Parameter."""

    def __init__(self, parameters: Mapping[str, Parameter] | Iterable[tuple[str, Parameter]] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def update(self, parameters: Any) -> None:  # type: ignore[override]
        """As in PyTorch, a plain dict is added in the order of its sorted keys."""
        super().update(sorted(parameters.items()) if type(parameters) is dict else parameters)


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

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
