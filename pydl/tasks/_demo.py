"""A language model from nothing but Python's own documentation."""

import re
import tempfile
from pathlib import Path

from pydl.errors import MissingFileError
from pydl.tasks._lm.train import train_lm
from pydl.tasks._lm.trained import TrainedLanguageModel

MARKUP = re.compile('["*\u201c\u201d]')


def _paragraphs() -> list[str]:
    """The prose of the help topics, each paragraph once: many are repeated, and would leak into validation."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise MissingFileError("The demo's text is Python's pydoc_data module, which this Python lacks.") from None
    blocks = (block for _, topic in sorted(topics.items()) for block in topic.split("\n\n"))
    prose = (block for block in blocks if block.rstrip().endswith(".") and not re.search(r">>>|::=|\|", block))
    return list(dict.fromkeys(" ".join(MARKUP.sub("", block).split()) for block in prose))


def demo(*, progress: bool = True) -> TrainedLanguageModel:
    """Train a small language model on the English in `pydoc_data.topics`. It needs no files and no network."""
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "topics.txt")
        text.write_text("\n".join(_paragraphs()), encoding="utf-8")
        return train_lm(text, folder, tokenizer="prose", softmax="tree", progress=progress)
