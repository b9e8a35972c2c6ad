"""`pydl run`. Everything after the script's name is the script's."""

from argparse import REMAINDER, ArgumentParser, Namespace

from pydl.errors import ArgumentError
from pydl.tasks._script import run


def add_run(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [-m] SCRIPT [ARG ...]"
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module's name, as for python -m")
    # One list, since a positional of its own for the script would swallow a `--` that follows it.
    parser.add_argument("words", nargs=REMAINDER, metavar="SCRIPT [ARG ...]", help="a Python file, and its arguments")


def run_script(arguments: Namespace, replace_process: bool) -> int:
    words = getattr(arguments, "words", [])
    if not (words := words[1:] if words[:1] == ["--"] else words):
        raise ArgumentError("run: name a script, as in `pydl run train.py`.")
    return run(*words, module=hasattr(arguments, "module"), replace_process=replace_process)
