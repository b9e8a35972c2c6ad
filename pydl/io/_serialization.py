"""save and load: one safetensors file with a format version and a checksum. See docs/file-formats.md."""

import hashlib
import io
import json
import os
import re
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from pydl._core.device import backend_for, device
from pydl._core.ops.creation import from_numpy
from pydl.errors import ArgumentError, DTypeError, FileFormatError
from pydl.io._files import PathArgument, naming, write_atomically
from pydl.io._structure import Arrays, Encoder, decode

FORMAT_VERSION = 1
METADATA_KEY = "pydl"
MAX_HEADER_BYTES = 100_000_000  # safetensors reads no more.
BLANK_DIGEST = b"0" * 64

# The record is JSON inside a JSON string, hence the escaped quotes. It is the first thing in the header.
DIGEST_FIELD = re.compile(rb'\\"pydl_sha256\\":\\"([0-9a-f]{64})')


def _header_end(content: bytes) -> int:
    return 8 + int.from_bytes(content[:8], "little")


def _with_digest(content: bytes, field: re.Match[bytes], digest: bytes) -> list[bytes | memoryview]:
    return [content[: field.start(1)], digest, memoryview(content)[field.end(1) :]]


def _digest(content: bytes, field: re.Match[bytes]) -> bytes:
    """Of every byte of the file, with the digest's own place blanked."""
    checksum = hashlib.sha256()
    for piece in _with_digest(content, field, BLANK_DIGEST):
        checksum.update(piece)
    return checksum.hexdigest().encode()


def save(obj: object, f: PathArgument | BinaryIO) -> None:
    """Write tensors, arrays, numbers, strings and None, nested in dicts, lists and tuples, to a path or a binary file.

    A path is written atomically. A `state_dict` can also be read by `safetensors.torch.load_file`.
    """
    if isinstance(f, io.TextIOBase) or not (isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise DTypeError(f"save: `f` must be a path or a file opened with 'wb', not {type(f).__name__}.")
    encoder = Encoder()
    structure = encoder.encode(obj)
    record = {"pydl_sha256": BLANK_DIGEST.decode(), "format": FORMAT_VERSION, "ties": encoder.ties, "object": structure}
    arrays = {name: np.require(array, requirements=["C", "A"]) for name, array in encoder.arrays.items()}
    # One metadata key only: safetensors writes several in a random order, and equal objects should give equal bytes.
    metadata = {METADATA_KEY: json.dumps(record, separators=(",", ":"))}
    too_large = ArgumentError("save: the values other than arrays take more than 100 MB. Store long lists as arrays.")
    if len(metadata[METADATA_KEY]) > MAX_HEADER_BYTES:
        raise too_large
    content = safetensors.numpy.save(arrays, metadata)
    if _header_end(content) > MAX_HEADER_BYTES:
        raise too_large
    field = DIGEST_FIELD.search(content)
    assert field is not None
    pieces = _with_digest(content, field, _digest(content, field))
    if isinstance(f, str | os.PathLike):
        write_atomically(f, pieces)
    else:
        for piece in pieces:
            f.write(piece)


def _read_arrays(content: bytes, name: str) -> Arrays:
    if not content:
        raise FileFormatError(f"{name}: the file is empty.")
    try:
        return safetensors.numpy.load(content)
    except KeyError as error:
        raise FileFormatError(f"{name}: it holds {error} values, which pydl cannot read.") from None
    except (SafetensorError, ValueError) as error:
        if content.startswith((b"PK\x03\x04", b"\x80\x02")):
            raise FileFormatError(
                f"{name}: this is a pickle or a zip, such as torch.save writes, and pydl never unpickles. "
                "Write it with safetensors.torch.save_file."
            ) from None
        raise FileFormatError(f"{name}: the file is damaged, or not a safetensors file ({error}).") from None


def _parse(content: bytes, name: str) -> Any:
    arrays = _read_arrays(content, name)
    header = json.loads(content[8 : _header_end(content)])
    metadata = header.get("__metadata__") or {}
    # Either mark is enough, so that damage to one cannot pass our file off as another program's.
    if METADATA_KEY not in metadata and not any("pydl_sha256" in value for value in metadata.values()):
        return {key: from_numpy(arrays[key]) for key in header if key in arrays}
    field = DIGEST_FIELD.search(content, 8, _header_end(content))
    if field is None or field[1] != _digest(content, field):
        raise FileFormatError(f"{name}: the file is damaged: its checksum does not match its contents.")
    record = json.loads(metadata[METADATA_KEY])
    if record["format"] > FORMAT_VERSION:
        raise FileFormatError(f"{name}: it has format {record['format']}, from a newer pydl. Upgrade to open it.")
    return decode(record["object"], arrays | {tied: arrays[first] for tied, first in dict(record["ties"]).items()})


def load(f: PathArgument | BinaryIO, map_location: device | str | None = None, *, weights_only: bool = True) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict of tensors. A damaged file is refused.

    `weights_only` is a hint and changes nothing: no file can make `load` run code.
    """
    backend_for(map_location)
    if isinstance(f, str | os.PathLike):
        with naming(f, "read"), open(f, "rb") as file:
            name, content = os.fspath(f), file.read()
    elif hasattr(f, "read") and not isinstance(f, io.TextIOBase):
        name, content = str(getattr(f, "name", "the stream")), f.read()
    else:
        raise DTypeError(f"load: `f` must be a path or a file opened with 'rb', not {type(f).__name__}.")
    try:
        return _parse(content, name)
    except FileFormatError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise FileFormatError(f"{name}: its contents cannot be read: {error}") from None
