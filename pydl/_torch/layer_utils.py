"""`torch.nn.modules.utils` and `torch.nn.common_types`: private, but layers that people write import them."""

from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any

_size_any_t = _size_1_t = _size_2_t = _size_3_t = int | tuple[int, ...]


def _repeated(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


_single, _pair, _triple, _quadruple = (partial(_repeated, count) for count in (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: MutableMapping[str, Any], prefix: str) -> None:
    """Take `prefix`, such as "module.", off the keys that have it."""
    renamed = {key.removeprefix(prefix): value for key, value in state_dict.items()}
    state_dict.clear()
    state_dict.update(renamed)
