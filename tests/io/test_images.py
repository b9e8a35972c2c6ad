import bz2
import gzip
import io
import lzma
import struct
import zipfile

import numpy as np
import pytest

from pydl.errors import FileFormatError
from pydl.io import read_idx, read_images

NUMBERS = bytes.fromhex("00000C01 00000002 00000005 00000102")
PIXELS = np.arange(3 * 5 * 5, dtype=np.uint8).reshape(3, 5, 5)
LABELS = np.array([2, 0, 1], np.uint8)


def idx(array, code=0x08):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def check(images):
    assert np.array_equal(images.pixels, PIXELS[:, None])
    assert (images.labels.tolist(), images.labels.dtype) == ([2, 0, 1], np.int64)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("name", ["numbers", "numbers.gz"])
def test_idx_is_told_by_content_and_comes_in_native_order(tmp_path, compress, name):
    (tmp_path / name).write_bytes(compress(NUMBERS))
    array = read_idx(tmp_path / name)
    assert (array.tolist(), array.dtype, array.flags.writeable) == ([5, 258], np.dtype(np.int32), True)


@pytest.mark.parametrize(("code", "dtype"), [(0x09, "i1"), (0x0B, ">i2"), (0x0D, ">f4"), (0x0E, ">f8")])
def test_idx_types(tmp_path, code, dtype):
    (tmp_path / "a").write_bytes(idx(np.array([[-3, 4]], dtype), code))
    assert read_idx(tmp_path / "a").tolist() == [[-3, 4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (NUMBERS[:-1], "needs 8 bytes of data, but it is cut short at 7"),
        (NUMBERS + b"\0", "but it has more"),
        (NUMBERS[:6], "header is cut short"),
        (gzip.compress(NUMBERS)[:-1], "compressed data is damaged"),
        (b"<!DOCTYPE html><p>Not found", "web page"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "beyond the limit"),
        (b"\0\0\x08\x04" + bytes(4) + b"\xff" * 12, "beyond the limit"),
        (b"\0\0\x08\x01" + b"\xff" * 4, "cut short at 0"),
        (b"\0\0\x08\x09" + b"\0\0\0\1" * 9 + b"\0", "9 dimensions"),
    ],
)
def test_bad_idx_files(tmp_path, content, message):
    (tmp_path / "bad.gz").write_bytes(content)
    with pytest.raises(FileFormatError, match=f"bad.gz: .*{message}"):
        read_idx(tmp_path / "bad.gz")


@pytest.mark.parametrize("pattern", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte", "emnist-digits-{}-{}-idx{}-ubyte"])
def test_a_folder_of_idx_files(tmp_path, pattern):
    for part, count in (("train", 3), ("t10k", 2)):
        (tmp_path / pattern.format(part, "images", 3)).write_bytes(idx(PIXELS[:count]))
        (tmp_path / pattern.format(part, "labels", 1)).write_bytes(gzip.compress(idx(LABELS[:count])))
    (tmp_path / (pattern.format("train", "images", 3).removesuffix(".gz") + ".xz")).write_bytes(idx(PIXELS))
    check(read_images(tmp_path))
    check(read_images(tmp_path / pattern.format("train", "images", 3), "test"))
    assert read_images(tmp_path, "test").labels.tolist() == [2, 0]
    (tmp_path / pattern.format("t10k", "labels", 1)).unlink()
    assert read_images(tmp_path, "test", needs_labels=False).labels is None
    with pytest.raises(FileFormatError, match="the labels are missing"):
        read_images(tmp_path, "test")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"arr_0": np.asfortranarray(PIXELS), "arr_1": LABELS.astype(">f4")},
        {"X": PIXELS.reshape(3, 25), "y": np.eye(3)[LABELS]},
        {"x_train": PIXELS[..., None], "y_train": LABELS[:, None], "x_test": PIXELS[:1], "y_test": LABELS[:1]},
        {"train_images": PIXELS[:, None].astype(">f8"), "train_labels": LABELS, "notes": np.array([{}])},
    ],
)
def test_npz(tmp_path, save, arrays):
    save(tmp_path / "a.npz", **arrays)
    check(read_images(tmp_path / "a.npz"))
    (tmp_path / "b").write_bytes(gzip.compress((tmp_path / "a.npz").read_bytes()))
    check(read_images(tmp_path / "b"))


def test_colour_images_and_named_classes(tmp_path):
    pixels = np.arange(2 * 5 * 6 * 3).reshape(2, 5, 6, 3)
    np.savez(tmp_path / "a.npz", x=pixels, y=["cat", "dog"])
    images = read_images(tmp_path / "a.npz")
    assert np.array_equal(images.pixels[:, 2], pixels[..., 2])
    assert images.labels.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS, "y": np.array([{}, {}, {}])}, "Pickled objects are never opened"),
        ({"x": PIXELS, "y": LABELS[:2]}, r"3 images, but the labels have shape \(2,\)"),
        ({"x": PIXELS, "y": [0, 0.5, 1]}, "label 1 is 0.5"),
        ({"x": np.where(PIXELS == 30, np.nan, 0), "y": LABELS}, "image 1 has a pixel that is NaN"),
        ({"x": PIXELS[:0], "y": LABELS[:0]}, "there are no images"),
        ({"x": np.zeros((3, 10)), "y": LABELS}, "images need the shape"),
        ({"x": np.zeros((3, 3, 8, 3)), "y": LABELS}, "first or last"),
        ({"x": PIXELS, "y": np.array([97, 98, 0x110000], np.uint32).view("U1")}, "not a character"),
        ({"photos": PIXELS}, "no array is named 'images'.* among 'photos'"),
        ({"x": PIXELS, "images": PIXELS}, "Keep one"),
    ],
)
def test_bad_npz_contents(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(FileFormatError, match=f"a.npz: .*{message}"):
        read_images(tmp_path / "a.npz")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_compression_that_could_expand_without_bound(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", method) as archive:
        archive.writestr("x.npy", b"")
    with pytest.raises(FileFormatError, match="NumPy never uses"):
        read_images(tmp_path / "a.npz")


def test_an_npz_header_that_claims_too_much(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": (10**6,) * 3})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(FileFormatError, match="beyond the limit"):
        read_images(tmp_path / "a.npz")


def test_damage_anywhere_in_an_npz_is_refused_or_harmless(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=PIXELS, y=LABELS)
    content = (tmp_path / "a.npz").read_bytes()
    for position in range(len(content)):
        (tmp_path / "b").write_bytes(content[:position] + bytes([content[position] ^ 0xFF]) + content[position + 1 :])
        try:
            check(read_images(tmp_path / "b"))
        except FileFormatError:
            continue
