"""Opening a trained model of any task."""

import os
from pathlib import Path
from typing import Any

from pydl import io
from pydl._core.tensor.tensor import Tensor
from pydl.errors import FileFormatError, MissingFileError
from pydl.io._container.schema import require_type
from pydl.io._container.serialization import NewerFormatError, require_known_version
from pydl.io._files import PathArgument
from pydl.nn._int8 import quantize as int8
from pydl.tasks._image import trained as _image_models
from pydl.tasks._lm import trained as language_models
from pydl.tasks._pretrained import classifier as fine_tuned_models
from pydl.tasks._pretrained import stored as pretrained_models
from pydl.tasks._pretrained.files import is_pretrained
from pydl.tasks._pretrained.loading import load_pretrained
from pydl.tasks._runs import MODEL_FILE
from pydl.tasks._tag import trained as taggers
from pydl.tasks._text import trained as text_models
from pydl.tasks._text.linear.steps import PATTERN as STEPS_PATTERN
from pydl.train._checkpoint.folder import NEWEST

INT8_VERSION = 1  # Of the quantised weights, in a model of any task.

TASKS = {"lm": language_models, "text": text_models, "tag": taggers, "image": _image_models}
TASKS |= {each.TASK: each for each in (fine_tuned_models, pretrained_models)}


def model_path(folder: PathArgument) -> Path:
    return Path(folder) if os.path.isfile(folder) else Path(folder, MODEL_FILE)


def load(folder: PathArgument, *, mmap: bool = False, quantize: bool = False) -> Any:
    """Open the model that `pydl train` left in `folder`. The model file's own path works too.

    The result is what that task's `train_*` function returned: it has `evaluate`, and `predict` or `generate`.
    Several threads may use it at once. With `mmap` its weights are mapped from the file, not copied, so that
    processes share them. The file may then be replaced or deleted, but not overwritten in place.

    `hf:NAME`, or a folder with a config.json, is a pretrained model: see docs/pretrained.md. With `quantize` the
    network is passed through `pydl.quantize`.
    """
    loaded = load_pretrained(folder, mmap) if is_pretrained(folder) else _load_own(folder, mmap)
    if quantize and hasattr(loaded, "model"):  # A linear classifier has no network, and 8-bit weights already.
        loaded.model = int8.quantize(loaded.model)
    return loaded


def _load_own(folder: PathArgument, mmap: bool) -> Any:
    path = model_path(folder)
    try:
        contents = io.load(path, mmap=mmap)
    except MissingFileError:
        advice = "Let it go on, or run the same command again"
        if os.path.exists(Path(folder, NEWEST)):
            cause = f"it has a checkpoint but no {MODEL_FILE}, which `pydl train` writes after its first epoch"
        elif os.path.exists(Path(folder, STEPS_PATTERN.format(0))):
            cause = f"its run is unfinished, so it has no {MODEL_FILE} yet"
        else:
            cause = f"it has no {MODEL_FILE}" if os.path.isdir(folder) else "there is no such folder"
            advice = "Give the --out folder of `pydl train`"
        raise MissingFileError(f"{os.fspath(folder)}: {cause}. {advice}.") from None
    if not isinstance(contents, dict) or not isinstance(contents.get("task"), str):
        raise FileFormatError(f"{path}: it is not a model from `pydl train`. Open it with pydl.load.")
    if (task := TASKS.get(contents["task"])) is None:
        raise NewerFormatError(f"{path}: its task, {contents['task']!r}, is from a newer pydl. Upgrade to open it.")
    require_known_version(contents.get("version"), task.MODEL_VERSION, path)
    require_known_version(contents.get("int8", INT8_VERSION), INT8_VERSION, path)
    try:
        require_type(contents["weights"], dict[str, Tensor], "weights")
        return task.rebuild(contents)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error).removesuffix(".")
        raise FileFormatError(f"{path}: the model cannot be opened: {cause}.") from None
