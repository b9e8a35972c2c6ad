"""The int8 kernels against their twin: those that this processor runs, and the others with their one step emulated."""

import ctypes
import platform
import shutil
import subprocess
from ctypes import c_ssize_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl._core.cpu._int8 import matrix as kernels
from pydl._core.ops.int8 import int8_linear, int8_rows
from pydl.nn._int8.weight import Int8Weight
from reference import int8 as twin

SOURCE = Path(__file__).parents[2] / "ext" / "native" / "simd" / "int8_dot.c"
# Inputs, columns and rows of the weights: every height of a tile, and every kind of ragged end.
SIZES = [(1, 1, 1), (2, 3, 17), (3, 16, 16), (4, 21, 33), (5, 32, 47), (6, 45, 64), (7, 64, 15), (17, 530, 70)]


@pytest.fixture(params=[True, False], ids=["fastest", "plain"])
def has_dot_products(request, isa):
    kernels.allow_dot_products(request.param)
    yield kernels.kernel_name() not in ("portable", "avx2")
    kernels.allow_dot_products(True)


def random_weight(rng, rows, columns, is_multiplied=True):
    """Even its padding is random, which must not matter."""
    weight = Int8Weight(rows, columns, is_multiplied)
    stored = [each.numpy() for each in weight.buffers()]
    stored[0][:], stored[1][:] = rng.integers(0, 256, stored[0].shape), rng.random(rows) * (np.arange(rows) % 5 != 3)
    stored[2][:], stored[3][:] = rng.random(columns), rng.normal(size=columns)
    stored[4][:], stored[5][:] = rng.integers(0, columns, len(stored[4])), rng.normal(size=stored[5].shape)
    return weight, stored


def random_inputs(rng, count, columns):
    x = rng.normal(size=(count, columns)) * np.where(rng.random((count, columns)) < 0.02, 100, 1)
    return (x * (rng.random((count, 1)) < 0.9)).astype(np.float32)


def assert_within(found, wanted, allowed):
    assert found.shape == wanted.shape
    assert (np.abs(found - wanted) <= allowed).all()


@pytest.mark.parametrize(("count", "columns", "rows"), [*SIZES, (0, 5, 5), (1, 2400, 1100), (200, 130, 90)])
def test_products(rng, has_dot_products, threads, count, columns, rows):
    (weight, stored), x = random_weight(rng, rows, columns), random_inputs(rng, count, columns)
    bias = rng.normal(size=rows).astype(np.float32)
    wanted, allowed = twin.product(x, stored, bias, has_dot_products)
    for first, stop in ((0, rows), (rows // 3, rows - rows // 4)):
        found = int8_linear("linear", pydl.from_numpy(x), weight, pydl.from_numpy(bias), first, stop)
        assert_within(found.numpy(), wanted[:, first:stop], allowed[:, first:stop])


@pytest.mark.parametrize("code", [0, 1, 255])
def test_nothing_saturates(has_dot_products, code):
    weight, stored = random_weight(np.random.default_rng(0), 16, 64)
    stored[0][:], stored[1][:], stored[2][:], stored[3][:] = code, 1, 1, 0
    # In the last, seven of each eight that are added round up by almost a half.
    x = np.array([np.ones(64), np.eye(64)[5], np.arange(64) % 2, np.tile([15.51] * 14 + [15.43] * 2, 4)], np.float32)
    x = np.vstack([x, -x])
    found = int8_linear("linear", pydl.from_numpy(x), weight, None).numpy()
    assert_within(found, *twin.product(x, stored, 0, has_dot_products))


def test_a_row_does_not_depend_on_its_neighbours_or_its_strides(rng, has_dot_products):
    weight, x = random_weight(rng, 40, 50)[0], pydl.from_numpy(random_inputs(rng, 50, 11)).T
    together = int8_linear("linear", x, weight, None)
    assert all(int8_linear("linear", row, weight, None).equal(each) for row, each in zip(x, together, strict=True))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_number_that_is_not_finite_spoils_all_its_row_and_no_other(rng, has_dot_products, value):
    x = np.where(np.eye(41, 40), value, 1).astype(np.float32)
    is_finite = int8_linear("linear", pydl.from_numpy(x), random_weight(rng, 20, 40)[0], None).isfinite()
    assert is_finite[40].all()
    assert not is_finite[:40].any()


@pytest.mark.parametrize("is_multiplied", [False, True])
@pytest.mark.parametrize("columns", [1, 7, 256, 601])
def test_rows(rng, has_dot_products, threads, is_multiplied, columns):
    (weight, stored), ids = random_weight(rng, 37, columns, is_multiplied), rng.integers(0, 37, (30, 5))
    found = int8_rows("embedding", pydl.from_numpy(ids), weight).numpy()
    np.testing.assert_allclose(found, twin.matrix(*stored)[ids], 1e-6, 1e-5)


class Table(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("tile", c_ssize_t * 2),
        ("rounded_bytes", ctypes.CFUNCTYPE(c_ssize_t, c_ssize_t)),
        ("round_rows", ctypes.CFUNCTYPE(None, c_void_p, c_ssize_t, c_void_p, c_ssize_t, c_void_p)),
        ("multiply", ctypes.CFUNCTYPE(None, c_void_p)),
    )


def words(*fields):
    """A C struct of pointers and sizes."""
    return np.array([each.ctypes.data if isinstance(each, np.ndarray) else each for each in fields], np.int64)


@pytest.mark.skipif(not shutil.which("cc"), reason="It compiles the kernels.")
@pytest.mark.parametrize(("width", "name"), [(16, b"neon-dot"), (32, b"avx-vnni"), (64, b"avx512-vnni")])
def test_the_tiles_of_each_dot_product_instruction(rng, tmp_path, width, name):
    flags = f"-std=gnu11 -O0 -w -shared -fPIC -DEMULATES_DOT -DREAL_BITS=32 -DVECTOR_BYTES={width} -DVARIANT=test"
    flags += " -msse4.1" if platform.machine() == "x86_64" else ""  # vector.h assumes 16 bytes without it.
    subprocess.run(["cc", *flags.split(), SOURCE, "-o", tmp_path / "kernels.so"], check=True, capture_output=True)
    table = Table.in_dll(library := ctypes.CDLL(str(tmp_path / "kernels.so")), "int8_dot_test")
    assert table.name == name, library
    for count, columns, rows in SIZES:
        stored, x = random_weight(rng, rows, columns)[1], random_inputs(rng, count, columns)
        bias = rng.normal(size=rows).astype(np.float32)
        weights = words(rows, columns, 16, *stored[:4], len(stored[4]), *stored[4:])
        rounded = np.empty(count * table.rounded_bytes(columns), np.uint8)
        table.round_rows(weights.ctypes.data, count, x.ctypes.data, columns, rounded.ctypes.data)
        wanted, allowed = twin.product(x, stored, bias, True)
        for first, stop in ((0, rows), (rows // 3, rows - rows // 4)):
            out = np.full((count + 1, stop - first + 1), 7, np.float32)
            product = words(weights, first, stop, count, rounded, bias, out, out.shape[1])
            table.multiply(product.ctypes.data)
            assert_within(out[:-1, :-1], wanted[:, first:stop], allowed[:, first:stop])
            assert {*out[-1], *out[:, -1]} == {7}
