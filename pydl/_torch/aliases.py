"""`torch`, and each module in it, as a second name for the one module of pydl's."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import pydl
from pydl._submodules import submodule
from pydl._torch.missing import explain_missing_names
from pydl._torch.tensor_types import GPU_TYPES, set_default_tensor_type
from pydl._torch.version import VERSION
from pydl.nn.functional import interpolate

# Paths inside PyTorch that scripts import, though its manual does not show them, and where they lead in pydl.
RENAMED = {
    "_dynamo": "compiler",
    "_inductor": "compiler",
    "autograd.variable": "autograd",
    "nn.common_types": "_torch.layer_utils",
    "nn.modules.utils": "_torch.layer_utils",
    "nn.utils.clip_grad": "nn.utils",
    "utils.data._utils": "utils.data",
    "utils.data._utils.collate": "utils.data",
}
# Modules that have the name of a function in their package. Importing one must not put it in the function's place.
SHADOWED = ("nn.parallel.data_parallel", "nn.utils.spectral_norm", "nn.utils.weight_norm")
# PyTorch still has these without their underscore.
OLDER_SPELLINGS = {
    pydl.nn.init: "constant dirac eye kaiming_normal kaiming_uniform normal orthogonal sparse uniform xavier_normal "
    "xavier_uniform",
    pydl.nn.utils: "clip_grad_norm",
}
UPSAMPLING = {
    "upsample": interpolate,
    "upsample_nearest": interpolate,
    "upsample_bilinear": partial(interpolate, mode="bilinear", align_corners=True),
}


def _own_name(name: str) -> str:
    if (inside := name.partition(".")[2]) in RENAMED:
        return f"pydl.{RENAMED[inside]}"
    package, _, last = name.rpartition(".")
    return f"{_own_name(package)}.{last}" if package else "pydl"


class _AliasImporter:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("torch.") and (_own_name(name) in sys.modules or find_spec(_own_name(name))):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a blank one. If pydl's were returned here, its `__spec__` would be overwritten."""

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever it finds in `sys.modules` afterwards."""
        sys.modules[module.__name__] = import_module(_own_name(module.__name__))


def install() -> None:
    sys.meta_path.insert(0, _AliasImporter())
    members = vars(pydl)
    members["__version__"] = VERSION  # pydl's own code reads `pydl._version`.
    members["version"] = submodule("pydl", "version", __version__=VERSION, cuda=None, hip=None, xpu=None)
    members.update(_dynamo=pydl.compiler, _inductor=pydl.compiler, set_default_tensor_type=set_default_tensor_type)
    sys.modules.update({f"torch.{name}": import_module(f"pydl.{name.rpartition('.')[0]}") for name in SHADOWED})
    for module, names in OLDER_SPELLINGS.items():
        vars(module).update({name: getattr(module, f"{name}_") for name in names.split()})
    vars(pydl.nn.functional).update(UPSAMPLING)
    vars(pydl.cuda).update(GPU_TYPES)
    explain_missing_names()
    sys.modules["torch"] = pydl
