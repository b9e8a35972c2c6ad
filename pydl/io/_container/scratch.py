"""Copies of large tensors that wait in a file, not in memory, and reading mapped ones without keeping their pages."""

import errno
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor
from pydl._nested import copied, tensors_in
from pydl.errors import FileAccessError
from pydl.io._container.serialization import load
from pydl.io._files import PathArgument

SMALLEST_SPILLED, MOST_KEPT_IN_MEMORY = 1 << 16, 8 << 20  # Bytes: of a tensor, and of all in one copy.
SLICE = 8 << 20


def load_mapped(path: PathArgument) -> Any:
    """For a file that is only looked at or copied from. One that cannot be mapped is read whole."""
    try:
        return load(path, mmap=os.path.isfile(path))
    except FileAccessError as error:
        if error.errno != errno.ENODEV:
            raise
    return load(path)


def evict(holder: Any) -> None:
    """If an array or a view lies in a mapped file that is never written to, give its pages back to the system."""
    while holder is not None and not isinstance(holder, mmap.mmap):
        holder = holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)
    if holder is not None:
        holder.madvise(mmap.MADV_DONTNEED)


def evict_all(value: Any) -> None:
    for tensor in tensors_in(value):
        evict(tensor.numpy())


def streamed(buffers: Iterable[memoryview], is_mapped: bool = True) -> Iterator[memoryview]:
    """Their bytes, in slices. Only the present slice of a mapped one is in memory."""
    for buffer in buffers:
        for start in range(0, len(buffer), SLICE):
            yield buffer[start : start + SLICE]
            evict(buffer if is_mapped else None)


def spilled(value: Any, folder: PathArgument | None, is_mapped: bool = False) -> Any:
    """`copied`, with the large tensors in a nameless file in `folder`, or else in the system's temporary one.

    So the best weights, a point to roll back to and a checkpoint cost no memory until they are read. If the disk is
    full they stay in memory. `is_mapped` says that `value` is itself in a mapped file, and unchanged.
    """
    sizes = {id(each): each.numel() * each.element_size() for each in tensors_in(value)}
    large = {id(each): each for each in tensors_in(value) if sizes[id(each)] >= SMALLEST_SPILLED}
    if sum(sizes[key] for key in large) > MOST_KEPT_IN_MEMORY:
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            places = {}
            for key, tensor in large.items():
                array = np.ascontiguousarray(tensor.numpy(force=True))
                places[key] = array.dtype, file.seek(-(-file.tell() // 64) * 64)
                file.writelines(streamed([array.reshape(-1).view(np.uint8).data], is_mapped))
            file.flush()
            pages = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)

            def in_file(tensor: Tensor) -> Any:
                if id(tensor) not in places:
                    return copied(tensor)
                dtype, start = places[id(tensor)]
                return from_numpy(pages[start : start + sizes[id(tensor)]].view(dtype).reshape(tensor.shape))

            return copied(value, in_file)
    return copied(value)
