"""Tell good reviews from bad ones on several workers, and carry on when some are lost.

    python sentiment.py prepare IMDB SHARDS    # IMDB is a folder with train/ and test/, each with neg/ and pos/
    python sentiment.py train SHARDS RUN --workers 2 [--address auto]

On a cluster, every node must see SHARDS at the same path. If `train` is killed, the same command goes on.
"""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from commands import run

import pydl
from pydl.io import ShardBatches, convert, read_shards
from pydl.models import StackedLSTM, TextCNN
from pydl.nn import functional as F

WORDS = 20_000  # The commonest. One more id stands for all the others.
NETWORKS = {"cnn": TextCNN, "lstm": StackedLSTM}


def reviews(folder: Path) -> Iterator[tuple[list[str], int]]:
    """The words of each, and 1 if it is good. Bad and good ones take turns."""
    for pair in zip_longest(*(sorted((folder / label).glob("*.txt")) for label in ("neg", "pos"))):
        for label, path in enumerate(pair):
            if path is not None:
                yield re.findall(r"[\w']+", path.read_text("utf-8").lower().replace("<br />", " ")), label


def prepare(arguments: Namespace) -> None:
    counts = Counter(word for words, _ in reviews(arguments.data / "train") for word in words)
    ids = {word: number for number, (word, _) in enumerate(counts.most_common(WORDS))}
    convert(arguments.shards, ids, prefix="vocabulary")
    for split in ("train", "test"):
        samples = (
            (np.array([ids.get(word, len(ids)) for word in words], np.int32), label)
            for words, label in reviews(arguments.data / split)
        )
        print(f"{split}: {len(convert(arguments.shards, samples, 1000, split))} shards")


def collate(samples: list[Any]) -> tuple[Any, ...]:
    """The labels come first, since the trainer counts examples in a batch's first item."""
    texts, labels = zip(*samples, strict=True)
    return np.array(labels), np.array([len(text) for text in texts]), np.concatenate(texts)


def loss(model: Any, labels: pydl.Tensor, lengths: pydl.Tensor, tokens: pydl.Tensor) -> dict[str, Any]:
    logits = model.output(model(tokens, lengths))
    return {"loss": F.cross_entropy(logits, labels), "accuracy": (logits.argmax(1) == labels).float().mean()}


def train(arguments: Namespace) -> None:
    pydl.manual_seed(0)
    trainer = pydl.Trainer(
        NETWORKS[arguments.model](1 + sum(1 for _ in read_shards(arguments.shards, "vocabulary")), 2),
        loss,
        learning_rate=0.002,
        gradient_clipping=5,
        max_epochs=arguments.epochs,
        workers=arguments.workers,
        address=arguments.address,
        checkpoint_dir=arguments.run,
        checkpoint_seconds=30,
    )
    batches = ShardBatches(arguments.shards, 100, prefix="train", shuffle=True, collate_fn=collate)
    history = trainer.run(batches, test_set=ShardBatches(arguments.shards, 100, prefix="test", collate_fn=collate))
    pydl.save(trainer.model.state_dict(), arguments.run / "weights.safetensors")
    print(f"test accuracy: {history[-1]['test_accuracy']:.4f}")


if __name__ == "__main__":
    run(__doc__.partition("\n")[0], prepare, train, epochs=2, models=list(NETWORKS))
