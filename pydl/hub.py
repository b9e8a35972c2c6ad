"""Weights that PyTorch has downloaded. This module never uses the network."""

import os
from typing import Any
from urllib.parse import urlsplit

from pydl.errors import MissingFileError
from pydl.io._container.serialization import MapLocation, load

__all__ = ["get_dir", "load_state_dict_from_url"]


def get_dir() -> str:
    """`$TORCH_HOME/hub`, which by default is `~/.cache/torch/hub`."""
    home = os.environ.get("TORCH_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return os.path.join(os.path.expanduser(home), "hub")


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`pydl.load` of the file where PyTorch would keep its download. If it is not there, the error says where it goes.

    `check_hash` and `progress` apply only to a download, as in PyTorch.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    path = os.path.join(folder, file_name or os.path.basename(urlsplit(url).path))
    if not os.path.exists(path):
        raise MissingFileError(f"load_state_dict_from_url: pydl downloads nothing here. Save {url} as {path}.")
    return load(path, map_location)
