"""CTC and the CRF."""

import numpy as np

from reference.sequences import crf, ctc
from table import Ids, Layer, Row


def lengths_for(longest, batch):
    """In no order, with one of each extreme."""
    return [(longest, 0, longest // 2, longest - 1)[n % 4] for n in range(batch)]


def ctc_lengths(logits, targets):
    """Each target fits, even if all its labels are alike."""
    sizes = lengths_for(targets.shape[1], len(targets))
    return [len(logits) - targets.shape[1] + size for size in sizes], sizes


def ctc_losses(logits, targets, lengths, sizes, blank):
    log_probs = logits - np.logaddexp.reduce(logits, 2, keepdims=True)
    return np.array([ctc(log_probs[: lengths[n], n], targets[n, :size], blank) for n, size in enumerate(sizes)])


def ctc_row(reduction):
    def run(lib, logits, targets):
        return lib.nn.functional.ctc_loss(logits.log_softmax(2), targets, *ctc_lengths(logits, targets), 0, reduction)

    def twin(logits, targets):
        lengths, sizes = ctc_lengths(logits, targets)
        losses = ctc_losses(logits, targets, lengths, sizes, 0)
        return {"none": losses, "sum": losses.sum(), "mean": np.mean(losses / np.maximum(sizes, 1))}[reduction]

    return Row(f"ctc_loss, {reduction}", run, twin, "2*s+1 n c+1", Ids("n s", "c+1", low=1))


def end_to_end(loss, logits, targets):
    """The first target cannot fit."""
    lengths, sizes = ctc_lengths(logits, targets)
    labels = targets.new_tensor([label for n, row in enumerate(targets.tolist()) for label in row[: sizes[n]]])
    return loss(logits.log_softmax(2), labels, *map(targets.new_tensor, ([sizes[0] - 1, *lengths[1:]], sizes)))


def with_the_first_zeroed(_, logits, targets):
    return ctc_losses(logits, targets, *ctc_lengths(logits, targets), 3) * (np.arange(len(targets)) > 0)


def crf_twin(weights, emissions, tags):
    lengths = lengths_for(*tags.shape)
    return np.array([crf(weights, emissions[:size, n], tags[:size, n]) for n, size in enumerate(lengths)])


def without_tag_0_first_or_after_1(nn):
    layer = nn.CRF(3)
    allowed = layer.transitions.new_ones(4, 4).bool()
    allowed[1::2, 0] = False
    return nn.CRF(3, allowed=allowed)


def forbidding_twin(weights, emissions, tags):
    weights = {name: weight.copy() for name, weight in weights.items()}
    weights["transitions"][1, 0] = weights["start_transitions"][0] = -np.inf
    cut = len(tags) // 3
    return np.array([crf(weights, emissions[rows], tags[rows]) for rows in (slice(cut), slice(cut, None))])


ROWS = [
    *map(ctc_row, ("mean", "sum", "none")),
    Row(
        "ctc_loss of one sequence",
        lambda lib, logits, target: lib.nn.functional.ctc_loss(
            logits.log_softmax(1), target, lib.tensor(len(logits)), lib.tensor(len(target)), reduction="none"
        ),
        lambda logits, target: ctc_losses(logits[:, None], target[None], [len(logits)], [len(target)], 0)[0],
        *("2*s c+1", Ids("s", "c+1", low=1)),
    ),
    Layer(
        "CTCLoss",
        lambda nn: nn.CTCLoss(blank=3, reduction="none", zero_infinity=True),
        with_the_first_zeroed,
        *("2*s+1 n 4", Ids("n s", "3")),
        call=end_to_end,
    ),
    Layer(
        "CRF",
        lambda nn: nn.CRF(4),
        crf_twin,
        *("t n 4", Ids("t n", "4")),
        call=lambda layer, emissions, tags: layer(emissions, tags, lengths_for(*tags.shape)),
        in_torch=False,
    ),
    Layer(
        "CRF.loss, batch first",
        lambda nn: nn.CRF(3, batch_first=True),
        lambda weights, emissions, tags: -np.mean([crf(weights, *pair) for pair in zip(emissions, tags, strict=True)]),
        *("n t 3", Ids("n t", "3")),
        call=lambda layer, emissions, tags: layer.loss(emissions, tags),
        in_torch=False,
    ),
    Layer(
        "CRF with forbidden transitions, end to end",
        without_tag_0_first_or_after_1,
        forbidding_twin,
        *("t 3", Ids("t", "3", low=1)),
        call=lambda layer, emissions, tags: layer(emissions, tags, [len(tags) // 3, len(tags) - len(tags) // 3]),
        in_torch=False,
    ),
]
