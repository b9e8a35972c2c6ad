"""From a text file to a trained language model."""

import logging
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np

from pydl._core.ops.creation import tensor
from pydl.errors import TrainingError
from pydl.io._files import PathArgument
from pydl.models import LanguageModel
from pydl.nn import Linear
from pydl.nn._tree import Tree
from pydl.tasks._lm.batches import TokenBatches, TrainingBatches, next_word_loss
from pydl.tasks._lm.context_vectors import context_vectors
from pydl.tasks._lm.corpus import Text, Tokens
from pydl.tasks._lm.settings import Settings
from pydl.tasks._lm.trained import TrainedLanguageModel, perplexity
from pydl.tasks._lm.training_text import read_training_text
from pydl.tasks._loading import load
from pydl.tasks._runs import (
    SOFTMAXES,
    check_choice,
    check_counts,
    check_numbers,
    check_run,
    own_random_numbers,
    prepare_folder,
    run_config,
    softmax_for,
    train_into,
)
from pydl.train import Trainer

logger = logging.getLogger("pydl")

DEFAULT_RATES = {"lstm": 20.0, "gru": 10.0}
GRADIENT_CLIPPING = 0.25
ANNEALING = 4  # The rate is divided by this after an epoch that is not the best so far.
HOPELESS_LOSS = 50  # This much above a uniform guess's, training has diverged.


def _new_model(settings: Settings, tokens: Tokens, batches: TrainingBatches, seed: int) -> LanguageModel:
    """A network whose output layer starts as the unigram distribution."""
    size, tree = len(batches.counts), None
    if settings.softmax == "tree":
        tree = Tree.from_counts(batches.counts, context_vectors(tokens, size, seed))
    model = settings.build(size, tree)
    if isinstance(model.output, Linear) and model.output.bias is not None:
        model.output.bias.detach().copy_(tensor(np.log(batches.counts.clip(0.5) / len(tokens))))
    return model


def _anneal(trainer: Trainer, vocabulary_size: int) -> None:
    row = trainer.history[-1]
    if not row["valid_loss"] < math.log(vocabulary_size) + HOPELESS_LOSS:
        raise TrainingError(f"Training diverged in epoch {trainer.epoch}. Try a lower learning rate.")
    row |= {"valid_perplexity": perplexity(row["valid_loss"]), "learning_rate": trainer.learning_rate}
    outcome = "the best so far"
    if trainer.best_epoch != trainer.epoch:
        trainer.scale_learning_rate(1 / ANNEALING)
        outcome = f"no better, so the learning rate falls to {trainer.learning_rate:.3g}"
    logger.info("validation perplexity %.1f: %s", row["valid_perplexity"], outcome)


def train_lm(
    train: Text,
    out: PathArgument,
    *,
    valid: Text | None = None,
    encoding: str | None = None,
    tokenizer: str = "auto",
    max_words: int | None = None,
    softmax: str = "auto",
    cell: str = "lstm",
    hidden: int = 200,
    layers: int = 2,
    dropout: float = 0.2,
    epochs: int = 6,
    batch_size: int = 20,
    lr: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    checkpoint_every: int | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> TrainedLanguageModel:
    """Train a word-level language model on a text file or a list of lines, and return the one from the best epoch.

    `out` gets model.safetensors after every best epoch, and metrics.jsonl with a row for each. Without `valid`,
    a seeded 5% of `train` is held out. `lr` is for SGD; it defaults to 20 for an LSTM and 10 for a GRU.

    `tokenizer` is "whitespace" for a text that is tokenised already, "prose" for a raw one, "subword" for pieces
    of words, or "auto" to tell. The vocabulary keeps at most `max_words` tokens, the commonest.

    `out` also gets a checkpoint every minute, epoch and `checkpoint_every` steps. The same call goes on from there.
    """
    check_choice("softmax", softmax, SOFTMAXES)
    check_choice("cell", cell, DEFAULT_RATES)
    check_counts(hidden=hidden, layers=layers, epochs=epochs, batch_size=batch_size)
    check_numbers(lr=lr, seed=seed, dropout=dropout, checkpoint_every=checkpoint_every)
    check_run(folder := Path(out), device, workers, address)
    codec, tokens, valid_tokens, facts = read_training_text(
        train, valid, folder, encoding=encoding, tokenizer=tokenizer, max_words=max_words, seed=seed
    )
    vocabulary, tokenizer = codec.vocabulary, codec.tokenizer
    prepare_folder(folder)

    softmax = softmax_for(softmax, len(vocabulary))
    network = f"{layers}x{hidden} {cell.upper()}, {softmax} softmax"
    logger.info(f"{len(tokens):,} tokens, {len(vocabulary):,} words, by the {tokenizer} tokenizer; {network}")
    settings = Settings(softmax, cell, hidden, layers, float(dropout), tokenizer)
    sets = TrainingBatches(tokens, vocabulary, batch_size, seed), TokenBatches.for_evaluation(valid_tokens, vocabulary)
    rate = DEFAULT_RATES[cell] if lr is None else lr
    sets[0].fingerprint = facts | asdict(settings) | {"batch size": batch_size, "lr": float(rate)}
    config = run_config(
        folder,
        method="sgd",
        learning_rate=rate,
        gradient_clipping=GRADIENT_CLIPPING,
        max_epochs=epochs,
        patience=None,
        checkpoint_every=checkpoint_every,
        batch_dim=1,
        progress=progress,
        workers=workers,
        address=address,
    )
    with own_random_numbers(seed):
        model = _new_model(settings, tokens, sets[0], seed).to(device)
        trainer, result = (
            Trainer(model, next_word_loss, config),
            TrainedLanguageModel(model, vocabulary, settings, codec.version),
        )
        trainer.add_epoch_callback(lambda trainer: _anneal(trainer, len(vocabulary)))
        train_into(folder, trainer, sets, lambda: result._save(folder))
    best: TrainedLanguageModel = load(folder)
    return best
