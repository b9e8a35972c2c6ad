"""A recorded graph as ONNX's protocol buffer, and its files."""

from __future__ import annotations

import os
import secrets
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pydl._extras import import_extra
from pydl._version import __version__
from pydl.errors import ArgumentError, FileAccessError
from pydl.io._files import PathArgument, naming, write_atomically
from pydl.onnx._graph import Value, bytes_of, digest, sources_of

if TYPE_CHECKING:
    from pydl.onnx._recording import Recording

LARGEST_FILE = 2**31 - 2**20  # Protocol buffers end at 2 GiB. The rest is for the weights' names and shapes.
_LARGEST_INLINE = 1024  # Bytes. Shape inference reads small constants, and cannot look in another file.
_ALIGNMENT = 65536  # Lets a runtime map a large weight.


def import_onnx() -> Any:
    import_extra("onnx.helper", "onnx", "onnx.export")  # A folder of models called onnx/ can be imported too.
    return sys.modules["onnx"]


class ONNXProgram:
    """What `export` returns. It has its own copy of the weights, so the model may go on training."""

    def __init__(self, skeleton: Any, arrays: dict[str, NDArray[Any]]) -> None:
        self._proto, self._arrays = skeleton, arrays

    def _fits(self) -> bool:
        return bool(self._proto.ByteSize() + sum(each.nbytes for each in self._arrays.values()) <= LARGEST_FILE)

    @property
    def model_proto(self) -> Any:
        """The whole model as an `onnx.ModelProto`. Changes to it, such as metadata, are saved."""
        if not self._fits():
            raise ArgumentError(
                "onnx.export: the model is larger than the 2 GiB that one ONNX file can hold. Save it to a path, "
                "and leave out `external_data`."
            )
        for name, array in self._arrays.items():
            self._proto.graph.initializer.append(import_onnx().numpy_helper.from_array(array, name))
        self._arrays = {}
        return self._proto

    def save(self, destination: PathArgument | IO[bytes], *, external_data: bool | None = None) -> None:
        """With `external_data`, the weights go to `<destination>.data`. By default they do only if they must."""
        is_path = isinstance(destination, str | os.PathLike)
        if not is_path and (external_data or not hasattr(destination, "write")):
            needed = "a path, for `external_data`" if external_data else "a path or a binary file"
            raise ArgumentError(f"onnx.export: the destination must be {needed}, not {type(destination).__name__}.")
        if not isinstance(destination, str | os.PathLike):
            destination.write(self.model_proto.SerializeToString())
        elif external_data or (external_data is None and not self._fits()):
            self._save_apart(Path(destination))
        else:
            write_atomically(destination, [self.model_proto.SerializeToString()])

    def _save_apart(self, path: Path) -> None:
        onnx, data_path = import_onnx(), Path(f"{path}.data")
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer} | self._arrays
        del proto.graph.initializer[:]

        def data() -> Iterator[bytes | memoryview]:
            end = 0
            for name, array in arrays.items():
                if array.nbytes <= _LARGEST_INLINE:
                    proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
                    continue
                start = end + -end % (_ALIGNMENT if array.nbytes >= 16 * _ALIGNMENT else 64)
                kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = proto.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, entry in {"location": data_path.name, "offset": start, "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(entry))
                yield from (bytes(start - end), bytes_of(array))
                end = start + array.nbytes

        def stage(temporary: Path, pieces: Iterable[bytes | memoryview]) -> None:
            with open(temporary, "xb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())

        if any(each.exists() and not each.is_file() for each in (path, data_path)):
            raise FileAccessError(f"{path}: cannot write it: it or its data file is not a regular file.")
        new_data, new_graph = (path.parent / f".{path.name[:50]}.{secrets.token_hex(4)}.tmp" for _ in range(2))
        with naming(path, "write"):
            try:
                stage(new_data, data())
                stage(new_graph, [proto.SerializeToString()])
                # Two files cannot change at once, and the old graph must not see new data.
                path.unlink(missing_ok=True)
                os.replace(new_data, data_path)
                os.replace(new_graph, path)
            finally:
                new_data.unlink(missing_ok=True)
                new_graph.unlink(missing_ok=True)


class _Names(dict[Value, str]):
    def __init__(self, reserved: list[str]) -> None:
        self._taken = set(reserved)

    def __missing__(self, value: Value) -> str:
        name = value.name or f"{value.node.op if value.node else 'constant'}_{len(self)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return self.setdefault(value, name)


def _described(name: str, value: Value, labels: dict[int, str], known: set[str]) -> Any:
    helper = import_onnx().helper
    sizes = [
        size if type(size) is int else labels.get(axis, repr(size) if repr(size) in known else f"{name}_{axis}")
        for axis, size in enumerate(value.shape)
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), sizes)


def _store_transposed(values: list[Value]) -> None:
    """Quantisers look for a weight at the product itself. One that has another use too is still stored only once."""
    uses = Counter(operand for value in values if value.node for operand in value.node.inputs)
    for value in values:
        source = value.node.inputs[0] if value.node and value.node.op == "Transpose" else None
        if value.node and source and source.array is not None and not source.is_replaceable and uses[source] == 1:
            value.array = source.array.transpose(value.node.attributes["perm"])
            value.name, value.node = source.name and f"{source.name}.T", None


def build(
    recording: Recording, title: str, outputs: dict[str, dict[int, str]], opset: int, export_params: bool
) -> ONNXProgram:
    """`outputs` has each output's name, and those of its free axes."""
    _store_transposed(sources_of(recording.outputs))
    helper, values = import_onnx().helper, sources_of(recording.outputs)
    names, nodes = _Names([*(each.name for each in recording.inputs), *outputs]), []
    names.update({each: each.name for each in recording.inputs})
    for name, value in zip(outputs, recording.outputs, strict=True):
        if value.node is not None:
            names.setdefault(value, name)
    arrays: dict[str, NDArray[Any]] = {}
    contents: dict[Any, Value] = {}  # A loop may have computed the same constant many times.
    written = set()
    for value in values:
        if value.array is not None and (export_params or not value.is_replaceable):
            key = value.name or digest(value.array)
            names[value] = names[contents.setdefault(key, value)]
            arrays[names[value]] = value.array
        elif value.node is not None and id(value.node) not in written:
            written.add(id(value.node))
            op, operands, results, attributes = value.node
            attributes = {
                key: helper.np_dtype_to_tensor_dtype(each) if isinstance(each, np.dtype) else each
                for key, each in attributes.items()
            }
            ends = ["" if each is None else names[each] for each in operands], [names[each] for each in results]
            nodes.append(helper.make_node(op, *ends, name=names[value], **attributes))
    for name, value in zip(outputs, recording.outputs, strict=True):
        if names[value] != name:
            nodes.append(helper.make_node("Identity", [names[value]], [name], name=name))
    known = {repr(size) for each in recording.inputs for size in each.shape}
    inputs = recording.inputs + [each for each in recording.weights if each in names]
    graph = helper.make_graph(
        nodes,
        title,
        [_described(names[each], each, {}, known) for each in inputs],
        [_described(name, each, outputs[name], known) for name, each in zip(outputs, recording.outputs, strict=True)],
    )
    imports = [helper.make_opsetid("", opset)]
    skeleton = helper.make_model(graph, opset_imports=imports, producer_name="pydl", producer_version=__version__)
    skeleton.ir_version = helper.find_min_ir_version_for(imports)
    return ONNXProgram(skeleton, {name: array.copy() for name, array in arrays.items()})
