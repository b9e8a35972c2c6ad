"""Learning curves from metrics.jsonl."""

import io
import json
import math
import os
from pathlib import Path
from typing import Any

from pydl._extras import import_extra
from pydl.errors import ArgumentError, FileFormatError, MissingFileError
from pydl.io._files import PathArgument, naming, write_atomically
from pydl.train._report.reporter import METRICS_FILE

PICTURE_FILE = "curves.png"
FORMATS = ("png", "svg", "pdf")
COLOURS = {"train": "#0072b2", "valid": "#d55e00", "test": "#009e73"}  # Told apart with any colour vision.
COLUMNS = 3

Curves = dict[str, dict[str, list[tuple[float, float]]]]  # By quantity, then by set: (epoch, value).


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _read_curves(path: Path) -> Curves:
    with naming(path, "read"):
        lines = path.read_bytes().splitlines(keepends=True)
    curves: Curves = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            if curves and number == len(lines) and not line.endswith(b"\n"):
                break  # A run is writing it.
            row = None
        if not isinstance(row, dict) or not _is_number(row.get("epoch")):
            raise FileFormatError(f'{path}:{number}: the line is not a JSON object with a number for "epoch".')
        row.pop("valid_examples", None)  # The size of a set, which has no curve.
        for key, value in row.items():
            if key != "epoch" and (value is None or _is_number(value)):
                prefix, _, rest = key.partition("_")
                split, name = (prefix, rest) if prefix in COLOURS and rest else ("train", key)
                point = row["epoch"], math.nan if value is None or abs(value) > 1e300 else value
                curves.setdefault(name, {}).setdefault(split, []).append(point)
    if not curves:
        raise FileFormatError(f"{path}: it has no finished epoch to plot.")
    return curves


def _draw(axes: Any, name: str, curves: dict[str, list[tuple[float, float]]]) -> None:
    for split, points in curves.items():
        marker = "o" if len(points) <= 40 else None
        axes.plot(*zip(*points, strict=True), color=COLOURS[split], label=split, marker=marker, markersize=3.5)
    finite = [(value, epoch) for epoch, value in curves.get("valid", ()) if math.isfinite(value)]
    if name == "loss" and finite:
        value, epoch = min(finite)
        label = f"lowest: {value:.4g}, epoch {epoch:g}"
        axes.plot(epoch, value, "o", markersize=10, fillstyle="none", color=COLOURS["valid"], label=label)
    values = [value for points in curves.values() for _, value in points if math.isfinite(value)]
    if values and 0 < 30 * min(values) < max(values):
        axes.set_yscale("log")
    axes.set_title(name.replace("_", " "), parse_math=False)
    axes.set_xlabel("epoch")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if name == "loss" or list(curves) != ["train"]:
        axes.legend(frameon=False)


def plot(folder: PathArgument, out: PathArgument | None = None) -> Path:
    """Draw each quantity of `folder`'s metrics.jsonl against the epoch, and return the picture's path.

    `out` ends in .png, .svg or .pdf. It defaults to curves.png beside the metrics, whose own path works as `folder`.
    """
    source = Path(folder) if os.path.isfile(folder) else Path(folder, METRICS_FILE)
    target = source.parent / PICTURE_FILE if out is None else Path(out)
    if (kind := target.suffix[1:].lower()) not in FORMATS:
        raise ArgumentError(f"{target}: the picture's name must end in .png, .svg or .pdf.")
    if not os.path.lexists(source):
        cause = f"it has no {METRICS_FILE}" if os.path.isdir(folder) else "there is no such folder"
        raise MissingFileError(f"{os.fspath(folder)}: {cause}. Give the folder of a training run.")
    curves = _read_curves(source)
    columns = 2 if len(curves) == 4 else min(len(curves), COLUMNS)
    rows = -(-len(curves) // columns)
    figure = import_extra("matplotlib.figure", "plot", "plot").Figure((4.8 * columns, 3.6 * rows), layout="constrained")
    for number, name in enumerate(curves, 1):
        _draw(figure.add_subplot(rows, columns, number), name, curves[name])
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=120)
    write_atomically(target, [picture.getbuffer()])
    return target
