"""Arrays from IDX and .npz files. What a header claims is checked before memory is spent on it."""

import io
import math
import struct
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl.errors import FileFormatError
from pydl.io._files import PathArgument
from pydl.io._streams import chunks_of, expanded, name_of, open_bytes, refuse_other_kinds

MAX_DIMENSIONS = 8
MAX_ARRAY_BYTES = 16 << 30
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NPY_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
# All that NumPy writes. With the others, zipfile puts no bound on what one read expands to.
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, struct.error)
NPY_ERRORS = (ValueError, TypeError, SyntaxError, tokenize.TokenError)


def _read_values(stream: Any, shape: Sequence[int], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """The rest of `stream`, flat and in native byte order. Memory grows with what is there, not with `shape`."""
    if len(shape) > MAX_DIMENSIONS:
        raise FileFormatError(f"{name}: it has {len(shape)} dimensions, and the limit is {MAX_DIMENSIONS}.")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise FileFormatError(f"{name}: its shape {tuple(shape)} is beyond the limit of {MAX_ARRAY_BYTES >> 30} GiB.")
    size, content = math.prod(shape) * dtype.itemsize, bytearray()
    while len(content) <= size and (chunk := stream.read(1 << 20)):
        content += chunk
    if len(content) != size:
        found = f"it is cut short at {len(content):,}" if len(content) < size else "it has more"
        raise FileFormatError(f"{name}: its shape {tuple(shape)} needs {size:,} bytes of data, but {found}.")
    values = np.frombuffer(content, dtype)
    return values if dtype.isnative else values.byteswap(inplace=True).view(dtype.newbyteorder("="))


def idx_from(stream: io.BufferedReader, name: str) -> NDArray[Any]:
    refuse_other_kinds(stream.peek(512), name)
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in IDX_TYPES or not magic[3]:
        what = "it is a web page, perhaps from a failed download" if b"<" in magic else f"it starts with {magic!r}"
        if magic.startswith((b"\x89PNG", b"\xff\xd8\xff")):
            what = "it is a PNG or JPEG picture, which pydl does not decode. Save its pixels with numpy.savez"
        raise FileFormatError(f"{name}: not an IDX file: {what if magic else 'it is empty'}.")
    sizes = stream.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise FileFormatError(f"{name}: the IDX header is cut short.")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    return _read_values(stream, shape, np.dtype(IDX_TYPES[magic[2]]), name).reshape(shape)


def read_idx(path: PathArgument) -> NDArray[Any]:
    """The array in an IDX file, plain or compressed, in native byte order."""
    with open_bytes(path) as stream:
        return idx_from(stream, name_of(path))


def _are_characters(codes: NDArray[np.uint32]) -> bool:
    return bool(((codes < 0xD800) | ((codes > 0xDFFF) & (codes <= sys.maxunicode))).all())


def _npy_from(stream: Any, name: str) -> NDArray[Any]:
    try:
        shape, is_fortran, dtype = NPY_HEADERS[np.lib.format.read_magic(stream)](stream)
    except FileFormatError:
        raise
    except (*NPY_ERRORS, KeyError):
        raise FileFormatError(f"{name}: it is not an array saved by NumPy.") from None
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise FileFormatError(f"{name}: it holds {dtype}, not numbers or strings. Pickled objects are never opened.")
    values = _read_values(stream, shape, dtype, name)
    if dtype.kind == "U" and not _are_characters(values.view(np.uint32)):
        raise FileFormatError(f"{name}: its strings hold something that is not a character.")
    return values.reshape(shape, order="F" if is_fortran else "C")


def npz_from(file: Any, name: str, choose: Callable[[list[str]], Sequence[str]]) -> list[NDArray[Any]]:
    """The arrays whose keys `choose` picks from all those in a seekable .npz `file`."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
            if not members:
                raise FileFormatError(f"{name}: it is a zip archive with no NumPy arrays in it. Unpack it first.")
            arrays = []
            for key in choose(list(members)):
                if members[key].compress_type not in ZIP_METHODS:
                    raise FileFormatError(f"{name}: it is compressed in a way that NumPy never uses. Save it again.")
                with archive.open(members[key]) as member:
                    stream = expanded(chunks_of(member), partial(int, members[key].compress_size), name)
                    arrays.append(_npy_from(stream, f"{name}: array {key!r}"))
            return arrays
    except FileFormatError:
        raise
    except (*ZIP_ERRORS, ValueError) as error:
        raise FileFormatError(f"{name}: the .npz file is damaged: {error}.") from None
