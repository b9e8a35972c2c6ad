"""Connectionist temporal classification: the loss, and decoding. They run on the host, whatever the device."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport require_floating
from pydl._core.dispatch.scalars cimport checked_integer
from pydl._core.tensor.tensor cimport Tensor, shape_of

import numpy

from pydl._composites import sequences as composites
from pydl._core.autograd.composite import through
from pydl._core.cpu._sequence.ctc import Alignments
from pydl._core.cpu._sequence.prefix_search import best_prefixes
from pydl._core.dispatch.op import helper
from pydl._core.ops._shared.host_ids import check_ids, host_integers, host_lengths
from pydl.errors import ArgumentError, IndexRangeError, ShapeError

cdef str OP = "ctc_loss"
MOST_BEAMS = 1 << 16


cdef tuple checked_frames(str op, log_probs, input_lengths, blank):
    """`log_probs` as (steps, batch, classes), each sequence's length, and the blank. None stands for all steps."""
    cdef Tensor x = require_floating(op, "log_probs", log_probs)
    if len(shape_of(x)) not in (2, 3):
        raise ShapeError(
            f"{op}: `log_probs` must be (steps, batch, classes) or (steps, classes), but it has shape {shape_of(x)}."
        )
    x = x if len(shape_of(x)) == 3 else x.unsqueeze(1)
    steps, batch, classes = shape_of(x)
    blank = checked_integer(op, "blank", blank)
    if not 0 <= blank < classes:
        raise IndexRangeError(f"{op}: `blank` is {blank}, but `log_probs` has {classes} classes.")
    given = numpy.full(batch, steps) if input_lengths is None else input_lengths
    return x, host_lengths(op, "input_lengths", given, batch, steps), blank


cdef tuple checked_targets(targets, target_lengths, Py_ssize_t batch, Py_ssize_t classes, bint is_batched):
    """The labels end to end, and how many each sequence has."""
    labels = host_integers(OP, "targets", targets)
    labels = labels[None] if labels.ndim == 1 and not is_batched else labels
    if labels.ndim != 1 and (labels.ndim != 2 or len(labels) != batch):
        raise ShapeError(
            f"{OP}: `targets` has shape {labels.shape}, but for {batch} sequences it must be ({batch}, longest), "
            "or hold the targets end to end."
        )
    sizes = host_lengths(OP, "target_lengths", target_lengths, batch, labels.shape[-1])
    if labels.ndim == 2:
        labels = labels[numpy.arange(labels.shape[1]) < sizes[:, None]]
    elif sizes.sum() != len(labels):
        raise ShapeError(f"{OP}: `targets` has {len(labels)} labels, but `target_lengths` add up to {sizes.sum()}.")
    check_ids(OP, "targets", labels, classes)
    return labels, sizes


@helper
def ctc_losses(log_probs, targets, input_lengths, target_lengths, blank, bint zero_infinity, bint per_label):
    """(batch,): each target's -log p, and if `per_label` over its length."""
    cdef Tensor x
    x, lengths, blank = checked_frames(OP, log_probs, input_lengths, blank)
    _, batch, classes = shape_of(x)
    labels, sizes = checked_targets(targets, target_lengths, batch, classes, x is log_probs)
    x = x.cpu()
    alignments = Alignments(x.array, labels, sizes.cumsum() - sizes, sizes, lengths, blank, needs_grad(x))
    weights = 1 / numpy.maximum(sizes, 1) if per_label else numpy.ones(batch)
    losses, is_impossible = alignments.losses * weights, alignments.losses == numpy.inf
    weights[is_impossible] = 0 if zero_infinity else numpy.nan
    if zero_infinity:
        losses[is_impossible] = 0

    def backward(grad):
        with numpy.errstate(all="ignore"):
            return (alignments.gradient(numpy.where(grad == 0, 0, grad * weights)),)

    def formula(grad, saved):
        return through(lambda frames: composites.ctc(frames, labels, sizes, lengths, blank, weights), grad, saved)

    with numpy.errstate(over="ignore"):
        losses = losses.astype(x.array.dtype)
    return record(OP, (x,), losses, new_rule(backward, FRESH, formula), (x,)).to(log_probs.device)


@helper
def greedy_labels(str op, log_probs, input_lengths, blank):
    x, lengths, blank = checked_frames(op, log_probs, input_lengths, blank)
    paths = x.detach().argmax(2).numpy(force=True).T
    is_kept = (paths != blank) & (numpy.arange(paths.shape[1]) < lengths[:, None])
    is_kept[:, 1:] &= paths[:, 1:] != paths[:, :-1]
    return [path[kept].tolist() for path, kept in zip(paths, is_kept)]


@helper
def beam_labels(str op, log_probs, input_lengths, blank, beams):
    x, lengths, blank = checked_frames(op, log_probs, input_lengths, blank)
    beams = checked_integer(op, "beams", beams)
    if not 1 <= beams <= MOST_BEAMS:
        raise ArgumentError(f"{op}: `beams` must be from 1 to {MOST_BEAMS}, not {beams}.")
    return best_prefixes(x.numpy(force=True), lengths, blank, beams)
