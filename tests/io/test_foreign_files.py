"""safetensors files that other programs write, and read."""

import importlib
import json
import math
import struct

import numpy as np
import pytest
import safetensors.numpy

import pydl
from pydl.errors import FileFormatError
from support.checks import assert_close

EVERY_HALF = np.arange(1 << 16, dtype="<u2")


def write(path, entries, data, padding=0):
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8 + padding)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def one_array(path, dtype, shape, data, padding=0):
    return write(path, {"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}, data, padding)


def value_of(bits, fraction_bits):
    """From the definition of a binary float of 16 bits."""
    top = (1 << 15 - fraction_bits) - 1
    exponent, fraction, sign = bits >> fraction_bits & top, bits % (1 << fraction_bits), -1 if bits >> 15 else 1
    if exponent == top:
        return math.nan if fraction else sign * math.inf
    return sign * math.ldexp((exponent > 0) + fraction / (1 << fraction_bits), max(exponent, 1) - top // 2)


@pytest.mark.parametrize(("dtype", "fraction_bits"), [("F16", 10), ("BF16", 7)])
def test_every_half_widens_exactly(tmp_path, dtype, fraction_bits):
    expected = np.array([value_of(bits, fraction_bits) for bits in range(1 << 16)], np.float32).reshape(256, 256)
    path, is_nan = one_array(tmp_path / "file", dtype, [256, 256], EVERY_HALF.tobytes()), np.isnan(expected)
    for mmap in (False, True):
        loaded = pydl.load(path, mmap=mmap)["w"].numpy()
        assert np.array_equal(np.isnan(loaded), is_nan)
        assert loaded[~is_nan].tobytes() == expected[~is_nan].tobytes()
    scalar = pydl.load(one_array(tmp_path / "scalar", dtype, [], b"\0\x40"))["w"]
    assert (scalar.shape, scalar.item()) == ((), 2)


@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E5M2", "F4", "C64", "U16", "U64"])
def test_other_dtypes_are_refused_by_name(tmp_path, dtype):
    with pytest.raises(FileFormatError, match=f"`w` holds {dtype} values"):
        pydl.load(one_array(tmp_path / "file", dtype, [4 if dtype == "U16" else 1], bytes(8)))


def test_a_misaligned_array_is_copied_out_of_the_mapping(tmp_path):
    loaded = pydl.load(one_array(tmp_path / "file", "F64", [2], struct.pack("<2d", 1, 2), padding=3), mmap=True)["w"]
    assert (loaded.tolist(), loaded.data_ptr() % 8) == ([1, 2], 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [2**40]}, "has 8 bytes, which is not F32"),
        ({"shape": [-1, -2]}, "describes `w` wrongly"),
        ({"data_offsets": [0, 2**40]}, "its header describes 1,099"),
        ({"data_offsets": [4, 8], "shape": [1]}, "does not start where"),
        ({"dtype": "BOOL", "shape": [8]}, "other than 0 and 1"),
    ],
)
def test_a_header_that_does_not_fit_the_data_is_refused(tmp_path, changes, message):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes
    with pytest.raises(FileFormatError, match=message):
        pydl.load(write(tmp_path / "file", {"w": entry}, b"12345678"))


def test_float16_arrays_are_written_as_other_programs_expect(tmp_path):
    pydl.save({"w": np.array([1.5, -2], np.float16)}, tmp_path / "file")
    for loaded in (safetensors.numpy.load_file(tmp_path / "file"), pydl.load(tmp_path / "file")):
        np.testing.assert_array_equal(loaded["w"], np.array([1.5, -2], np.float16), strict=True)


def convolutional(nn):
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    return nn.Sequential(*layers)


def tied_language_model(nn):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.output = nn.Embedding(9, 8), nn.Linear(8, 9)
            self.rnn = nn.LSTM(8, 4, 2, bidirectional=True)
            self.attention = nn.TransformerEncoderLayer(8, 2, 16)
            self.output.weight = self.embedding.weight

        def forward(self, x):
            return self.output(self.attention(self.rnn(self.embedding(x.flatten(1).abs().long()))[0]))

    return Model()


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("build", [convolutional, tied_language_model])
def test_models_pass_both_ways_and_give_the_same_outputs(torch, tmp_path, rng, build, dtype):
    files = importlib.import_module("safetensors.torch")
    x = rng.standard_normal((3, 2, 6, 6), np.float32)
    theirs, ours, back = build(torch.nn), build(pydl.nn).eval(), build(torch.nn).eval()
    theirs(torch.from_numpy(x))  # Moves the running statistics.
    theirs.eval().to(getattr(torch, dtype))
    files.save_file({name: each.clone() for name, each in theirs.state_dict().items()}, tmp_path / "theirs")
    expected = theirs.float()(torch.from_numpy(x)).detach().numpy()
    ours.load_state_dict(pydl.load(tmp_path / "theirs", mmap=True), assign=True)
    assert_close(ours(pydl.from_numpy(x)), expected)
    pydl.save(ours.state_dict(), tmp_path / "ours")
    back.load_state_dict(files.load_file(tmp_path / "ours"))
    assert np.array_equal(back(torch.from_numpy(x)).detach().numpy(), expected)
