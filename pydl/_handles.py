"""Tables of hooks, and the handles that take a hook out again."""

import itertools
from typing import Any

_ids = itertools.count()


class RemovableHandle:
    """Takes a hook away on `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, Any]) -> None:
        self._hooks = hooks
        self.id = next(_ids)
        while self.id in hooks:  # The table may have come from another process.
            self.id = next(_ids)

    def remove(self) -> None:
        """Stop the hook from being called. A second call does nothing."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(hooks: dict[int, Any], hook: object, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    if prepend:
        for key in list(hooks)[:-1]:
            hooks[key] = hooks.pop(key)
    return handle
