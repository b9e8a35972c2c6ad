class Named:
    name: str
    def __init__(self, name: str) -> None: ...

class layout(Named): ...

class memory_format(Named):
    order: tuple[int, ...] | None
    def __init__(self, name: str, order: tuple[int, ...] | None = None) -> None: ...

class Sparse: ...

strided: layout
sparse_coo: layout
contiguous_format: memory_format
preserve_format: memory_format
channels_last: memory_format
channels_last_3d: memory_format
