"""The commands and their flags. A flag that is not given is left out, so `pydl.tasks` alone holds the defaults."""

import inspect
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from typing import Any, NoReturn

from pydl import __version__
from pydl.cli._cluster import add_shard, add_worker_flags
from pydl.cli._text import add_layout_flags, add_train_text
from pydl.tasks import TrainedImageGenerator, TrainedLanguageModel, shard, train_image, train_lm, train_text
from pydl.tasks._corpus import TOKENIZERS
from pydl.tasks._image_models import NETWORKS


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # Any new flag could make an abbreviation ambiguous.

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _options_of(function: Callable[..., Any], parser: ArgumentParser) -> Callable[..., None]:
    """A way to add flags for `function`'s parameters, with its defaults shown in their help."""
    parameters = inspect.signature(function).parameters

    def add(flag: str, help: str, **settings: Any) -> None:
        default = parameters[flag.removeprefix("--").replace("-", "_")].default
        shown = help if default in (None, "") else f"{help} (default: {default})"
        parser.add_argument(flag, help=shown, default=SUPPRESS, **settings)

    return add


def _add_train_lm(parser: ArgumentParser) -> None:
    parser.add_argument(
        "train", metavar="TRAIN", help="a text file, plain or compressed: raw prose, or words split by spaces"
    )
    option = _options_of(train_lm, parser)
    option("--valid", "the validation text (default: 5%% of TRAIN, held out)", metavar="FILE")
    option("--tokenizer", "prose cuts punctuation off words and joins wrapped lines", choices=("auto", *TOKENIZERS))
    option("--softmax", "the output layer; auto takes a tree above 2,000 words", choices=("auto", "tree", "full"))
    option("--cell", "the recurrent cell", choices=("lstm", "gru"))
    option("--hidden", "the width of the embedding and of each layer", type=int, metavar="N")
    option("--layers", "the number of recurrent layers", type=int, metavar="N")
    option("--dropout", "the share of units dropped around each layer", type=float, metavar="P")
    option("--epochs", "passes over the text", type=int, metavar="N")
    option("--batch-size", "streams of text trained side by side", type=int, metavar="N")
    option("--lr", "the first learning rate of SGD (default: 20 for lstm, 10 for gru)", type=float, metavar="X")


def _add_train_image(parser: ArgumentParser) -> None:
    parser.add_argument("train", metavar="TRAIN", help="a folder of IDX files, an IDX file of images, or an .npz file")
    option = _options_of(train_image, parser)
    option("--valid", "the validation images (default: 5%% of TRAIN, held out)", metavar="FILE")
    option("--model", "a classifier, or DRAW to generate images", choices=NETWORKS)
    option("--epochs", "the most passes over the images", type=int, metavar="N")
    option("--batch-size", "images in a step (default: 100; 50 for draw)", type=int, metavar="N")
    option("--lr", "Adam's first learning rate", type=float, metavar="X")


def _add_run_flags(recipe: Callable[..., Any], parser: ArgumentParser) -> None:
    """Those that every kind of training takes."""
    parser.add_argument("--out", metavar="DIR", required=True, help="where to write the model, metrics and checkpoints")
    option = _options_of(recipe, parser)
    option("--seed", "decides the first weights, the order, dropout and the held-out part", type=int, metavar="N")
    option("--device", "where to train", metavar="D")
    option("--checkpoint-every", "also checkpoint every N steps, not only each minute and epoch", type=int, metavar="N")
    add_worker_flags(option)


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="pydl", description="Train and use models of text and images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="train a small language model and write text; needs no files and no network")

    tasks = commands.add_parser("train", help="train a model").add_subparsers(dest="task", required=True)
    _add_train_lm(tasks.add_parser("lm", help="a word-level language model"))
    text = tasks.add_parser("text", help="a classifier of texts, with one label each or several")
    add_train_text(text, _options_of(train_text, text))
    _add_train_image(tasks.add_parser("image", help="a classifier of small images, or a model that draws them"))
    recipes: dict[str, Callable[..., Any]] = {"lm": train_lm, "text": train_text, "image": train_image}
    for name, recipe in recipes.items():
        _add_run_flags(recipe, tasks.choices[name])
    sharding = commands.add_parser("shard", help="write examples as record shards, for data larger than memory")
    add_shard(sharding, _options_of(shard, sharding))

    evaluate = commands.add_parser("eval", help="measure a model on a file")
    predict = commands.add_parser("predict", help="print a classifier's labels for each example in a file")
    generate = commands.add_parser("generate", help="write text with a language model, or draw images with DRAW")
    for command in (evaluate, predict, generate):
        command.add_argument("folder", metavar="DIR", help="the --out folder of `pydl train`")
    evaluate.add_argument("file", metavar="FILE", help="the text or the images to measure")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    predict.add_argument("file", metavar="FILE", help="the examples, with labels or without")
    styles = predict.add_mutually_exclusive_group()
    for style, help in {"json": "print JSON Lines", "csv": "print CSV that is safe to open in a spreadsheet"}.items():
        styles.add_argument(f"--{style}", dest="style", action="store_const", const=style, help=help)
    for command in (evaluate, predict):
        command.add_argument("-k", type=int, default=SUPPRESS, metavar="N", help="take the N likeliest labels")
        add_layout_flags(command)
    option = _options_of(TrainedLanguageModel.generate, generate)
    option("--prompt", "the text to continue", metavar="TEXT")
    option("--words", "how many tokens to write", type=int, metavar="N")
    option("--temperature", "below 1 is safer, above 1 bolder; 0 takes the likeliest word", type=float, metavar="X")
    option("--seed", "makes the result repeatable", type=int, metavar="N")
    option = _options_of(TrainedImageGenerator.generate, generate)
    option("--out", "the PNG file for DRAW's images", metavar="FILE")
    option("--count", "how many images to draw", type=int, metavar="N")

    plot = commands.add_parser("plot", help="draw the learning curves of a run")
    plot.add_argument("folder", metavar="DIR", help="a folder with a metrics.jsonl")
    plot.add_argument("--out", metavar="FILE", help="a .png, .svg or .pdf file (default: DIR/curves.png)")

    commands.add_parser("info", help="show the version, instruction set, threads and devices")
    return parser
