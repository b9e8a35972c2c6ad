"""The tensors that the driver and its workers share, and finding the least that brings a worker up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor
from pydl.errors import UnsupportedError
from pydl.optim import Optimizer
from pydl.optim._fused import FusedOptimizer
from pydl.train._cluster.sums import Key, Rows
from pydl.train._step.buffers import SMALL, mark_of
from pydl.train._step.pipeline import GradientPipeline


def is_lazy(optimizer: Optimizer) -> bool:
    """Whether it is known to change only the rows that have a gradient."""
    return type(optimizer).step is FusedOptimizer.step


def shared_tensors(pipeline: GradientPipeline) -> dict[Key, Tensor]:
    assert pipeline._model is not None
    tensors: dict[Key, Tensor] = {("buffer", name): each for name, each in pipeline._model.named_buffers()}
    for number, parameter in enumerate(pipeline._everything):
        tensors["parameter", number] = parameter
        for name, value in pipeline.optimizer.state.get(parameter, {}).items() if takes_local_steps(pipeline) else ():
            if isinstance(value, Tensor):
                tensors["state", number, name] = value
            elif value is not None:
                raise UnsupportedError(f"Trainer: `sync_every` averages the optimizer's state, so its `{name}` must be "
                                       f"a Tensor, not {type(value).__name__}.")  # fmt: skip
    return tensors


def takes_local_steps(pipeline: GradientPipeline) -> bool:
    return pipeline.config.sync_every > 1


def read(tensor: Tensor, ids: NDArray[np.int64] | None = None) -> Rows:
    chosen = tensor if ids is None else tensor.detach()[from_numpy(np.array(ids)).to(tensor.device)]
    return Rows(ids, chosen.numpy(force=True))


def write(tensor: Tensor, rows: Rows) -> None:
    values = from_numpy(rows.values).to(tensor.device)
    if rows.ids is None:
        tensor.detach().copy_(values)
    else:
        tensor.detach()[from_numpy(rows.ids).to(tensor.device)] = values


class Mirror:
    """The driver's record of what the workers have."""

    def __init__(self, pipeline: GradientPipeline) -> None:
        self._pipeline = pipeline
        self._tensors: dict[Key, Tensor] = {}
        self._layout: dict[Key, Any] | None = None
        self._marks: dict[Key, tuple[int, int, int]] = {}
        self._rows: dict[Key, NDArray[np.int64]] = {}

    def forget(self) -> None:
        self._layout = None

    def note_rows(self, key: Key, ids: NDArray[np.int64]) -> None:
        """Since the last update, only these rows have changed."""
        if key in self._tensors:
            self._rows[key], self._marks[key] = ids, mark_of(self._tensors[key])

    def update(self) -> dict[Key, Rows] | None:
        """What has changed since the last call. None if the workers need everything anew."""
        tensors, before, rows = shared_tensors(self._pipeline), self._marks, self._rows
        layout = {key: (each.shape, each.dtype, each.requires_grad) for key, each in tensors.items()}
        is_known, is_watched = layout == self._layout, is_lazy(self._pipeline.optimizer)
        self._marks = {key: mark_of(each) for key, each in tensors.items()}
        self._tensors, self._layout, self._rows = tensors, layout, {}
        if not is_known:
            return None
        update = {}
        for key, each in tensors.items():
            if self._marks[key] != before[key] or each.numel() <= SMALL or (each.requires_grad and not is_watched):
                update[key] = read(each)
            elif key in rows:
                update[key] = read(each, rows[key])
        return update
