"""A trained model's file again, with 8-bit weights."""

import logging
import os
from pathlib import Path

from pydl import io
from pydl.errors import ArgumentError, FileAccessError
from pydl.io._files import PathArgument
from pydl.nn._int8 import quantize as int8
from pydl.tasks._loading import INT8_VERSION, load, model_path
from pydl.tasks._pretrained.files import is_pretrained
from pydl.tasks._pretrained.stored import contents_of
from pydl.tasks._runs import MODEL_FILE, check_hides_nothing, has_checkpoint, write_model

logger = logging.getLogger("pydl")


def _require_free(out: Path) -> None:
    """Only an earlier quantised model may be replaced, since that can be made again."""
    advice = "Give a new folder as --out"
    if os.path.lexists(out) and not os.path.isdir(out):
        raise ArgumentError(f"{out}: it is not a folder. {advice}.")
    check_hides_nothing(out)
    if has_checkpoint(out):
        raise ArgumentError(f"{out}: it holds a training run. {advice}.")
    if os.path.exists(out / MODEL_FILE):
        found = io.load(out / MODEL_FILE, mmap=True)
        if not isinstance(found, dict) or "int8" not in found:
            raise ArgumentError(f"{out}: it holds a model that is not quantised, which would be lost. {advice}.")


def quantize(folder: PathArgument, out: PathArgument) -> Path:
    """Write the model that `pydl train` left in `folder` to the folder `out`, with int8 weights. Returns the new file.

    `load(out)` opens it, for everything but more training and export. `pydl.quantize` says which layers change.
    """
    loaded, target = load(folder, mmap=True), Path(out, MODEL_FILE)
    network = getattr(loaded, "model", None)
    _require_free(Path(out))
    if is_pretrained(folder):
        contents, size = contents_of(loaded), sum(each.nbytes for each in loaded.model.parameters())
    else:
        contents, size = io.load(model_path(folder), mmap=True), os.path.getsize(model_path(folder))
    if network is None or int8.is_quantized(network):
        logger.info("Its weights already have 8 bits, so they are copied as they are.")
    else:
        contents["weights"] = int8.quantize(network).state_dict()
    try:
        os.makedirs(out, exist_ok=True)
    except OSError as error:
        raise FileAccessError(f"{os.fspath(out)}: cannot make the folder: {error.strerror}.") from None
    write_model(Path(out), contents["task"], contents["version"], contents | {"int8": INT8_VERSION})
    logger.info("%.2f MB became %.2f MB.", size / 1e6, os.path.getsize(target) / 1e6)
    return target
