"""Feed a parser damaged input in a child process, under caps on memory and CPU time.

A target is a module-level function `target(folder)`. It makes its sound inputs once and returns `attempt(random)`,
which damages one, parses it, and asserts what it can about the answer. `fuzz(target)` fails unless every attempt
returns or raises a pydl error. Case `n` draws from `Random(n)`, so each can be run again alone.

PYDL_FUZZ_SECONDS=30 runs each target for that much CPU time; PYDL_FUZZ_FIRST=n starts at case n. `-s` shows the counts.
"""

import copy
import importlib
import itertools
import json
import math
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np

import pydl
from support.processes import run_python

MEMORY_BYTES = 1 << 30  # Of address space, beyond what the target's set-up left in use.
CASE_SECONDS = 5
EDGE_INTEGERS = (0, 1, -1, 2, 3, 255, 256, 2**15, 10**5, 10**7, 2**31 - 1, 2**31, 2**32, 2**63 - 1, -(2**63), 2**64)
ODD_VALUES = (None, True, False, 0.5, -1e300, math.nan, math.inf, "", "x", "7", "\0\n\ud800", [], [[]], {}, {"x": 1})


def mutate_bytes(content, random, tokens=()):
    """One to four edits. `tokens` are byte strings that mean something to the parser."""
    data = bytearray(content)
    for _ in range(random.choice((1, 1, 2, 4))):
        reach = random.choice((len(data), min(len(data), 64)))  # Headers deserve more than their share.
        start = random.randint(0, reach)
        end = start + random.choice((1, 2, 8, 100))
        match random.randrange(8):
            case 0 | 1:
                data[start : start + 1] = bytes(byte ^ 1 << random.randrange(8) for byte in data[start : start + 1])
            case 2:
                data[start:end] = random.randbytes(len(data[start:end]))
            case 3:
                width = random.choice((1, 2, 4, 8))
                number = random.choice(EDGE_INTEGERS) % 256**width
                data[start : start + width] = number.to_bytes(width, random.choice(("little", "big")))
            case 4:
                del data[start : random.choice((end, end, None))]
            case 5:
                data[start:start] = data[start:end] * random.choice((1, 2, 500))
            case _:
                data[start : random.choice((start, end))] = random.choice((*tokens, b"\0", b"\n", b"\xff", b"9" * 12))
    return bytes(data)


def mutate_value(value, random):
    """A copy of nested dicts, lists and tuples, with one or two parts removed, repeated, swapped or changed."""
    for _ in range(random.choice((1, 1, 2))):
        parts = list(_parts(value, ()))
        path, part = random.choice(parts)
        draw = random.random()
        stand_in = random.choice(parts)[1] if draw < 0.1 else random.choice(ODD_VALUES + EDGE_INTEGERS)
        value = _replaced(value, path, stand_in if draw < 0.35 else _changed(part, random))
    return value


def _parts(value, path):
    yield path, value
    if isinstance(value, dict | list | tuple):  # Only the ends of a long list, or it would get all the attention.
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        for key, item in items if isinstance(value, dict) else items[:9] + items[9:][-1:]:
            yield from _parts(item, (*path, key))


def _replaced(value, path, part):
    if not path:
        return part
    result = list(value) if isinstance(value, tuple) else copy.copy(value)
    result[path[0]] = _replaced(value[path[0]], path[1:], part)
    return tuple(result) if isinstance(value, tuple) else result


def _changed(value, random):
    if isinstance(value, pydl.Tensor):
        array = _changed_array(value.numpy(force=True), random)
        return pydl.tensor(array) if array.dtype.name in ("bool", "int32", "int64", "float32", "float64") else array
    if isinstance(value, np.ndarray):
        return _changed_array(value, random)
    if isinstance(value, dict) and value:
        gone = random.choice(list(value))
        renamed = {random.choice(("", "x", 0, f"{gone}.0")): value[gone]} if random.random() < 0.3 else {}
        return {key: item for key, item in value.items() if key != gone} | renamed
    if isinstance(value, list | tuple):
        cut = random.randint(0, len(value))
        return random.choice((value[:cut] + value[cut + 1 :], value + value[cut:], value[::-1]))
    if isinstance(value, str):
        return mutate_bytes(value.encode(errors="replace"), random).decode(errors="replace")
    if isinstance(value, int | float):
        return random.choice((value + 1, value - 1, -value, value * 2, *random.sample(EDGE_INTEGERS, 6)))
    return random.choice(ODD_VALUES)


@np.errstate(all="ignore")
def _changed_array(array, random):
    flat = array.flatten()
    match random.randrange(6):
        case 0:
            return array.astype(random.choice(("bool", "uint8", "int32", "int64", "uint64", "float32", "float64")))
        case 1:
            return random.choice((flat, array[None], array.T, flat[:0], flat[:1].reshape([1] * 3 if flat.size else 0)))
        case 2:
            rows = np.atleast_1d(array)
            return random.choice((rows[1:], rows[::-1], np.concatenate([rows, rows]), rows[..., :-1]))
        case 3 if array.dtype == np.uint8:
            return np.frombuffer(mutate_bytes(flat.tobytes(), random), np.uint8)
    if flat.size:
        numbers = (random.choice(flat), random.randrange(-2, 9), random.choice(EDGE_INTEGERS[:-1]), math.nan)
        flat[random.randrange(flat.size)] = np.array(random.choice(numbers)).astype(flat.dtype)
    return flat.reshape(array.shape)


def fuzz(target, cases=200):
    """Run `target` in a child process. Returns how many attempts were "accepted" and how many "refused"."""
    seconds = float(os.environ.get("PYDL_FUZZ_SECONDS", 0))
    module = f"fuzz.{Path(target.__code__.co_filename).stem}"
    start = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); import fuzz.harness as h; h._child()"
    with tempfile.TemporaryDirectory() as folder:
        arguments = module, target.__name__, folder, cases, seconds
        child = run_python("-c", start, *arguments, timeout=None, PYDL_NUM_THREADS="1", OMP_NUM_THREADS="1")
        last = Path(folder, ".case").read_text() if Path(folder, ".case").exists() else "none"
    assert child.returncode == 0, f"exit status {child.returncode} in case {last}\n{child.stderr[-4000:]}"
    counts, faults = json.loads(child.stdout.splitlines()[-1])
    print(f"{target.__name__}: {counts}")
    assert not faults, "\n".join(faults)
    assert counts.get("refused"), "no damage reached the parser"
    return Counter(counts)


def _cap_memory():
    """Linux only, and not under AddressSanitizer, which reserves terabytes."""
    if sys.platform == "linux" and "asan" not in Path("/proc/self/maps").read_text():
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _is_refusal(error):
    """Running out of memory is none, even under another name: a size in the input got to the allocator."""
    cause = error
    while cause is not None:
        if isinstance(cause, MemoryError | TooSlow):
            return False
        cause = cause.__context__
    return isinstance(error, pydl.PydlError)


class TooSlow(BaseException):
    pass


def _too_slow(*_):
    raise TooSlow(f"over {CASE_SECONDS} s of CPU time")


def _child():
    module, name, folder, cases, seconds = sys.argv[1:]
    Path(folder, "work").mkdir()
    attempt = getattr(importlib.import_module(module), name)(Path(folder, "work"))
    _cap_memory()
    signal.signal(signal.SIGPROF, _too_slow)
    warnings.simplefilter("ignore")
    first, end = int(os.environ.get("PYDL_FUZZ_FIRST", 0)), time.process_time() + float(seconds)
    counts, faults = Counter(), {}
    marker = os.open(Path(folder, ".case"), os.O_WRONLY | os.O_CREAT)
    for case in itertools.count(first):
        if time.process_time() > end if float(seconds) else case == first + int(cases):
            break
        os.pwrite(marker, str(case).encode(), 0)
        # The timer cannot interrupt a loop in C. The limit, which kills the process, can.
        limit = math.ceil(time.process_time()) + 3 * CASE_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.getrlimit(resource.RLIMIT_CPU)[1]))
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
        try:
            attempt(Random(case))
            counts["accepted"] += 1
        except (Exception, TooSlow) as error:
            counts["refused" if _is_refusal(error) else "faults"] += 1
            if not _is_refusal(error):
                place = traceback.extract_tb(error.__traceback__)[-1]
                report = f"case {case}: {''.join(traceback.format_exception(error, limit=-3))[-1200:]}"
                faults.setdefault((type(error), place.filename, place.lineno), report)
        signal.setitimer(signal.ITIMER_PROF, 0)
    print("\n" + json.dumps([counts, list(faults.values())]))
