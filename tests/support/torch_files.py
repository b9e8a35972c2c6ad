"""Files that `torch.save` wrote. `python -m support.torch_files`, in tests/, writes them again with PyTorch."""

import collections
import io
import zipfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "io" / "torch_files"
WAYS = {
    "zip.pt": {},
    "zip-protocol-4.pt": {"pickle_protocol": 4},
    "before-zip.pt": {"_use_new_zipfile_serialization": False},
}


def contents(lib):
    """Under pydl, what loading gives. Its halves are float32."""
    weight = lib.arange(6.0).view(2, 3)
    kinds = "bool uint8 int8 int16 int32 int64 float32 float64" + " float16 bfloat16" * (lib.__name__ == "torch")
    kinds = [getattr(lib, name) for name in [*kinds.split(), "float32", "float32"][:10]]
    return {
        "state": collections.OrderedDict(
            weight=weight, tied=weight, part=weight.T[1:], repeated=weight[0].expand(2, 3)
        ),
        "kinds": [lib.tensor([0, 3]).to(kind) for kind in kinds],
        "odd": (lib.tensor(2.5, requires_grad=True), lib.zeros(0, 2), lib.nn.Parameter(lib.ones(1))),
        7: [None, True, -(2**70), 0.1, "\u00e9", b"\xff", {3}, collections.Counter([30, 60, 60])],
        "types": [lib.Size([2, 3]), lib.float16, lib.device("cuda", 1)],
        "numpy": [np.float32(0.5), np.arange(4, dtype=np.uint32).reshape(2, 2).T],
    }


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    return file.getvalue()


if __name__ == "__main__":
    import torch

    for name, options in WAYS.items():
        torch.save(contents(torch), FOLDER / name, **options)
