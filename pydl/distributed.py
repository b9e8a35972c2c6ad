"""Process groups, which pydl does not have. A script that asks first runs as one process.

To train in several processes, give `pydl.Trainer` the option `workers=`.
"""

import enum
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from pydl._submodules import submodule
from pydl.errors import ArgumentError, UnsupportedError

__all__ = [
    "ProcessGroup", "ReduceOp", "all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier",
    "broadcast", "broadcast_object_list", "destroy_process_group", "gather", "get_backend", "get_rank",
    "get_world_size", "group", "init_process_group", "is_available", "is_gloo_available", "is_initialized",
    "is_mpi_available", "is_nccl_available", "is_torchelastic_launched", "new_group", "recv", "reduce", "scatter",
    "send",
]  # fmt: skip

_ADVICE = "Run the script as one process; or to train in several, give pydl.Trainer the option `workers=`."

group = SimpleNamespace(WORLD=None)


class ProcessGroup:
    """For annotations: there is never one."""


class ReduceOp(enum.Enum):
    """For default arguments."""

    SUM, AVG, PRODUCT, MIN, MAX = range(5)


def is_available() -> bool:
    """Always False."""
    return False


is_initialized = is_gloo_available = is_mpi_available = is_nccl_available = is_available


def is_torchelastic_launched() -> bool:
    """Whether `torchrun` started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def init_process_group(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises."""
    raise UnsupportedError(f"init_process_group: pydl has no process groups. {_ADVICE}")


def refuse_without_group(op: str) -> NoReturn:
    raise ArgumentError(f"{op}: it needs a process group, and pydl has none. {_ADVICE}")


def _needing_a_group(op: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        """Raises, as it does in PyTorch until a process group has been started."""
        refuse_without_group(op)

    refuse.__name__ = refuse.__qualname__ = op
    return refuse


all_gather = _needing_a_group("all_gather")
all_gather_into_tensor = _needing_a_group("all_gather_into_tensor")
all_gather_object = _needing_a_group("all_gather_object")
all_reduce = _needing_a_group("all_reduce")
barrier = _needing_a_group("barrier")
broadcast = _needing_a_group("broadcast")
broadcast_object_list = _needing_a_group("broadcast_object_list")
destroy_process_group = _needing_a_group("destroy_process_group")
gather = _needing_a_group("gather")
get_backend = _needing_a_group("get_backend")
get_rank = _needing_a_group("get_rank")
get_world_size = _needing_a_group("get_world_size")
new_group = _needing_a_group("new_group")
recv = _needing_a_group("recv")
reduce = _needing_a_group("reduce")
scatter = _needing_a_group("scatter")
send = _needing_a_group("send")
optim = submodule(__name__, "optim", ZeroRedundancyOptimizer=_needing_a_group("ZeroRedundancyOptimizer"))
