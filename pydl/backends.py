"""The libraries that PyTorch can be built with. pydl uses none of them, so their switches change nothing."""

from contextlib import nullcontext
from types import SimpleNamespace

from pydl._absent_devices import is_available as _never
from pydl._submodules import submodule

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps"]


def _while_set(*switches: object, **named: object) -> nullcontext[None]:
    return nullcontext()


def _set(enabled: bool) -> None:
    pass


cuda = submodule(
    __name__, "cuda", matmul=SimpleNamespace(allow_tf32=False, fp32_precision="ieee"), sdp_kernel=_while_set,
    is_built=_never,
    **{f"enable_{kernel}_sdp": _set for kernel in ("cudnn", "flash", "math", "mem_efficient")},
    __doc__="PyTorch's switches for products and attention on a GPU. They change nothing.",
)  # fmt: skip
cudnn = submodule(
    __name__, "cudnn", allow_tf32=False, benchmark=False, deterministic=False, enabled=True, is_available=_never,
    conv=SimpleNamespace(fp32_precision="ieee"), rnn=SimpleNamespace(fp32_precision="ieee"), flags=_while_set,
    version=lambda: None, __doc__="The switches of cuDNN, which pydl does not use. They change nothing.",
)  # fmt: skip
mkl = submodule(__name__, "mkl", is_available=_never, __doc__="Intel's MKL, which is never available.")
mkldnn = submodule(
    __name__, "mkldnn", enabled=True, flags=_while_set, is_available=_never,
    __doc__="The switches of oneDNN, which pydl does not use. They change nothing.",
)  # fmt: skip
mps = submodule(__name__, "mps", is_available=_never, is_built=_never, __doc__="Apple's GPUs: never available.")
