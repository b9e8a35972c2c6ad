"""Running a PyTorch script on pydl."""

import os
import subprocess
import sys
from pathlib import Path

from pydl.io._files import PathArgument, naming

# It has a module called `torch`. As the first entry of PYTHONPATH, it hides PyTorch from every process below too.
TORCH_FOLDER = Path(__file__).parents[1] / "_torch" / "path"


def run(script: PathArgument, *arguments: PathArgument, module: bool = False, replace_process: bool = False) -> int:
    """Run `python script arguments...` with `torch` meaning pydl, and return its exit status.

    That is 128 + n if signal n ended it. `-` is standard input, and with `module`, `script` is a module's name, as for
    `python -m`. With `replace_process` this process becomes the script's, so the call does not return.
    """
    name = os.fspath(script)
    if module:
        target = ["-m", name]
    elif name == "-":
        target = [name]
    else:
        with naming(name, "read"):
            os.stat(name)
        target = ["--", name]
    command = [sys.executable, *target, *arguments]
    paths = filter(None, [str(TORCH_FOLDER), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    if replace_process:
        os.execve(sys.executable, command, environment)
    status = subprocess.run(command, env=environment, check=False).returncode
    return 128 - status if status < 0 else status
