import errno
import io
import math
import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy

import pydl
from pydl.errors import FileFormatError
from pydl.io._container import serialization as _serialization


def described(value):
    """Plain values that are equal only if types, dtypes, shapes and order are too."""
    if isinstance(value, pydl.Tensor | np.ndarray):
        return type(value), str(value.dtype), tuple(value.shape), value.tolist()
    if isinstance(value, dict | list | tuple):
        return type(value), [described(item) for item in (value.items() if isinstance(value, dict) else value)]
    return repr(value)


def everything():
    return {
        "tensors": OrderedDict(t=pydl.arange(6.0).view(2, 3).t(), scalar=pydl.tensor(3), none=pydl.ones(0, 2) > 0),
        "arrays": [np.arange(4, dtype=np.uint16)[::-1], np.ones((), np.float16)],
        7: (None, True, 2**70, 0.1, -math.inf, math.nan, 'é\u2029"\\', [], {}),
        "7": {"tensor": "only a string"},
        "a": {"b": pydl.ones(1)},
        "a.b": pydl.zeros(1).double(),
        "__metadata__": pydl.ones(2),
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.safetensors"


@pytest.mark.parametrize("value", [everything(), pydl.ones(2), None, []], ids=["nested", "tensor", "none", "empty"])
def test_round_trip_through_a_path_and_a_file(path, value):
    file = io.BytesIO()
    pydl.save(value, path)
    pydl.save(value, file)
    assert file.getvalue() == path.read_bytes()
    assert described(pydl.load(str(path))) == described(pydl.load(io.BytesIO(file.getvalue()))) == described(value)


def test_loaded_tensors_are_writable_and_tied_as_they_were(path):
    weight = pydl.zeros(2, 2)
    pydl.save({"a": weight, "b": weight.detach(), "c": weight.clone()}, path)
    loaded = pydl.load(path)
    loaded["a"].add_(1)
    assert [value.sum().item() for value in loaded.values()] == [4, 4, 0]


def test_safetensors_reads_a_state_dict_and_the_reverse(path):
    state = pydl.nn.Sequential(pydl.nn.LSTM(2, 3), pydl.nn.SoftmaxTree(3, pydl.Tree.huffman([1, 2]))).state_dict()
    expected = {name: value.tolist() for name, value in state.items()}
    pydl.save(state, path)
    arrays = safetensors.numpy.load_file(path)
    assert {name: value.tolist() for name, value in arrays.items()} == expected
    safetensors.numpy.save_file(arrays, path, {"format": "pt"})
    assert {name: value.tolist() for name, value in pydl.load(path).items()} == expected


def test_any_flipped_byte_and_any_truncation_is_refused(path):
    pydl.save({"weight": pydl.arange(5.0), "epoch": 3}, path)
    content = path.read_bytes()
    for position, byte in enumerate(content):
        flips = (content[:position] + bytes([byte ^ bits]) + content[position + 1 :] for bits in (1, 0x20, 0xFF))
        for damaged in (content[:position], *flips):
            with pytest.raises(FileFormatError):
                pydl.load(io.BytesIO(damaged))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (pickle.dumps({}, 2), "never unpickles"), (b"<html>Not found</html>", "not a safetensors file")],
)
def test_other_files_are_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FileFormatError, match=f"saved.safetensors: .*{message}"):
        pydl.load(path)


def test_missing_files_and_folders_are_named(path):
    with pytest.raises(FileNotFoundError, match=r"saved\.safetensors: cannot read"):
        pydl.load(path)
    with pytest.raises(FileNotFoundError, match="inner: cannot write"):
        pydl.save(1, path / "inner")
    with pytest.raises(IsADirectoryError, match="cannot read") as caught:
        pydl.load(path.parent)
    assert isinstance(caught.value, pydl.PydlError)
    assert (caught.value.errno, caught.value.filename) == (errno.EISDIR, str(path.parent))
    for folder in (path.parent, f"{path}/"):
        with pytest.raises(pydl.PydlError, match="not a regular file"):
            pydl.save(1, folder)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_serialization, "FORMAT_VERSION", 99)
        pydl.save(1, path)
    with pytest.raises(FileFormatError, match="newer pydl"):
        pydl.load(path)


def containing_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"model": pydl.nn.ReLU()}, "`model` is a ReLU.*state_dict"),
        ({1.5: 0}, "key 1.5"),
        ([np.array([None])], "array of object"),
        (containing_itself(), "contains itself"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, value, message):
    pydl.save("old", path)
    with pytest.raises(pydl.PydlError, match=message):
        pydl.save(value, path)
    assert pydl.load(path) == "old"


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    pydl.save("old", path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(pydl.errors.FileAccessError, match="No space left"):
        pydl.save("new", path)
    assert (pydl.load(path), list(path.parent.iterdir())) == ("old", [path])
