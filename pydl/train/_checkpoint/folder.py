"""The checkpoint folder: its files, and finding the newest sound one."""

import logging
import os
from pathlib import Path
from typing import Any

from pydl.errors import FileFormatError, MissingFileError
from pydl.io._container.scratch import load_mapped
from pydl.io._container.serialization import NewerFormatError
from pydl.io._files import naming, remove_leftovers
from pydl.train._checkpoint.fields import as_checkpoint

logger = logging.getLogger("pydl")

NEWEST, PREVIOUS, DAMAGED = (f"checkpoint{infix}.safetensors" for infix in ("", ".previous", ".damaged"))


def read_newest(folder: Path) -> tuple[dict[str, Any] | None, bool]:
    """The newest sound checkpoint, if there ever was one, and whether a newer one is damaged."""
    problems = []
    for path in (folder / NEWEST, folder / PREVIOUS):
        try:
            contents = load_mapped(path)
        except MissingFileError:
            continue
        except NewerFormatError:
            raise
        except FileFormatError as error:
            problems.append(str(error))
            continue
        if (checkpoint := as_checkpoint(contents, path)) is None:
            raise FileFormatError(f"{path}: it is not a trainer's checkpoint. Choose another folder.")
        if problems:
            logger.warning("%s Going on from the previous checkpoint.", problems[0])
        return checkpoint, bool(problems)
    if problems:
        raise FileFormatError(f"{' '.join(problems)} No sound checkpoint is left: delete them to start again.")
    return None, False


def tidy(folder: Path, is_newest_damaged: bool) -> None:
    """For the run that holds the folder, once it knows that the folder is its own."""
    with naming(folder, "write"):
        remove_leftovers(folder / NEWEST)
        if is_newest_damaged:  # Or it would take the place of the sound one at the next write.
            os.replace(folder / NEWEST, folder / DAMAGED)
