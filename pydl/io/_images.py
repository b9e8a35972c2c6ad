"""Images and their labels, from IDX files, an .npz file, record shards or arrays."""

import io
import math
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pydl.errors import ArgumentError, FileFormatError
from pydl.io._arrays import idx_from, npz_from, read_idx
from pydl.io._examples.layout import shown
from pydl.io._examples.records import records_of
from pydl.io._files import PathArgument, naming
from pydl.io._streams import PATH, name_of, open_bytes

SPLITS = {"train": ("train", "training"), "test": ("t10k", "test", "testing")}
IMAGE_KEYS = ("images", "image", "x", "data", "pixels", "arr_0")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_1")
CHANNELS = (1, 3, 4)
COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz)$")

ImageSource: TypeAlias = PathArgument | NDArray[Any] | tuple[Any, Any]


class Images(NamedTuple):
    """`pixels` is (N, channels, height, width), in the file's dtype and scale. `labels` is (N,): int64 or strings."""

    pixels: NDArray[Any]
    labels: NDArray[Any] | None


def _spelling(file_name: str) -> str:
    """Browsers and unpackers turn `images-idx3-ubyte.gz` into `images.idx3-ubyte`."""
    return re.sub("[._]", "-", COMPRESSED_SUFFIX.sub("", file_name.lower()))


def _one_file(folder: str, pattern: str) -> str | None:
    """The file whose spelling matches. An archive and its unpacked copy count as one."""
    with naming(folder, "read"):
        names = [
            name for name in os.listdir(folder or ".") if name[0] != "." and re.fullmatch(pattern, _spelling(name))
        ]
    names = sorted((name for name in names if not os.path.isdir(os.path.join(folder, name))), key=lambda n: (len(n), n))
    if len({_spelling(name) for name in names}) > 1:
        raise FileFormatError(f"{folder}: it could be any of {shown(names)}. Give the images' file itself.")
    return os.path.join(folder, names[0]) if names else None


def _npz_keys(keys: list[str], split: str, name: str) -> list[str]:
    def find(stems: tuple[str, ...], parts: tuple[str, ...]) -> list[str]:
        wanted = [f"{a}_{b}".strip("_") for stem in stems for part in parts for a, b in ((stem, part), (part, stem))]
        found = [key for key in keys if key.lower() in wanted]
        if len(found) > 1:
            raise FileFormatError(f"{name}: the arrays {shown(found)} all have a name for the same thing. Keep one.")
        return found

    for parts in (SPLITS[split], ("",)):
        if images := find(IMAGE_KEYS, parts):
            return images + find(LABEL_KEYS, parts)
    raise FileFormatError(f"{name}: no array is named 'images', 'x' or 'x_{split}' among {shown(keys)}.")


def _checked_pixels(pixels: NDArray[Any], name: str) -> NDArray[Any]:
    shape = pixels.shape
    if pixels.dtype.kind not in "biuf" or not pixels.size:
        raise FileFormatError(f"{name}: there are no images in an array of {pixels.dtype} with shape {shape}.")
    if pixels.dtype.kind == "f" and not (np.isfinite(pixels.min()) and np.isfinite(pixels.max())):
        first = int(np.argmin(np.isfinite(pixels.reshape(len(pixels), -1)).all(1)))
        raise FileFormatError(f"{name}: image {first} has a pixel that is NaN or infinite.")
    if len(shape) == 2 and (side := math.isqrt(shape[1])) ** 2 == shape[1]:
        return pixels.reshape(-1, 1, side, side)
    if len(shape) == 3:
        return pixels[:, None]
    if len(shape) == 4 and (shape[1] in CHANNELS or shape[3] in CHANNELS):
        if shape[1] in CHANNELS and shape[3] in CHANNELS and (shape[1] == shape[2]) == (shape[2] == shape[3]):
            raise FileFormatError(f"{name}: in shape {shape}, the channels could come first or last.")
        is_first = shape[1] in CHANNELS and (shape[3] not in CHANNELS or shape[2] == shape[3])
        return pixels if is_first else pixels.transpose(0, 3, 1, 2)
    raise FileFormatError(
        f"{name}: images need the shape (N, height, width), with or without 1, 3 or 4 channels, "
        f"or (N, side * side), not {shape}."
    )


def _checked_labels(labels: NDArray[Any], count: int, name: str) -> NDArray[Any]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.size and labels.dtype.kind in "biuf":
        is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()
        labels = labels.argmax(1) if is_one_hot else labels
    if labels.shape != (count,):
        raise FileFormatError(f"{name}: there are {count:,} images, but the labels have shape {labels.shape}.")
    if labels.dtype.kind in "US":
        return labels if labels.dtype.kind == "U" else np.char.decode(labels, "utf-8", "backslashreplace")
    with np.errstate(invalid="ignore"):
        whole = labels.astype(np.int64)
    if (wrong := np.flatnonzero(whole != labels)).size:
        raise FileFormatError(f"{name}: label {wrong[0]} is {labels[wrong[0]]}, not a whole number.")
    return whole


def _in_memory(data: Any, name: str, needs_labels: bool) -> Images:
    """From an array of pixels, a pair (pixels, labels), or an iterator of records (pixels, label) or (pixels,)."""
    try:
        parts = zip(*data, strict=True) if isinstance(data, Iterator) else data if isinstance(data, tuple) else [data]
        pixels, *labels = (np.asarray(part) for part in parts if part is not None)
    except (TypeError, ValueError):
        raise FileFormatError(f"{name}: it does not hold images of one shape, each with one label or none.") from None
    pixels = _checked_pixels(pixels, name)
    if needs_labels and not labels:
        raise FileFormatError(f"{name}: the labels are missing.")
    labels = [each.astype(str) if each.dtype == object else each for each in labels]  # As pandas holds strings.
    return Images(pixels, _checked_labels(labels[0], len(pixels), name) if labels else None)


def read_images(path: ImageSource, split: str = "train", *, needs_labels: bool = True) -> Images:
    """Read a folder of IDX files, an IDX file of images (its labels lie beside it), an .npz file, shards or arrays.

    Where there are both, `split` takes the "train" or the "test" part. Labels are None if absent and not needed.
    """
    if split not in SPLITS:
        raise ArgumentError(f"read_images: `split` must be 'train' or 'test', not {split!r}.")
    name, source = name_of(path), records_of(path)
    if not isinstance(source, PATH):
        return _in_memory(source, name, needs_labels)
    if os.path.isdir(name):
        found = _one_file(name, rf"(.*-)?({'|'.join(SPLITS[split])})-images(-.*)?(?<!-md5)(?<!-sha256)")
        if found is None:
            raise FileFormatError(
                f"{name}: it has no IDX file named like {SPLITS[split][0]}-images-idx3-ubyte. "
                "For a folder of pictures, save their pixels and labels with numpy.savez."
            )
        name = source = found
    labels_name: str | None = name
    with open_bytes(source) as stream:
        if stream.peek(2).startswith(b"PK"):
            with open(name, "rb") if os.path.isfile(name) else io.BytesIO() as file:
                source = file if file.read(2) == b"PK" else io.BytesIO(stream.read())  # A zip file is read by seeking.
                pixels, *labels = npz_from(source, name, lambda keys: _npz_keys(keys, split, name))
            missing = "no array is named 'labels' or 'y', as the images' is"
        else:
            pixels, (folder, file_name) = idx_from(stream, name), os.path.split(name)
            pattern = re.sub(r"idx\d", r"idx\\d", re.escape(_spelling(file_name)).replace("images", "labels"))
            labels_name = _one_file(folder, pattern) if "images" in file_name.lower() else None
            labels = [read_idx(labels_name)] if labels_name else []
            missing = "no file beside it has the same name with 'labels' for 'images'"
    pixels = _checked_pixels(pixels, name)
    if needs_labels and not labels:
        raise FileFormatError(f"{name}: the labels are missing: {missing}.")
    return Images(pixels, _checked_labels(labels[0], len(pixels), labels_name or name) if labels else None)
