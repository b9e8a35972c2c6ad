"""Running a command: results on standard output, progress on standard error, and one line for a mistake."""

import inspect
import io
import json
import logging
import os
import platform
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pydl
from pydl._core.cpu._runtime import runtime
from pydl._core.tensor.device import available_devices
from pydl.cli._flags import with_layout
from pydl.cli._output import inert, print_predictions, print_results
from pydl.cli._parser import build_parser
from pydl.errors import ArgumentError
from pydl.io._streams import is_pipe
from pydl.tasks._runs import MODEL_FILE

KINDS = {
    "TrainedLanguageModel": "a language model",
    "TrainedTextClassifier": "a text classifier",
    "TrainedLinearClassifier": "a text classifier",
    "TrainedImageClassifier": "an image classifier",
    "TrainedImageGenerator": "an image generator",
}
DEMO_PROMPTS = ("A class", "The return statement", "If the exception")


def _demo(arguments: Namespace) -> None:
    model = pydl.tasks.demo()
    for prompt in DEMO_PROMPTS:
        print(model.generate(prompt, words=50, temperature=0.8, seed=0).split("\n")[0])


def _train(arguments: Namespace) -> None:
    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "task")}
    recipe = getattr(pydl.tasks, f"train_{arguments.task}")
    recipe(**with_layout(recipe, options))
    print(Path(arguments.out, MODEL_FILE))


def _shard(arguments: Namespace) -> None:
    options = {name: value for name, value in vars(arguments).items() if name != "command"}
    print(*pydl.tasks.shard(**with_layout(pydl.tasks.shard, options)), sep="\n")


def _call(model: Any, method: str, arguments: Namespace, *values: Any, **more: Any) -> Any:
    """Call a method with the flags that were given, any of which may be for another kind of model."""
    own, kind = ("command", "folder", "file", "json", "style"), KINDS[type(model).__name__]
    options = {name: value for name, value in vars(arguments).items() if name not in own}
    if not hasattr(model, method):
        raise ArgumentError(f"{arguments.folder}: it holds {kind}, which cannot {arguments.command}.")
    options = with_layout(getattr(model, method), options)
    for name in sorted(options.keys() - inspect.signature(getattr(model, method)).parameters.keys()):
        flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
        raise ArgumentError(f"{arguments.folder}: it holds {kind}, which does not take {flag}.")
    return getattr(model, method)(*values, **options, **more)


def _predict(arguments: Namespace) -> None:
    model = pydl.tasks.load(arguments.folder)
    if hasattr(model, "predictions"):
        rows = _call(model, "predictions", arguments, arguments.file)
    else:
        rows = ((None, pairs) for pairs in _call(model, "_predictions", arguments, arguments.file))
    if arguments.style == "csv" and "threshold" in arguments:  # The header cannot know how many labels will come.
        rows = ((example, [pair]) for example, pairs in rows for pair in pairs or [("", 0.0)])
    print_predictions(rows, arguments.style, flushes=is_pipe(arguments.file))


def _eval(arguments: Namespace) -> None:
    results = _call(pydl.tasks.load(arguments.folder), "evaluate", arguments, arguments.file, progress=True)
    if arguments.json:
        print(json.dumps(results))
    else:
        print_results(results)


def _score(arguments: Namespace) -> None:
    flushes = is_pipe(arguments.file)
    for score in _call(pydl.tasks.load(arguments.folder), "scores", arguments, arguments.file):
        print(f"{score:.4f}", flush=flushes)


def _generate(arguments: Namespace) -> None:
    print(inert(str(_call(pydl.tasks.load(arguments.folder), "generate", arguments)), keep="\n"))


def _export(arguments: Namespace) -> None:
    print(pydl.tasks.export(arguments.folder, arguments.out))


def _plot(arguments: Namespace) -> None:
    print(pydl.tasks.plot(arguments.folder, arguments.out))


def _info(arguments: Namespace) -> None:
    print(f"version: {pydl.__version__} (Python {platform.python_version()}, NumPy {np.__version__})")
    print(f"ISA: {runtime.instruction_set()} (available: {', '.join(runtime.instruction_sets())})")
    print(f"threads: {pydl.get_num_threads()}")
    print(f"devices: {', '.join(map(str, available_devices()))}")


COMMANDS = {
    "demo": _demo,
    "train": _train,
    "shard": _shard,
    "eval": _eval,
    "predict": _predict,
    "score": _score,
    "generate": _generate,
    "export": _export,
    "plot": _plot,
    "info": _info,
}


class _Inert(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


def _fail(message: str, status: int) -> int:
    if sys.stderr is not None:  # Or `print` would take standard output.
        print(f"pydl: {inert(message)}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0, 2 for a user's mistake, or 130 after Ctrl-C."""
    arguments = build_parser().parse_args(argv)
    if sys.stdout is None:
        return _fail("cannot write the output: standard output is closed.", 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model's words need not fit the locale.
    logger, handler = logging.getLogger("pydl"), logging.StreamHandler()
    level = logger.level
    handler.setFormatter(_Inert())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        COMMANDS[arguments.command](arguments)
        print(end="", flush=True)
    except (pydl.PydlError, MemoryError) as error:
        return _fail(" ".join(str(error).splitlines()) or "out of memory.", 2)
    except KeyboardInterrupt:
        return _fail("interrupted.", 130)
    except OSError as error:  # Files give pydl's own errors, so this is standard output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would fail again.
        return 141 if isinstance(error, BrokenPipeError) else _fail(f"cannot write the output: {error.strerror}.", 2)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
