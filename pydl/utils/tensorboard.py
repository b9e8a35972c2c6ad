"""TensorBoard's event files, through tensorboardX. Importing this needs the `tensorboard` extra."""

import functools
import os
from collections.abc import Callable
from typing import Any, NoReturn

from pydl._extras import import_extra
from pydl._nested import map_tensors
from pydl._submodules import stand_for_submodules
from pydl.errors import UnsupportedError

__all__ = ["SummaryWriter"]

_Writer = import_extra("tensorboardX", "tensorboard", "utils.tensorboard").SummaryWriter


def _taking_tensors(add: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(add)
    def converting(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_tensors(lambda tensor: tensor.numpy(force=True), (args, kwargs))
        return add(self, *args, **kwargs)

    return converting


class SummaryWriter(_Writer):  # type: ignore[misc, valid-type]
    """tensorboardX's writer, with PyTorch's arguments. Its `add_*` methods take pydl's tensors."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        super().__init__(log_dir and os.fspath(log_dir), comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir: str = self.logdir

    def get_logdir(self) -> str:
        return self.log_dir

    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            "SummaryWriter.add_graph: it needs TorchScript. pydl.summary and pydl.tape show a model."
        )


for _name in vars(_Writer).keys() - vars(SummaryWriter).keys():
    if _name.startswith("add_"):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(_Writer, _name)))

stand_for_submodules(__name__, "writer")
