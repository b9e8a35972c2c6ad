"""The choice among PyTorch's kernels for `scaled_dot_product_attention`. pydl has one, so it is only a hint."""

import enum
from contextlib import nullcontext

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """PyTorch's kernels."""

    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


def sdpa_kernel(backends: SDPBackend | list[SDPBackend], set_priority: bool = False) -> nullcontext[None]:
    """A context manager that changes nothing."""
    return nullcontext()
