from collections.abc import Sequence

LARGEST: int

def per_axis(op: str, name: str, value: int | Sequence[int], dims: int, minimum: int) -> tuple[int, ...]: ...
