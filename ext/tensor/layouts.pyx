"""PyTorch's names for how a tensor lies in memory."""


class Named:
    def __init__(self, name):
        self.name = name

    def __repr__(self):
        return f"pydl.{self.name}"

    def __reduce__(self):
        return self.name


class layout(Named):
    """`strided` for a Tensor, and `sparse_coo` for a sparse one."""


class memory_format(Named):
    """The order of a tensor's dimensions in memory. `order` lists them from the outermost, unless that is as usual."""

    def __init__(self, name, order=None):
        self.name, self.order = name, order


class Sparse:
    """The base of the sparse tensors, by which an op knows to leave the work to one."""


strided, sparse_coo = layout("strided"), layout("sparse_coo")
contiguous_format, preserve_format = memory_format("contiguous_format"), memory_format("preserve_format")
channels_last = memory_format("channels_last", (0, 2, 3, 1))
channels_last_3d = memory_format("channels_last_3d", (0, 2, 3, 4, 1))
