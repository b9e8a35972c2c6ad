"""`torch`, and each module in it, as a second name for the one module of pydl's."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import pydl
from pydl._submodules import submodule
from pydl._torch.gpu_types import GPU_TYPES
from pydl._torch.missing import explain_missing_names
from pydl._torch.version import VERSION

# Private in PyTorch, but scripts set their switches.
RENAMED = {"_dynamo": "compiler", "_inductor": "compiler"}
# PyTorch still has these without their underscore.
OLDER_SPELLINGS = {
    pydl.nn.init: "constant dirac eye kaiming_normal kaiming_uniform normal orthogonal sparse uniform xavier_normal "
    "xavier_uniform",
    pydl.nn.utils: "clip_grad_norm",
}


def _own_name(name: str) -> str:
    _, first, *rest = name.split(".")
    return ".".join(["pydl", RENAMED.get(first, first), *rest])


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
    members.update({name: import_module(_own_name(f"torch.{name}")) for name in RENAMED})
    for module, names in OLDER_SPELLINGS.items():
        vars(module).update({name: getattr(module, f"{name}_") for name in names.split()})
    vars(pydl.cuda).update(GPU_TYPES)
    explain_missing_names()
    sys.modules["torch"] = pydl
