"""The command line that the scripts in this folder share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

Action = Callable[[Namespace], None]


def run(description: str, prepare: Action, train: Action, epochs: int, models: Sequence[str] = ()) -> None:
    """`prepare DATA SHARDS` or `train SHARDS RUN`. The first of `models` is the default."""
    parser = ArgumentParser(description=description)
    commands = parser.add_subparsers(required=True)
    preparing, training = commands.add_parser("prepare"), commands.add_parser("train")
    preparing.add_argument("data", type=Path)
    for command, action in {preparing: prepare, training: train}.items():
        command.add_argument("shards", type=Path)
        command.set_defaults(action=action)
    training.add_argument("run", type=Path)
    if models:
        training.add_argument("--model", choices=models, default=models[0])
    training.add_argument("--epochs", type=int, default=epochs)
    training.add_argument("--workers", type=int, default=2)
    training.add_argument("--address")
    arguments = parser.parse_args()
    arguments.action(arguments)
