"""pydl's exceptions. Each is also the built-in class that PyTorch raises for the same mistake."""

from pydl import _exports


class PydlError(Exception):
    """The base of every error that pydl raises."""


class ArgumentError(PydlError, ValueError, RuntimeError):
    """An argument has a value that makes no sense."""


class ShapeError(PydlError, RuntimeError, ValueError):
    """A tensor has the wrong shape."""


class DTypeError(PydlError, RuntimeError, TypeError, ValueError):
    """A tensor has the wrong dtype, or an argument the wrong type."""


class IndexRangeError(PydlError, IndexError, RuntimeError):
    """An index, id or dimension is out of range."""


class MissingMemberError(PydlError, AttributeError):
    """A module has no such submodule, parameter or buffer."""


class AutogradError(PydlError, RuntimeError):
    """A gradient cannot be computed, or would be wrong."""


class DeviceError(PydlError, RuntimeError):
    """A device is unknown or unavailable."""


class OutOfMemoryError(PydlError, MemoryError, RuntimeError):
    """An array could not be allocated."""


class UnsupportedError(PydlError, NotImplementedError):
    """PyTorch can do this and pydl cannot."""


class FileFormatError(PydlError, ValueError, RuntimeError):
    """A file is empty, damaged or of the wrong kind."""


class FileAccessError(PydlError, OSError):
    """A file cannot be read or written."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # OSError would replace the message by `errno` and `filename`.


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file or folder does not exist."""


class DataLoaderError(PydlError, RuntimeError):
    """A DataLoader's worker failed, died or took too long."""


class ClusterError(PydlError, RuntimeError):
    """A cluster cannot be joined, has too few workers, or keeps failing at a task."""


class MissingExtraError(PydlError, ImportError):
    """An optional dependency is not installed."""


class TrainingError(PydlError, RuntimeError):
    """Training cannot go on."""


_exports.publish(__name__)  # What follows is only for pydl's own messages.

_CONVERSIONS = {
    "numpy.ndarray": "ndarray. Convert it with pydl.from_numpy()",
    "pydl._core.tensor.sparse_rows.SparseRows": "SparseRows. Convert it with .to_dense()",
    "torch.Tensor": "a PyTorch tensor. Convert it with pydl.from_dlpack(tensor.detach())",
}


def kind_of(value: object) -> str:
    """What came in place of a Tensor, to end a message with. PyTorch's classes have the same names as pydl's."""
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__)
    return next(filter(None, map(_CONVERSIONS.get, names)), type(value).__name__)
