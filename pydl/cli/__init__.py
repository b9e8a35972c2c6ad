"""The `pydl` command: argument parsing only. The work is in `pydl.tasks`."""

from pydl.cli._main import main

__all__ = ["main"]
