"""The commands and their flags."""

from argparse import SUPPRESS, ArgumentParser
from typing import Any, NoReturn

from pydl import __version__
from pydl.cli._flags import ENCODING_HELP, add_layout_flags, options_of
from pydl.cli._run import add_run
from pydl.cli._train_flags import add_train
from pydl.tasks import TrainedImageGenerator, TrainedLanguageModel, shard
from pydl.tasks._shard import KINDS


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # Any new flag could make an abbreviation ambiguous.
        super().__init__(allow_abbrev=False, argument_default=SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def threshold(text: str) -> float | str:
    """argparse names this function when it refuses a value."""
    return text if text == "auto" else float(text)


def _add_shard(parser: ArgumentParser) -> None:
    option = options_of(shard, parser)
    option("file", "labelled texts or images, as `pydl train` takes them", metavar="FILE")
    option("--out", "where to write the shards", metavar="DIR", required=True)
    option("--kind", "what FILE holds; auto takes .npz and IDX names for images", choices=KINDS)
    option("--split", "the images to take where there are both (default: train)", choices=("train", "test"))
    option("--records-per-shard", "examples in each file but the last", type=int, metavar="N")
    option("--prefix", "the start of each file's name", metavar="NAME")
    add_layout_flags(parser)


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="pydl", description="Train and use models of text and images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="train a small language model and write text; needs no files and no network")
    add_train(commands.add_parser("train", help="train a model"))
    _add_shard(commands.add_parser("shard", help="write examples as record shards, for data larger than memory"))

    evaluate = commands.add_parser("eval", help="measure a model on a file")
    predict = commands.add_parser("predict", help="print the labels of each example in a file, or its words' tags")
    generate = commands.add_parser("generate", help="write text with a language model, or draw images with DRAW")
    score = commands.add_parser("score", help="print a language model's log-probability for each line of a file")
    export = commands.add_parser("export", help="write a trained model as an ONNX file")
    for command in (evaluate, predict, generate, score, export):
        command.add_argument("folder", metavar="DIR", help="the --out folder of `pydl train`, or a pretrained model")
    evaluate.add_argument("file", metavar="FILE", help="the text or the images to measure")
    evaluate.add_argument("--json", dest="style", action="store_const", const="json", help="print one JSON object")
    evaluate.add_argument("--report", action="store_true", help="add each label's figures and the commonest confusions")
    predict.add_argument("file", metavar="FILE", help="the examples, with labels or without; - is standard input")
    styles = predict.add_mutually_exclusive_group()
    for style, help in {"json": "print JSON Lines", "csv": "print CSV that is safe to open in a spreadsheet"}.items():
        styles.add_argument(f"--{style}", dest="style", action="store_const", const=style, help=help)
    for command in (evaluate, predict):
        command.add_argument("-k", type=int, metavar="N", help="take the N likeliest labels")
        help = "give a text the labels that are at least this probable; auto is what training chose"
        command.add_argument("--threshold", type=threshold, metavar="P", help=help)
        add_layout_flags(command)
    score.add_argument("file", metavar="FILE", help="the lines to score; - is standard input")
    score.add_argument("--encoding", metavar="NAME", help=ENCODING_HELP)
    for command in (evaluate, score, generate):
        help = "let a language model favour words that came earlier in like contexts"
        command.add_argument("--cache", action="store_true", help=help)
    option = options_of(TrainedLanguageModel.generate, generate)
    option("--prompt", "the text to continue", metavar="TEXT")
    option("--words", "how many tokens to write", type=int, metavar="N")
    option("--temperature", "below 1 is safer, above 1 bolder; 0 takes the likeliest word", type=float, metavar="X")
    option("--top-k", "choose only among the N likeliest words", type=int, metavar="N")
    option("--top-p", "choose only among the fewest words that together have this probability", type=float, metavar="P")
    option("--seed", "makes the result repeatable", type=int, metavar="N")
    option = options_of(TrainedImageGenerator.generate, generate)
    option("--out", "the PNG file for DRAW's images", metavar="FILE")
    option("--count", "how many images to draw", type=int, metavar="N")
    export.add_argument("out", metavar="OUT.onnx", help="the file to write")

    quantize = commands.add_parser("quantize", help="write a smaller, quicker copy of a model, with 8-bit weights")
    quantize.add_argument("folder", metavar="DIR", help="the --out folder of `pydl train`")
    quantize.add_argument("--out", metavar="DIR", required=True, help="the folder for the copy")

    plot = commands.add_parser("plot", help="draw the learning curves of a run")
    plot.add_argument("folder", metavar="DIR", help="a folder with a metrics.jsonl")
    plot.add_argument("--out", metavar="FILE", help="a .png, .svg or .pdf file (default: DIR/curves.png)")

    add_run(commands.add_parser("run", help="run a PyTorch script, with `torch` meaning pydl"))
    commands.add_parser("info", help="show the version, instruction set, threads and devices")
    return parser
