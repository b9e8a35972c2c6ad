"""The bytes of a record shard: checksummed chunks of records, and an index. docs/file-formats.md describes them."""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl.errors import FileFormatError
from pydl.io._container.safetensors import compact
from pydl.io._container.serialization import require_known_version
from pydl.io._container.structure import ARRAY_DTYPES, Encoder, decode
from pydl.io._files import naming

MAGIC = b"PYDLSHRD"
VERSION = 1
CHUNK_BYTES = 1 << 16  # A shuffled pass holds a chunk for each example of a batch.
HEADER = struct.Struct("<8sI")  # Magic, version.
FOOTER = struct.Struct("<QII")  # Chunks, the checksum of the shard before, whether this is the last.
CHECKSUM = struct.Struct("<I")
CHUNK_ENTRY = np.dtype([("size", "<u8"), ("records", "<u4"), ("checksum", "<u4")])


class Index(NamedTuple):
    chunks: NDArray[Any]  # Of CHUNK_ENTRY.
    previous: int
    is_last: bool
    checksum: int


def encode_record(sample: object) -> bytes:
    encoder = Encoder()
    structure = encoder.encode(sample)
    arrays = [[name, array.dtype.name, array.shape] for name, array in encoder.arrays.items()]
    text = compact([structure, arrays]).encode()
    values = (array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes() for array in encoder.arrays.values())
    return b"".join([text, b"\n", *values])


def decode_record(record: bytes, path: str) -> Any:
    try:
        start = record.index(b"\n") + 1
        (structure, listed), arrays = json.loads(record[:start]), {}
        for name, dtype, shape in listed:
            if dtype not in ARRAY_DTYPES or min(shape, default=0) < 0:
                raise ValueError(f"an array of {dtype!r} with shape {shape}")
            stored = np.frombuffer(record, np.dtype(dtype).newbyteorder("<"), math.prod(shape), start)
            arrays[name], start = stored.astype(dtype).reshape(shape), start + stored.nbytes
        if start != len(record):
            raise ValueError("it is longer than its arrays")
        return decode(structure, arrays)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise FileFormatError(f"{path}: a record cannot be read: {error}") from None


def chunks_of(records: Iterator[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each chunk, and its number of records."""
    for first in records:
        held, size = [first], len(first)
        while size < CHUNK_BYTES and (record := next(records, None)) is not None:
            held.append(record)
            size += len(record)
        yield b"".join([struct.pack(f"<{len(held)}Q", *map(len, held)), *held]), len(held)


class ShardWriter:
    def __init__(self, records: Iterator[bytes]) -> None:
        self._records, self._previous = records, 0
        self.ahead = list(islice(records, 1))  # A shard must know whether it is the last.

    def next_shard(self, size: int) -> Iterator[bytes]:
        header, entries = HEADER.pack(MAGIC, VERSION), []
        yield header
        for chunk, count in chunks_of(chain(self.ahead, islice(self._records, size - 1))):
            entries.append((len(chunk), count, zlib.crc32(chunk)))
            yield chunk
        self.ahead = list(islice(self._records, 1))
        index = np.array(entries, CHUNK_ENTRY).tobytes() + FOOTER.pack(len(entries), self._previous, not self.ahead)
        self._previous = zlib.crc32(header + index)
        yield index + CHECKSUM.pack(self._previous)


def read_index(path: str) -> Index:
    damaged = FileFormatError(f"{path}: the shard is damaged or cut short: its index does not match its checksum.")
    with naming(path, "read"), open(path, "rb") as file:
        header, size = file.read(HEADER.size), os.fstat(file.fileno()).st_size
        if not header.startswith(MAGIC):
            raise FileFormatError(f"{path}: {'this is not a pydl record shard' if header else 'the file is empty'}.")
        end = size - FOOTER.size - CHECKSUM.size
        if end < HEADER.size:
            raise damaged
        file.seek(end)
        footer, (checksum,) = file.read(FOOTER.size), CHECKSUM.unpack(file.read(CHECKSUM.size))
        count, previous, is_last = FOOTER.unpack(footer)
        start = end - count * CHUNK_ENTRY.itemsize
        if start < HEADER.size:
            raise damaged
        file.seek(start)
        table = file.read(end - start)
    if zlib.crc32(header + table + footer) != checksum:
        raise damaged
    require_known_version(HEADER.unpack(header)[1], VERSION, path)
    chunks = np.frombuffer(table, CHUNK_ENTRY)
    if sum(chunks["size"].tolist()) != start - HEADER.size or (chunks["records"] > chunks["size"] // 8).any():
        raise FileFormatError(f"{path}: the shard is damaged: its size does not match its index.")
    return Index(chunks, previous, bool(is_last), checksum)


def read_chunk(path: str, start: int, entry: Any) -> list[bytes]:
    size, count, checksum = entry.tolist()
    with naming(path, "read"), open(path, "rb") as file:
        file.seek(start)
        chunk = file.read(size)
    if len(chunk) != size or zlib.crc32(chunk) != checksum:
        raise FileFormatError(f"{path}: the shard is damaged: the chunk at byte {start:,} does not match its checksum.")
    bounds = list(accumulate(struct.unpack_from(f"<{count}Q", chunk), initial=8 * count))
    if bounds[-1] != size:
        raise FileFormatError(f"{path}: the shard is damaged: the records at byte {start:,} do not fill their chunk.")
    return [chunk[bounds[number] : bounds[number + 1]] for number in range(count)]
