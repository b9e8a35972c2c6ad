"""Recognise digits on several workers, and carry on when some are lost.

    python digits.py prepare MNIST SHARDS    # MNIST is a folder with the four IDX files
    python digits.py train SHARDS RUN --workers 2 [--address auto]

On a cluster, every node must see SHARDS at the same path. If `train` is killed, the same command goes on.
"""

from argparse import Namespace
from typing import Any

from commands import run

import pydl
from pydl.io import ShardBatches, convert, read_images
from pydl.models import ImageCNN
from pydl.nn import functional as F


def prepare(arguments: Namespace) -> None:
    for split, records_per_shard in {"train": 8192, "test": 512}.items():
        pixels, labels = read_images(arguments.data, split)
        paths = convert(arguments.shards, zip(pixels, labels, strict=True), records_per_shard, split)
        print(f"{split}: {len(pixels):,} images in {len(paths)} shards")


def loss(model: ImageCNN, pixels: pydl.Tensor, labels: pydl.Tensor) -> dict[str, Any]:
    logits = model(pixels.float() / 255)
    return {"loss": F.cross_entropy(logits, labels), "accuracy": (logits.argmax(1) == labels).float().mean()}


def train(arguments: Namespace) -> None:
    pydl.manual_seed(0)
    trainer = pydl.Trainer(
        ImageCNN(),
        loss,
        learning_rate=0.002,
        max_epochs=arguments.epochs,
        workers=arguments.workers,
        address=arguments.address,
        checkpoint_dir=arguments.run,
        checkpoint_seconds=30,
    )
    batches = ShardBatches(arguments.shards, 128, prefix="train", shuffle=True)
    history = trainer.run(batches, test_set=ShardBatches(arguments.shards, 256, prefix="test"))
    pydl.save(trainer.model.state_dict(), arguments.run / "weights.safetensors")
    print(f"test accuracy: {history[-1]['test_accuracy']:.4f}")


if __name__ == "__main__":
    run(__doc__.partition("\n")[0], prepare, train, epochs=3)
