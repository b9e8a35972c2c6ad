"""Opening a trained model of any task."""

import os
from pathlib import Path
from typing import Any

from pydl import io
from pydl.errors import FileFormatError, MissingFileError
from pydl.io._files import PathArgument
from pydl.tasks import _image_models, _language_model, _text_classifier
from pydl.tasks._runs import MODEL_FILE

TASKS = {"lm": _language_model, "text": _text_classifier, "image": _image_models}


def load(folder: PathArgument) -> Any:
    """Open the model that `pydl train` left in `folder`. The model file's own path works too.

    The result is what that task's `train_*` function returned: it has `evaluate`, and `predict` or `generate`.
    """
    path = Path(folder) if os.path.isfile(folder) else Path(folder, MODEL_FILE)
    try:
        contents = io.load(path)
    except MissingFileError:
        cause = f"it has no {MODEL_FILE}" if os.path.isdir(folder) else "there is no such folder"
        raise MissingFileError(f"{os.fspath(folder)}: {cause}. Give the --out folder of `pydl train`.") from None
    if not isinstance(contents, dict) or not isinstance(contents.get("task"), str):
        raise FileFormatError(f"{path}: it is not a model from `pydl train`. Open it with pydl.load.")
    try:
        if contents["task"] not in TASKS or contents["version"] > TASKS[contents["task"]].MODEL_VERSION:
            raise ValueError("it is from a newer pydl")
        return TASKS[contents["task"]].rebuild(contents)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise FileFormatError(f"{path}: the model cannot be opened: {error}") from None
