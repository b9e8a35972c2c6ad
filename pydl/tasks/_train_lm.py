"""From a text file to a trained language model."""

import json
import logging
import math
import os
import tempfile
from pathlib import Path

import numpy as np

from pydl._core.device import backend_for
from pydl._core.ops.creation import tensor
from pydl.errors import ArgumentError, FileAccessError, FileFormatError, TrainingError
from pydl.io._files import PathArgument, naming, write_atomically
from pydl.models import LanguageModel
from pydl.nn import Linear
from pydl.nn._tree import Tree
from pydl.tasks._context_vectors import context_vectors
from pydl.tasks._corpus import Corpus, Tokens, corpus_of, read_corpus
from pydl.tasks._language_model import MODEL_FILE, Settings, TrainedLanguageModel, load, own_random_numbers, perplexity
from pydl.tasks._token_batches import TokenBatches, TrainingBatches, next_word_loss
from pydl.train import Trainer, TrainerConfig

logger = logging.getLogger("pydl")

METRICS_FILE = "metrics.jsonl"
LARGEST_FULL_SOFTMAX = 2000  # For softmax="auto". Up to here a tree saves little time.
DEFAULT_RATES = {"lstm": 20.0, "gru": 10.0}
GRADIENT_CLIPPING = 0.25
ANNEALING = 4  # The rate is divided by this after an epoch that is not the best so far.
HOPELESS_LOSS = 50  # This much above a uniform guess's, training has diverged.
HELD_OUT_BLOCKS, BLOCKS = 5, 100


def _hold_out(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Whole blocks from anywhere in the text, so that they keep their context and cover its range."""
    blocks = np.array_split(corpus.tokens, min(BLOCKS, len(corpus.tokens)))
    count = max(len(blocks) * HELD_OUT_BLOCKS // BLOCKS, 1)
    chosen = set(np.random.default_rng(seed).permutation(len(blocks))[:count])
    kept = np.concatenate([block for number, block in enumerate(blocks) if number not in chosen])
    held_out = np.concatenate([blocks[number] for number in sorted(chosen)])
    return corpus_of(corpus.vocabulary.words, kept), corpus_of(corpus.vocabulary.words, held_out)


def _prepare_folder(folder: Path) -> None:
    """A folder that cannot be written is found before the work, not after."""
    with naming(folder, "write"):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def _new_model(settings: Settings, tokens: Tokens, batches: TrainingBatches, seed: int) -> LanguageModel:
    """A network whose output layer starts as the unigram distribution."""
    size, tree = len(batches.counts), None
    if settings.softmax == "tree":
        tree = Tree.from_counts(batches.counts, context_vectors(tokens, size, seed))
    model = settings.build(size, tree)
    if isinstance(model.output, Linear) and model.output.bias is not None:
        model.output.bias.detach().copy_(tensor(np.log(batches.counts.clip(0.5) / len(tokens))))
    return model


def _check_options(softmax: str, cell: str, dropout: float, lr: float | None, seed: int, **sizes: int) -> None:
    if softmax not in ("auto", "tree", "full"):
        raise ArgumentError(f"`softmax` must be 'auto', 'tree' or 'full', not {softmax!r}.")
    if cell not in DEFAULT_RATES:
        raise ArgumentError(f"`cell` must be 'lstm' or 'gru', not {cell!r}.")
    if not 0 <= dropout < 1:
        raise ArgumentError(f"`dropout` must be at least 0 and below 1, not {dropout}.")
    if lr is not None and not 0 < lr < math.inf:
        raise ArgumentError(f"`lr` must be positive, not {lr}.")
    if seed < 0:
        raise ArgumentError(f"`seed` must not be negative, but it is {seed}.")
    for name, size in sizes.items():
        if size < 1:
            raise ArgumentError(f"`{name}` must be at least 1, not {size}.")


def _train_and_keep_best(
    trainer: Trainer, result: TrainedLanguageModel, sets: tuple[TokenBatches, ...], folder: Path
) -> None:
    best, lines = math.inf, []
    hopeless = math.log(len(result.vocabulary)) + HOPELESS_LOSS
    for row in trainer.train(*sets):
        if not row["valid_loss"] < hopeless:
            raise TrainingError(f"Training diverged in epoch {trainer.epoch}. Try a lower learning rate.")
        (group,) = trainer.optimizer.param_groups
        row |= {"valid_perplexity": perplexity(row["valid_loss"]), "learning_rate": group["lr"]}
        if row["valid_loss"] < best:
            best, outcome = row["valid_loss"], "saved"
            result._save(folder)
        else:
            group["lr"] /= ANNEALING
            outcome = f"no better, so the learning rate falls to {group['lr']:.3g}"
        logger.info("validation perplexity %.1f: %s", row["valid_perplexity"], outcome)
        lines.append(json.dumps({**row, "epoch": trainer.epoch}).encode() + b"\n")
        write_atomically(folder / METRICS_FILE, lines)


def train_lm(
    train: PathArgument,
    out: PathArgument,
    *,
    valid: PathArgument | None = None,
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
    progress: bool = True,
) -> TrainedLanguageModel:
    """Train a word-level language model on the text file `train`, and return the one from the best epoch.

    `out` gets model.safetensors after every best epoch, and metrics.jsonl with a row for each. Without `valid`,
    a seeded 5% of `train` is held out. `lr` is for SGD; it defaults to 20 for an LSTM and 10 for a GRU.
    """
    _check_options(softmax, cell, dropout, lr, seed, hidden=hidden, layers=layers, epochs=epochs, batch_size=batch_size)
    backend_for(device)
    folder = Path(out)
    if os.path.exists(folder / MODEL_FILE):
        raise FileAccessError(f"{folder}: it already holds a model. Choose another folder, or delete {MODEL_FILE}.")
    text = read_corpus(train)
    (vocabulary, tokens), valid_text = _hold_out(text, seed) if valid is None else (text, read_corpus(valid))
    valid_tokens = valid_text.in_terms_of(vocabulary)
    if len(tokens) < 2:
        raise FileFormatError(f"{os.fspath(train)}: the text is too short to train on.")
    _prepare_folder(folder)

    if softmax == "auto":
        softmax = "tree" if len(vocabulary) > LARGEST_FULL_SOFTMAX else "full"
    network = f"{layers}x{hidden} {cell.upper()}, {softmax} softmax"
    logger.info(f"{len(tokens):,} tokens, {len(vocabulary):,} words; {network}")
    settings = Settings(softmax, cell, hidden, layers, dropout)
    sets = TrainingBatches(tokens, vocabulary, batch_size, seed), TokenBatches.for_evaluation(valid_tokens, vocabulary)
    config = TrainerConfig(
        method="sgd",
        learning_rate=DEFAULT_RATES[cell] if lr is None else lr,
        max_epochs=epochs,
        gradient_clipping=GRADIENT_CLIPPING,
        progress=progress,
    )
    with own_random_numbers(seed):
        model = _new_model(settings, tokens, sets[0], seed).to(device)
        trainer = Trainer(model, next_word_loss, config)
        _train_and_keep_best(trainer, TrainedLanguageModel(model, vocabulary, settings), sets, folder)
    return load(folder)
