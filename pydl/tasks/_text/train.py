"""From a file of labelled texts to a trained classifier."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import tensor
from pydl._nested import digest
from pydl.errors import ArgumentError, FileFormatError
from pydl.io import TextLayout
from pydl.io._examples.reader import Examples, Source
from pydl.io._files import PathArgument
from pydl.io._layout import shown
from pydl.io._streams import name_of
from pydl.models import BagOfNgrams, TextClassifier
from pydl.nn._tree import Tree
from pydl.optim import Adam
from pydl.tasks._resuming import model_version, saved_facts
from pydl.tasks._runs import (
    SOFTMAXES,
    check_choice,
    check_numbers,
    check_run,
    has_checkpoint,
    own_random_numbers,
    prepare_folder,
    run_config,
    softmax_for,
    train_into,
)
from pydl.tasks._text.batches import TextBatches, label_loss, split_texts
from pydl.tasks._text.linear.run import check_folder, train_linear
from pydl.tasks._text.texts import Features, Ragged, Texts, naive_bayes_ratios, spelled_one_way, tokenised
from pydl.tasks._text.trained import (
    MAX_NGRAMS,
    MODEL_VERSION,
    MODELS,
    Settings,
    TrainedTextClassifier,
    check_labels_known,
)
from pydl.tasks._text.warm_start import WarmStart
from pydl.train import Controller, Trainer

logger = logging.getLogger("pydl")

MAX_EMBEDDING_SIZE = 1 << 26  # In numbers: with Adam's moments and a gradient, about 1 GiB.
FEWEST_TO_HOLD_OUT, FEWEST_TO_PRUNE = 50, 1000
FEWEST_STEPS, MOST_EPOCHS = 400, 30  # A small set gets smaller batches and more epochs, or it would barely be learnt.
PATIENCE = 3
FEW_LABELS = 20


class Recipe(NamedTuple):
    epochs: int
    batch_size: int
    lr: float
    hidden: int
    dropout: float
    min_count: int
    upper_rate: float = 0.4  # The other layers' share of the embedding's rate, whose rows are seldom updated.


def _recipe(model: str, label_count: int) -> Recipe:
    if model == "cnn":
        return Recipe(epochs=2, batch_size=50, lr=0.004, hidden=128, dropout=0, min_count=5, upper_rate=1)
    if model == "lstm":
        return Recipe(epochs=2, batch_size=32, lr=0.01, hidden=64, dropout=0.2, min_count=5, upper_rate=0.6)
    # A bag is linear, so width beyond the number of labels adds nothing, and a narrow one cannot spare units.
    hidden = min(2 * max(label_count, 2), 128)
    epochs = 3 if label_count <= 2 else 5
    return Recipe(epochs, batch_size=64, lr=0.1, hidden=hidden, dropout=round(0.7 * hidden / 128, 1), min_count=2)


class _LinearDecay(Controller):
    def __init__(self, steps: int) -> None:
        self._steps = steps

    def after_step(self, trainer: Trainer) -> None:
        for group in trainer.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * max(1 - trainer.step / self._steps, 0)

    def _settings(self) -> list[object]:
        return []  # A finished run may be given more epochs.


def _hold_out(texts: Texts, seed: int, name: str, version: int) -> tuple[Texts, Texts]:
    """5%, or up to 10% of a small set. Each label keeps an example to be learnt from."""
    order = np.random.default_rng(seed).permutation(texts.size)
    shuffled = texts.labels.only(order)
    _, firsts = np.unique(shuffled.joined(), return_index=True)
    spare = np.delete(order, np.searchsorted(np.cumsum(shuffled.lengths), firsts, side="right"))
    if texts.size < FEWEST_TO_HOLD_OUT or not len(spare):
        logger.warning("%s: too few examples to hold any out, so validation is on the training set.", name)
        return texts, texts
    if version > 1:  # The first spare texts have only labels that came before them, which are the common ones.
        spare = spare[::-1]
    is_held = np.zeros(texts.size, bool)
    is_held[spare[: min(max(texts.size // 20, min(texts.size // 10, 200)), 10_000)]] = True
    return texts.only(np.flatnonzero(~is_held)), texts.only(np.flatnonzero(is_held))


def _log_count_ratios(tokens: Ragged, labels: Ragged, size: int) -> NDArray[np.float64]:
    counts, firsts = np.ones((2, size)), labels.values[labels.starts]
    for label in range(2):
        rows = np.flatnonzero(firsts == label)
        for part in np.array_split(rows, 1 + int(tokens.lengths[rows].sum()) // max(4 * size, 1 << 20)):
            counts[label] += np.bincount(tokens.only(part).joined(), minlength=size)
    return naive_bayes_ratios(counts)


def _new_model(settings: Settings, size: int, tokens: Ragged, labels: Ragged, label_count: int) -> TextClassifier:
    """A network that starts by predicting each label as often as it occurs."""
    counts = np.bincount(labels.joined(), minlength=label_count)
    network = settings.build(size, Tree.from_counts(counts) if settings.softmax == "tree" else label_count)
    if settings.softmax == "full" and network.output.bias is not None:
        network.output.bias.detach().copy_(tensor(np.log(counts / counts.max())))
    if isinstance(network, BagOfNgrams) and label_count == 2:
        network.importance.copy_(tensor(_log_count_ratios(tokens, labels, size)))
    return network


def _optimizer(network: TextClassifier, rate: float, upper_rate: float) -> Adam:
    groups = []
    for is_embedding, lr in ((True, rate), (False, upper_rate * rate)):
        chosen = [each for name, each in network.named_parameters() if name.startswith("embedding.") == is_embedding]
        groups.append({"params": chosen, "lr": lr, "initial_lr": lr})
    return Adam(groups)


def _warn_of_singles(counts: dict[str, int], name: str) -> None:
    """A wrong column has many labels that come once. Among a few classes, one is likely a total or an error cell."""
    singles = [label for label, count in counts.items() if count == 1]
    if 2 * len(singles) > sum(counts.values()):
        logger.warning("%s: most texts have a label of their own (%s). Is that the right column?", name, shown(singles))
    elif singles and len(counts) <= FEW_LABELS:
        logger.warning("%s: these labels come only once, and may be stray cells: %s.", name, shown(singles))


def _read_sets(
    train: Examples, valid: Source | None, version: int, known: list[str]
) -> tuple[Texts, Texts | None, list[str]]:
    """The training texts, any validation texts, and the labels: those `known`, and then the commonest first."""
    texts, name = spelled_one_way(tokenised(train, version), train.found.label_match, train.name), train.name
    if not len(texts.words.values):
        raise FileFormatError(f"{name}: it has labels ({shown(texts.label_names)}) but no words.")
    counts = np.bincount(texts.labels.values).tolist()
    labels = [label for _, label in sorted(zip((-count for count in counts), texts.label_names, strict=True))]
    labels = list(dict.fromkeys([*known, *labels]))
    if len(labels) == 1:
        logger.warning("%s: its only label is %s, so the model will always predict that.", name, shown(labels))
    elif texts.size >= FEWEST_TO_HOLD_OUT:
        _warn_of_singles(dict(zip(texts.label_names, counts, strict=True)), name)
    if valid is None:
        return texts, None, labels
    valid_texts = tokenised(Examples(valid, train.layout, True, set(labels), train.found), version)
    unknown = sorted(set(valid_texts.label_names) - set(labels))
    check_labels_known(unknown, len(unknown) < len(valid_texts.label_names), labels, name_of(valid))
    return texts, valid_texts, labels


def _chosen_model(model: str, folder: Path, network_options: list[str]) -> str:
    """`network_options` names those given that only a network has."""
    if model == "auto":
        return "bag" if network_options or has_checkpoint(folder) else "linear"
    if model == "linear" and network_options:
        raise ArgumentError(
            f"`{network_options[0]}` is for a network, not the model 'linear'. Leave it out, or take 'bag'."
        )
    return model


def train_text(
    train: Source,
    out: PathArgument,
    *,
    valid: Source | None = None,
    layout: TextLayout | None = None,
    model: str = "bag",
    init: PathArgument | None = None,
    softmax: str = "auto",
    ngrams: int | None = None,
    min_count: int | None = None,
    hidden: int | None = None,
    dropout: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    checkpoint_every: int | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> TrainedTextClassifier:
    """Train a classifier on the labelled texts in `train`, and return it: for a network, from its best epoch.

    `train` and `valid` are paths, or the data: a DataFrame, (texts, labels), or a list of (text, label).
    `init` is the folder of a trained network to go on from, which decides the model.
    Options left as None are chosen from the model and the data; docs/text-classification.md says how. `out` gets
    model.safetensors, metrics.jsonl and checkpoints, from which the same call goes on.
    """
    sizes = {"ngrams": ngrams, "min_count": min_count, "hidden": hidden, "epochs": epochs, "batch_size": batch_size}
    check_choice("model", model, MODELS)
    check_choice("softmax", softmax, SOFTMAXES)
    check_numbers(lr=lr, seed=seed, dropout=dropout, checkpoint_every=checkpoint_every, **sizes)
    given = {"hidden": hidden, "dropout": dropout, "epochs": epochs, "batch_size": batch_size, "lr": lr}
    given |= {"checkpoint_every": checkpoint_every, "workers": workers}
    is_given = {name: value is not None for name, value in given.items()} | {"address": address is not None}
    is_given |= {"softmax": softmax != "auto", "device": str(device) != "cpu", "init": init is not None}
    model = _chosen_model(model, folder := Path(out), [name for name in is_given if is_given[name]])
    start = None
    if init is not None:
        start = WarmStart(init, model=None if model == "bag" else model, softmax=softmax, ngrams=ngrams, hidden=hidden)
        model, softmax, hidden = start.settings.model, start.settings.softmax, start.settings.hidden
        ngrams, dropout = start.settings.ngrams or None, start.settings.dropout if dropout is None else dropout
    if ngrams is not None and (model not in ("bag", "linear") or ngrams > MAX_NGRAMS):
        raise ArgumentError(f"`ngrams` is for the models 'bag' and 'linear' only, and at most {MAX_NGRAMS}.")
    if model == "linear":
        check_folder(folder)
    else:
        check_run(folder, device, workers, address)
    version = start.version if start else model_version(saved_facts(folder), MODEL_VERSION)
    known = start.labels if start else []
    as_begun = TextLayout(label_match=start.label_match if start else None)
    if version == 1:  # To it, "a,b" was one label, and "Ab" was not "ab".
        as_begun = TextLayout(label_separator="none", label_match="exact")
    examples = Examples(train, layout, True, set(known), as_begun)
    texts, valid_texts, labels = _read_sets(examples, valid, version, known)
    prepare_folder(folder)
    if model == "linear":
        return train_linear(folder, examples, texts, valid_texts, labels, ngrams, min_count, seed, progress)

    texts, valid_texts = (texts, valid_texts) if valid_texts else _hold_out(texts, seed, examples.name, version)
    recipe = _recipe(model, len(labels))
    softmax = softmax_for(softmax, len(labels))
    longest, dropout = (ngrams or 2) if model == "bag" else 0, recipe.dropout if dropout is None else dropout
    settings = Settings(model, softmax, longest, hidden or recipe.hidden, float(dropout))
    min_count = min_count or min(recipe.min_count, 1 + texts.size // FEWEST_TO_PRUNE)
    features = Features.found_in(texts, longest, min_count, limit := max(MAX_EMBEDDING_SIZE // settings.hidden, 1))
    features = start.features(features, limit) if start else features
    if not len(features.hashes):
        raise FileFormatError(f"{examples.name}: no word is in {min_count} texts or more. Lower --min-count.")
    (tokens, targets), held_out = ((features.encode(each), each.labels_as(labels)) for each in (texts, valid_texts))
    batch_size = batch_size or min(recipe.batch_size, max(texts.size // 32, 4))
    batches, valid_batches = TextBatches(tokens, targets, batch_size, seed), TextBatches(*held_out, recipe.batch_size)
    epochs = epochs or max(recipe.epochs, min(-(-FEWEST_STEPS // len(batches)), MOST_EPOCHS))
    # Adam moves each row equally far, so a step moves a bag by the square root of its size.
    lr = lr or recipe.lr / (math.sqrt(max(tokens.lengths.mean(), 1)) if model == "bag" else 1)
    logger.info(
        f"{texts.size:,} texts, {len(labels):,} labels ({shown(labels)}), {len(features.hashes):,} "
        f"{'n-grams' if longest else 'words'}; {model}, {softmax} softmax"
    )
    # Each fact stands after those that it is derived from, as the first that differs is reported.
    data = digest([texts.word_hashes, texts.words.values, texts.labels.values, texts.label_names])
    batches.fingerprint = {"data": data, "model version": version, "has own validation set": valid is not None}
    batches.fingerprint |= {"init": start.fingerprint()} if start else {}
    batches.fingerprint |= {"seed": seed, "model": model, "ngrams": longest, "min count": min_count}
    batches.fingerprint |= {"texts": digest([labels, *tokens, *targets]), "validation": digest([*map(list, held_out)])}
    batches.fingerprint |= {**asdict(settings), "batch size": batch_size, "lr": float(lr)}
    for_threshold = valid_texts if version > 1 and texts.has_several_labels else None
    del texts, valid_texts

    config = run_config(
        folder,
        max_epochs=epochs,
        patience=PATIENCE,
        gradient_clipping=5.0 if model == "lstm" else None,
        checkpoint_every=checkpoint_every,
        split_batch=split_texts,
        progress=progress,
        workers=workers,
        address=address,
    )
    with own_random_numbers(seed):
        if start:
            network = start.network(settings, len(features), len(labels)).to(device)
        else:
            network = _new_model(settings, len(features), tokens, targets, len(labels)).to(device)
        del start
        trainer = Trainer(network, label_loss, config, optimizer=_optimizer(network, lr, recipe.upper_rate))
        result = TrainedTextClassifier(network, features, labels, settings, examples.found, version)

        def save() -> None:
            if for_threshold:
                result._choose_threshold(for_threshold)
            result._save(folder)

        sets = batches, valid_batches, None, [_LinearDecay(epochs * len(batches))]
        train_into(folder, trainer, sets, save)
    network.zero_grad()
    return result
