"""What the real CuPy can do without a GPU. A process of its own, since the tests' `cupy` may be the stand-in.

Its argument is the folder that holds pydl. It answers each line of JSON on standard input with one of its own.
"""

import functools
import inspect
import json
import re
import sys
import traceback
from pathlib import Path

import cupy
from cupy.cuda import nvrtc


def compile_one(job):
    """With the options that RawModule adds. Returns whether it compiles, and the compiler's log."""
    source, names, options = job
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        for name in names:
            nvrtc.addNameExpression(program, name)
        nvrtc.compileProgram(program, (*options, "-ftz=true"))
        binary = nvrtc.getCUBIN(program)
        assert all(nvrtc.getLoweredName(program, name).encode() in binary for name in names)
        return True, nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        return False, nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)


def compile_all(jobs):
    """One at a time: with two threads, NVRTC now and then fails to load its library of built-ins."""
    return [compile_one(job) for job in jobs]


def parameters_of(name):
    """The names, with a star before a variadic one, or None for a function that takes positional arguments only."""
    if name.startswith("cublas."):  # Importing it needs the cuBLAS library.
        with open(f"{cupy.__path__[0]}/cublas.py") as source:
            text = re.search(rf"def {name.split('.')[1]}(\(.*?\)):", source.read(), re.DOTALL)[1]
    elif name.startswith("cuda.cublas."):  # So does this compiled module, whose docstrings have the signatures.
        (binary,) = Path(cupy.__path__[0]).parent.glob("cupy_backends/cuda/libs/cublas.*.so")
        text = re.search(rb"\0%s(\(intptr_t.*?\))" % name.split(".")[2].encode(), binary.read_bytes())[1].decode()
    else:
        member = functools.reduce(getattr, name.split("."), cupy)
        if isinstance(member, cupy.ufunc) or name.startswith("ndarray.__"):
            return None
        try:
            kept = [each.replace(annotation=each.empty) for each in inspect.signature(member).parameters.values()]
            text = str(inspect.Signature(kept))
        except ValueError:  # Cython puts a signature on the docstring's first line.
            text = re.search(r"\(.*\)", member.__doc__.splitlines()[0])[0]
    return [each.partition("=")[0].split()[-1] for each in text[1:-1].split(",") if each.strip()]


def judge_views(_):
    """What pydl makes of real arrays. Views need no driver, so these stand on an address that is never read."""
    from pydl._core.cuda import memory, optim, rows

    whole = cupy.ndarray((4, 6), "float32", cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 96, None, 0), 0))
    rows.KERNELS.gather((0, 32), whole[::-1], whole.T, whole.view("int64")[0])  # An empty grid only packs them.
    optim.KERNELS.scale((0, 32), 10, [whole, whole[1]], 2)
    return [memory.is_writable(view) for view in (whole.T, whole[::-1, ::2], cupy.broadcast_to(whole[0], (3, 6)))]


def check_assumptions(_):
    """The launcher relies on an undocumented class, and the handling of errors on their names and numbers."""
    from pydl._core.cuda import driver, memory

    status = cupy.cuda.runtime.CUDARuntimeError
    errors = status(2), memory.GpuOutOfMemoryError("full"), status(1)
    return {
        "pointer": cupy.cuda.function.CPointer(4096).ptr,
        "no memory": [driver.is_out_of_memory(each) or isinstance(each, MemoryError) for each in errors],
        "message": str(errors[1]),
    }


TASKS = {
    "assumptions": check_assumptions,
    "compile": compile_all,
    "signatures": lambda names: {name: parameters_of(name) for name in names},
    "views": judge_views,
}

if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    for task, argument in map(json.loads, sys.stdin):
        try:
            reply = None, TASKS[task](argument)
        except Exception:
            reply = traceback.format_exc(), None
        print(json.dumps(reply), flush=True)
