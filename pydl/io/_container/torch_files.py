"""The two layouts of a `torch.save` file: a zip, and before PyTorch 1.6 five pickles and then the storages."""

import io
import mmap
import struct
import zipfile
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from pydl._core.tensor.tensor import Tensor
from pydl.io._container.pickles import Name, Parser, Reference
from pydl.io._container.safetensors import DTYPES, PIECE_BYTES, Bytes, Entry, mapping_of, read_bytes, widened
from pydl.io._container.torch_values import STORAGES, Builder, are_sizes, require_allowed

# The first of the five pickles holds this number, in whichever protocol.
LEGACY_MARK = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little") + b"."
LEGACY_VERSION = 1001
LOCAL_HEADER = struct.Struct("<4s22xHH")  # A zip member's: its mark, and the lengths of the two fields that follow.
ZIP_MARK = b"PK\x03\x04"


class Storage(NamedTuple):
    dtype: str
    length: int

    @property
    def nbytes(self) -> int:
        return self.length * DTYPES[self.dtype].itemsize


class Place(NamedTuple):
    start: int
    nbytes: int
    checksum: int = 0  # PyTorch writes 0 if it was told to compute none.


def _described(reference: Reference) -> tuple[str, Storage, slice]:
    """A storage's key, what it holds, and the part that is meant. Before PyTorch 0.4, that need not be all."""
    match reference.description:
        case ("storage", Name(kind), str(key), _, length, *_) if kind in STORAGES and len(key) < 100:
            match reference.description[5:7]:
                case [] | [None] if are_sizes(length):
                    return key, Storage(STORAGES[kind], length), slice(None)
                case [(_, start, count)] if are_sizes(length, start, count) and start + count <= length:
                    return key, Storage(STORAGES[kind], length), slice(start, start + count)
    raise ValueError("it describes a storage wrongly")


def _storages_of(parser: Parser) -> dict[str, Storage]:
    storages: dict[str, Storage] = {}
    for key, storage, _ in map(_described, parser.references):
        if storages.setdefault(key, storage) != storage:
            raise ValueError(f"it gives the storage {key!a} two sizes or dtypes")
    return storages


class TorchFile:
    """Raises ValueError unless the file is sound. No size in it is acted on before its own length has borne it out."""

    def __init__(self, file: IO[bytes], is_mapped: bool) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._mapping = mapping_of(file) if is_mapped else None
        self._parser = Parser(require_allowed)
        self._places: dict[str, Place] = {}
        start = self._read(0, min(self._size, 32))
        if start.startswith(ZIP_MARK):
            self._open_zip()
        elif LEGACY_MARK in start:
            self._open_legacy()
        else:
            raise ValueError("it is a pickle that torch.save did not write, and pydl never unpickles")
        if sum(place.nbytes for place in self._places.values()) > self._size:
            raise ValueError("its storages overlap")

    def _seek(self, start: int, nbytes: int) -> None:
        if not 0 <= start <= start + nbytes <= self._size:
            raise ValueError("it is cut short")
        self._file.seek(start)

    def _read(self, start: int, nbytes: int) -> bytes:
        self._seek(start, nbytes)
        return self._file.read(nbytes)

    def _content(self, place: Place) -> Bytes:
        start, stop, checksum = place.start, place.start + place.nbytes, 0
        self._seek(start, place.nbytes)
        if self._mapping is None:
            content = read_bytes(self._file, place.nbytes)
            checksum = place.checksum and zlib.crc32(content.data)
        else:
            content = self._mapping[start:stop]
            for at in range(start, stop, PIECE_BYTES) if place.checksum else ():  # The mapping's pages stay out.
                checksum = zlib.crc32(self._file.read(min(PIECE_BYTES, stop - at)), checksum)
        if checksum != place.checksum:
            raise ValueError("it is damaged, as a checksum does not match")
        return content

    def _open_zip(self) -> None:
        try:
            with zipfile.ZipFile(self._file) as archive:
                members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, OSError, struct.error) as error:
            raise ValueError(f"it is a damaged zip ({error})") from None

        def place_of(name: str) -> Place:
            if name not in members:
                raise ValueError(f"it is a zip without the member {name!a}, which torch.save would have written")
            member = members[name]
            if member.compress_type != zipfile.ZIP_STORED or member.compress_size != member.file_size:
                raise ValueError("its members are compressed, and torch.save does not compress them")
            mark, *lengths = LOCAL_HEADER.unpack(self._read(member.header_offset, LOCAL_HEADER.size))
            if mark != ZIP_MARK:
                raise ValueError(f"it is a damaged zip, in which {name!a} is not where it should be")
            return Place(member.header_offset + LOCAL_HEADER.size + sum(lengths), member.file_size, member.CRC)

        if "constants.pkl" in members:
            raise ValueError("it is a TorchScript module, and pydl runs no code from a file. Save its state_dict()")
        if "byteorder" in members and self._content(place_of("byteorder")).tobytes() != b"little":
            raise ValueError("it was written on a big-endian machine")
        pickle = self._content(place_of("data.pkl")).tobytes()
        self._root, self._pickle_length = self._parser.parse(io.BytesIO(pickle)), len(pickle)
        self._storages = _storages_of(self._parser)
        self._places = {key: place_of(f"data/{key}") for key in self._storages}

    def _bounded(self) -> AbstractContextManager[Any]:
        """The file, as a stream whose `read` allocates no more than is left."""
        self._file.seek(0)
        if isinstance(self._file, io.BytesIO):
            return nullcontext(self._file)
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def _open_legacy(self) -> None:
        """The storages are little-endian on any machine, each after its length."""
        with self._bounded() as stream:
            _, version, _, self._root, keys = (self._parser.parse(stream) for _ in range(5))
            end = self._pickle_length = stream.tell()
        self._storages = _storages_of(self._parser)
        if version != LEGACY_VERSION or type(keys) is not list or len(keys) != len(self._storages):
            raise ValueError("its version or its list of storages is wrong")
        for key in keys:
            if type(key) is not str or key not in self._storages or key in self._places:
                raise ValueError("its list of storages is wrong")
            if int.from_bytes(self._read(end, 8), "little") != self._storages[key].length:
                raise ValueError(f"it gives the storage {key!a} two sizes")
            self._places[key] = Place(end + 8, self._storages[key].nbytes)
            end += 8 + self._storages[key].nbytes
        if end != self._size:
            raise ValueError(f"it has {self._size:,} bytes, but its pickles describe {end:,}")

    def contents(self, place: Callable[[Tensor], Tensor]) -> Any:
        arrays = {}
        for key, (dtype, length) in self._storages.items():
            content, name = self._content(self._places[key]), f"storage {key!a}"
            arrays[key] = widened(Entry(0, len(content), dtype, [length]).array_in(content, name), name)

        def storage_of(reference: Reference) -> NDArray[Any]:
            key, _, part = _described(reference)
            return arrays[key][part]

        return Builder(storage_of, place, self._pickle_length).build(self._root)
