"""A pretrained model's files, in a folder or on the Hugging Face Hub. Only a name with `hf:` uses the network."""

import json
import os
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from pydl import io
from pydl._core.tensor.tensor import Tensor
from pydl._extras import import_extra
from pydl.errors import FileAccessError, FileFormatError, MissingFileError
from pydl.io._container.schema import require_type
from pydl.io._container.serialization import DIGEST_FIELD
from pydl.io._files import PathArgument, naming
from pydl.tasks._runs import has_checkpoint

HUB_PREFIX = "hf:"
CONFIG, TOKENIZER = "config.json", "tokenizer.json"
WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"


def is_on_hub(model: PathArgument) -> bool:
    return os.fspath(model).startswith(HUB_PREFIX)


def is_pretrained(model: PathArgument) -> bool:
    """A run's folder may have a config.json of the user's own, so pydl's mark on the weights decides."""
    if is_on_hub(model) or not any(os.path.isfile(Path(model, name)) for name in (CONFIG, TOKENIZER)):
        return is_on_hub(model)
    with suppress(OSError), open(Path(model, WEIGHTS), "rb") as file:
        return not DIGEST_FIELD.search(file.read(256))
    return not has_checkpoint(Path(model))


class Files:
    """`model` is a folder, `hf:NAME` or `hf:NAME@REVISION`. A file is downloaded when it is first asked for."""

    def __init__(self, model: PathArgument) -> None:
        self.name = os.fspath(model)
        self._repository, _, revision = self.name.removeprefix(HUB_PREFIX).partition("@")
        self._revision, self._is_pinned = revision or None, False
        if not is_on_hub(model) and not os.path.isdir(model):
            raise MissingFileError(f"{self.name}: there is no such folder. A model on the hub is written hf:NAME.")
        advice = "Check its name, and HF_HUB_OFFLINE" if is_on_hub(model) else "Give what `save_pretrained` wrote"
        config = self._required(CONFIG, advice)
        if is_on_hub(model):  # Its folder is named for the commit, from which all the other files must come too.
            self._revision, self._is_pinned = config.parent.name, True

    def _downloaded(self, file: str) -> Path | None:
        hub = import_extra("huggingface_hub", "pretrained", "A model from the hub")
        errors = import_extra("huggingface_hub.errors", "pretrained", "A model from the hub")
        try:
            # The cache also remembers what a commit lacks, which saves asking again.
            if self._is_pinned and (known := hub.try_to_load_from_cache(self._repository, file, None, self._revision)):
                return Path(known) if isinstance(known, str) else None
            return Path(hub.hf_hub_download(self._repository, file, revision=self._revision))
        except errors.LocalEntryNotFoundError as error:
            # A mirror may say 404 without the hub's own code for it. Offline by choice, the cache is all there is.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status == HTTPStatus.NOT_FOUND or hub.constants.HF_HUB_OFFLINE:
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0].removesuffix(".")
            advice = "To use only what is cached, set HF_HUB_OFFLINE=1"
            raise FileAccessError(f"{self.name}: {file} cannot be downloaded: {cause}. {advice}.") from None
        except errors.EntryNotFoundError:
            return None
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
            advice = "Check its name, and for a private or gated model log in with `hf auth login`"
            raise MissingFileError(f"{self.name}: the hub has no such model that you may read. {advice}.") from None
        except Exception as error:  # Which HTTP library raises it depends on the version.
            raise FileAccessError(f"{self.name}: {file} cannot be downloaded: {error}") from None

    def _path(self, file: str) -> Path | None:
        if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
            raise FileFormatError(f"{self.name}: it refers to {file!r}, which is outside it.")
        if is_on_hub(self.name):
            return self._downloaded(file)
        return path if os.path.lexists(path := Path(self.name, file)) else None

    def _required(self, file: str, advice: str) -> Path:
        if (path := self._path(file)) is None:
            raise MissingFileError(f"{self.name}: it has no {file}. {advice}.")
        if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe may never end.
            raise FileFormatError(f"{self.name}: its {file} is not a file.")
        return path

    def text(self, file: str, advice: str) -> str:
        path = self._required(file, advice)
        with naming(path, "read"):
            content = path.read_bytes()
        try:
            return content.decode(json.detect_encoding(content))
        except UnicodeDecodeError:
            raise FileFormatError(f"{path}: the file is damaged: it is not UTF-8.") from None

    def json(self, file: str, kind: Any = dict[str, Any]) -> Any:
        """None if there is no such file."""
        if self._path(file) is None:
            return None
        text = self.text(file, "It was there a moment ago")
        try:
            require_type(value := json.loads(text), kind, file)
        except (ValueError, RecursionError) as error:
            raise FileFormatError(f"{self.name}: its {file} is damaged: {error}.") from None
        return value

    def weights(self, mmap: bool) -> dict[str, Tensor]:
        """From one file or from shards. Half precision becomes float32."""
        names = [WEIGHTS]
        if self._path(WEIGHTS) is None and (index := self.json(WEIGHTS_INDEX)):
            require_type(index.get("weight_map"), dict[str, str], "weight_map")
            names = sorted(set(index["weight_map"].values()))
        weights: dict[str, Tensor] = {}
        for name in names:
            path = self._required(name, "Save it again with `save_pretrained`, which writes safetensors")
            with naming(path, "read"), open(path, "rb") as file:
                if file.read(19) == b"version https://git":
                    raise FileFormatError(f"{path}: it is only a pointer to the weights. Run `git lfs pull`.")
            require_type(part := io.load(path, mmap=mmap), dict[str, Tensor], name)
            weights |= part
        return weights
