"""Reading a pickle as data. What it asks to be imported or called is only written down, as a `Name` or a `Call`.

A restricted `pickle.Unpickler` would still let a file set attributes on the functions that it allows, allocate a memo
of any size, and overflow the C stack by using a deep tuple as a key.
"""

import pickletools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

# fmt: off
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
LITERALS = {
    "BININT", "BININT1", "BININT2", "INT", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}
# fmt: on
TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True)
class Name:
    """Of a class, function or constant, with its module."""

    path: str


@dataclass(eq=False)
class Call:
    """An object: `function(*arguments)`, which is then given the keys and values in `items`, and `state`."""

    function: str
    arguments: tuple[Any, ...]
    items: list[Any] = field(default_factory=list)
    state: Any = None


@dataclass(eq=False)
class Reference:
    """To something that is stored outside the pickle."""

    description: Any


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"its pickle has a {type(value).__name__} where a {kind.__name__} belongs")
    return value


def _python_2_string(text: str) -> str | bytes:
    try:
        return text.encode("latin-1").decode()
    except UnicodeDecodeError:
        return text.encode("latin-1")


class Parser:
    """`check` is given each name as it comes, and raises to refuse it. Dicts and sets are `Call`s, so that nothing is
    hashed. Time and memory are linear in the pickle's length.
    """

    def __init__(self, check: Callable[[str], None]) -> None:
        self.references: list[Reference] = []
        self._check = check
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []  # The stacks that the open marks hide.
        self._memo: dict[int, Any] = {}

    def parse(self, file: Any) -> Any:
        """The next pickle. `file.read(n)` must allocate no more than is left, like a mapping's or a BytesIO's."""
        self._stack, self._marked, self._memo = [], [], {}
        try:
            for opcode, argument, _ in pickletools.genops(file):
                self._obey(opcode.name, argument)
            (result,) = self._stack
        except (IndexError, KeyError):
            raise ValueError("its pickle refers to a value that is not there") from None
        return result

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _name(self, parts: Iterable[Any]) -> Name:
        module, name = (_expect(part, str)[:200] for part in parts)
        module = "builtins" if module == "__builtin__" else module
        self._check(path := f"{module}.{name}")
        return Name(path)

    def _obey(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = self._stack[-1]
            case "MARK":
                self._marked.append(self._stack)
                self._stack = []
            case "APPEND" | "APPENDS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                _expect(self._stack[-1], list).extend(items)
            case "SETITEM" | "SETITEMS" | "ADDITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                _expect(self._stack[-1], Call).items.extend(items)
            case "BUILD":
                state = self._stack.pop()
                _expect(self._stack[-1], Call).state = state
            case _:
                value = self._value(opcode, argument)  # This may put back the stack of before a mark.
                self._stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in LITERALS:
            return argument
        if opcode in CONSTANTS:
            return CONSTANTS[opcode]
        if opcode in TUPLE_LENGTHS:
            return tuple(self._pop(TUPLE_LENGTHS[opcode]))
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "BINSTRING" | "SHORT_BINSTRING":
                return _python_2_string(argument)
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return Call("builtins.dict", ())
            case "EMPTY_SET":
                return Call("builtins.set", ())
            case "FROZENSET":
                return Call("builtins.frozenset", (self._pop_to_mark(),))
            case "GLOBAL":
                return self._name(argument.partition(" ")[::2])
            case "STACK_GLOBAL":
                return self._name(self._pop(2))
            case "REDUCE":
                function, arguments = self._pop(2)
                return Call(_expect(function, Name).path, _expect(arguments, tuple))
            case "BINPERSID":
                self.references.append(Reference(self._stack.pop()))
                return self.references[-1]
        raise ValueError(f"its pickle has the instruction {opcode}, which no tensor or plain container needs")
