"""From a text file to a trained language model."""

import logging
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np

from pydl._core.ops.creation import tensor
from pydl._nested import digest
from pydl.errors import FileFormatError, TrainingError
from pydl.io._files import PathArgument
from pydl.io._streams import name_of
from pydl.models import LanguageModel
from pydl.nn import Linear
from pydl.nn._tree import Tree
from pydl.tasks._lm.batches import TokenBatches, TrainingBatches, next_word_loss
from pydl.tasks._lm.context_vectors import context_vectors
from pydl.tasks._lm.corpus import TOKENIZERS, Corpus, Text, Tokens, corpus_of, read_corpus, retokenised, tokenizer_for
from pydl.tasks._lm.settings import Settings
from pydl.tasks._lm.trained import MODEL_VERSION, TrainedLanguageModel, perplexity
from pydl.tasks._loading import load
from pydl.tasks._resuming import model_version, saved_facts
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
HELD_OUT_BLOCKS, BLOCKS = 5, 100


def _hold_out(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Whole blocks from anywhere in the text, so that they keep their context and cover its range.

    The training part takes over the memory of `corpus`, which must not be used afterwards.
    """
    blocks = np.array_split(corpus.tokens, min(BLOCKS, len(corpus.tokens)))
    count = max(len(blocks) * HELD_OUT_BLOCKS // BLOCKS, 1)
    chosen = set(np.random.default_rng(seed).permutation(len(blocks))[:count])
    held_out, size = np.concatenate([blocks[number] for number in sorted(chosen)]), 0
    for block in (block for number, block in enumerate(blocks) if number not in chosen):
        corpus.tokens[size : size + len(block)] = block
        size += len(block)
    return corpus_of(corpus.vocabulary.words, corpus.tokens[:size]), corpus_of(corpus.vocabulary.words, held_out)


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

    `tokenizer` is "whitespace" for a text that is tokenised already, "prose" for a raw one, or "auto" to tell.

    `out` also gets a checkpoint every minute, epoch and `checkpoint_every` steps. The same call goes on from there.
    """
    check_choice("tokenizer", tokenizer, ("auto", *TOKENIZERS))
    check_choice("softmax", softmax, SOFTMAXES)
    check_choice("cell", cell, DEFAULT_RATES)
    check_counts(hidden=hidden, layers=layers, epochs=epochs, batch_size=batch_size)
    check_numbers(lr=lr, seed=seed, dropout=dropout, checkpoint_every=checkpoint_every)
    check_run(folder := Path(out), device, workers, address)
    text, saved = read_corpus(train, encoding=encoding), saved_facts(folder)
    data, version = digest(["\n".join(text.vocabulary.words), text.tokens]), model_version(saved, MODEL_VERSION)
    if tokenizer == "auto":
        tokenizer = saved["tokenizer"] if version == 1 and saved.get("tokenizer") in TOKENIZERS else tokenizer_for(text)
    text = retokenised(text, tokenizer, version)
    if valid is None:
        (vocabulary, tokens), valid_text = _hold_out(text, seed)
    else:
        (vocabulary, tokens), valid_text = text, read_corpus(valid, tokenizer, encoding, version)
    valid_tokens = valid_text.in_terms_of(vocabulary)
    del text, valid_text
    if len(tokens) < 2:
        raise FileFormatError(f"{name_of(train)}: the text is too short to train on.")
    prepare_folder(folder)

    softmax = softmax_for(softmax, len(vocabulary))
    network = f"{layers}x{hidden} {cell.upper()}, {softmax} softmax"
    logger.info(f"{len(tokens):,} tokens, {len(vocabulary):,} words, by the {tokenizer} tokenizer; {network}")
    settings = Settings(softmax, cell, hidden, layers, float(dropout), tokenizer)
    sets = TrainingBatches(tokens, vocabulary, batch_size, seed), TokenBatches.for_evaluation(valid_tokens, vocabulary)
    rate = DEFAULT_RATES[cell] if lr is None else lr
    texts = {"text": digest([vocabulary.words, tokens]), "validation text": digest(valid_tokens)}
    sets[0].fingerprint = {"data": data, "model version": version, "seed": seed, "tokenizer": tokenizer}
    sets[0].fingerprint |= {"has own validation set": valid is not None, **texts, **asdict(settings)}
    sets[0].fingerprint |= {"batch size": batch_size, "lr": float(rate)}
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
            TrainedLanguageModel(model, vocabulary, settings, version),
        )
        trainer.add_epoch_callback(lambda trainer: _anneal(trainer, len(vocabulary)))
        train_into(folder, trainer, sets, lambda: result._save(folder))
    best: TrainedLanguageModel = load(folder)
    return best
