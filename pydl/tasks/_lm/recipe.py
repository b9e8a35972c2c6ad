"""The sizes and the regularisation of a language model, from the size of its text, and its optimizer."""

import math
from typing import NamedTuple

from pydl.models import LanguageModel
from pydl.optim import AdamW
from pydl.train import Controller, Trainer

REFERENCE_TOKENS = 2_000_000
HIGHEST_RATE = 0.1  # AdamW learns nothing above it, and SGD, which `lr` was once for, nothing below it.
MOST_EPOCHS, MOST_WARM_EPOCHS = 12, 3
WARM_START_RATE = 0.25  # Trained weights get this share of the rate,
WARM_START_DECAY = 0.1  # and this share of the decay, which would otherwise erase what the new text does not teach.
DENSE_RATE = 0.5  # The recurrent layers' share of the word vectors' rate.
DECAY_PER_EPOCH, MOST_DECAY_PER_STEP = 1.5, 0.005  # Of lr x weight_decay.
ROW_DECAY = 4 / 3  # A new tree's rows shrink this many times as fast as the matrices,
ROW_DECAY_STEPS = 16  # all at once after so many steps, since a pass over the tree would slow every step.
MOST_DROPOUT = 0.16
WARM_UP, DECAY = 0.02, 0.6  # As shares of the run.
GRADIENT_CLIPPING = 0.25
TEMPORAL_PENALTY = 3.0  # On the mean squared change of the recurrent output from one step to the next.


class Sizes(NamedTuple):
    hidden: int
    epochs: int
    batch_size: int


def sizes_for(tokens: int, is_warm: bool) -> Sizes:
    """A longer text can feed a wider network and larger batches, and needs fewer passes."""
    scale = tokens / REFERENCE_TOKENS
    hidden = min(max(32 * round(12 * scale**0.25), 64), 1024)
    epochs = min(max(round(4 * scale**-0.25), 1), MOST_WARM_EPOCHS if is_warm else MOST_EPOCHS)
    return Sizes(hidden, epochs, min(max(4 * round(16 * scale**0.4), 4), 256))


def tied_width_for(hidden: int) -> int:
    return max(hidden // 2, 1)


def rate_for(hidden: int) -> float:
    """Adam moves every weight equally far, which changes a wide layer's output more."""
    return round(0.008 * math.sqrt(384 / max(hidden, 16)), 4)


def dropout_for(epochs: int) -> float:
    """A text that is seen once cannot be learnt by heart. Over many epochs, weight decay guards better."""
    return round(min(0.08 * math.log2(epochs), MOST_DROPOUT), 2)


def optimizer_for(model: LanguageModel, rate: float, steps_per_epoch: int, decay_share: float) -> AdamW:
    """Weight decay forgets at a fixed pace in epochs, whatever the rate and the size of the text."""
    shrink = decay_share * min(DECAY_PER_EPOCH / steps_per_epoch, MOST_DECAY_PER_STEP)
    named = dict(model.named_parameters())
    words = [named.pop(name) for name in ("output.weight", "embedding.weight") if name in named]
    matrices, biases = ([each for each in named.values() if each.ndim == ndim] for ndim in (2, 1))
    groups = [(words, rate, shrink), (matrices, DENSE_RATE * rate, shrink), (biases, DENSE_RATE * rate, 0)]
    options = [{"params": each, "lr": lr, "initial_lr": lr, "weight_decay": pace / lr} for each, lr, pace in groups]
    return AdamW(options, betas=(0.9, 0.99))


class RowDecay(Controller):
    """Takes over the decay of the word vectors from `optimizer_for`'s optimizer, and applies it to every row.

    AdamW shrinks only the rows that a step uses. That spares rare words, whose few contexts are then learnt by heart.
    """

    def __init__(self, optimizer: AdamW) -> None:
        words = optimizer.param_groups[0]
        self._weight_decay, words["weight_decay"] = ROW_DECAY * words["weight_decay"], 0

    def after_step(self, trainer: Trainer) -> None:
        if trainer.step % ROW_DECAY_STEPS == 0:
            words = trainer.optimizer.param_groups[0]
            for weight in words["params"]:
                weight.detach().mul_((1 - words["lr"] * self._weight_decay) ** ROW_DECAY_STEPS)
