"""The linear-chain conditional random field. It runs on the host, whatever the device.

`transitions` is (tags + 2, tags): the scores from each tag, then from the start, and then to the end.
"""
cimport cython

from pydl._core.autograd.record cimport record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport require_floating, require_like
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

import numpy

from pydl._composites import sequences as composites
from pydl._core.autograd.composite import through
from pydl._core.cpu._sequence.crf import Lattice
from pydl._core.dispatch.op import helper
from pydl._core.ops._shared.host_ids import check_ids, host_integers, host_lengths
from pydl._core.ops.rows import embedding
from pydl.errors import ShapeError

cdef str OP = "CRF"


@cython.final
cdef class Batch:
    """Checked arguments on the host, with the emissions end to end. `rows` says where each was, if it was padded."""

    cdef Tensor emissions, transitions
    cdef object bounds, rows, lattice

    def __init__(self, emissions, transitions, lengths, bint batch_first):
        cdef Tensor x = require_floating(OP, "emissions", emissions)
        cdef Tensor scores = require_like(OP, "transitions", transitions, "emissions", x, None)
        shape, tags = shape_of(x), (shape_of(scores) or (0,))[-1]
        if shape_of(scores) != (tags + 2, tags) or not tags:
            raise ShapeError(f"{OP}: its transitions, with those of the start and the end, are {shape_of(scores)}.")
        if len(shape) not in (2, 3) or shape[-1] != tags:
            padded = "batch, steps" if batch_first else "steps, batch"
            raise ShapeError(f"{OP}: `emissions` must be ({padded}, {tags}) or (tokens, {tags}), but it is {shape}.")
        x, self.transitions = x.cpu(), scores.cpu()
        if len(shape) == 2:
            sizes = host_lengths(OP, "lengths", shape[:1] if lengths is None else lengths, None, shape[0])
            if sizes.sum() != shape[0]:
                raise ShapeError(f"{OP}: `emissions` has {shape[0]} tokens, but `lengths` add up to {sizes.sum()}.")
        else:
            steps, batch = (shape[1], shape[0]) if batch_first else shape[:2]
            sizes = host_lengths(OP, "lengths", numpy.full(batch, steps) if lengths is None else lengths, batch, steps)
            owners, times = numpy.nonzero(numpy.arange(steps) < sizes[:, None])
            self.rows = owners * steps + times if batch_first else times * batch + owners
            x = embedding(wrap(self.rows, x.backend), x.reshape(steps * batch, tags))
        self.emissions, self.bounds = x, numpy.zeros(len(sizes) + 1, numpy.int64)
        sizes.cumsum(out=self.bounds[1:])
        self.lattice = Lattice(x.array, self.transitions.array, self.bounds)


@helper
def crf_log_likelihoods(emissions, transitions, tags, lengths, bint batch_first):
    """(batch,)."""
    cdef Batch batch = Batch(emissions, transitions, lengths, batch_first)
    path, lattice, bounds, shape = host_integers(OP, "tags", tags), batch.lattice, batch.bounds, shape_of(emissions)
    if path.shape != shape[:-1]:
        raise ShapeError(f"{OP}: `tags` has shape {path.shape}, but `emissions` of shape {shape} needs {shape[:-1]}.")
    path = path if batch.rows is None else path.reshape(-1)[batch.rows]
    check_ids(OP, "tags", path, shape[-1])
    with numpy.errstate(over="ignore"):
        result = lattice.log_likelihoods(path).astype(batch.emissions.array.dtype)

    def backward(grad):
        return lattice.gradients(path, numpy.array(grad, numpy.float64))

    def formula(grad, saved):
        return through(lambda x, scores: composites.crf(x, scores, path, bounds), grad, saved)

    inputs = batch.emissions, batch.transitions
    return record(OP, inputs, result, new_rule(backward, FRESH, formula), inputs).to(emissions.device)


@helper
def crf_marginals(emissions, transitions, lengths, bint batch_first):
    cdef Batch batch = Batch(emissions, transitions, lengths, batch_first)
    result = marginals = batch.lattice.marginals()
    if batch.rows is not None:
        result = numpy.zeros(shape_of(emissions), marginals.dtype)
        result.reshape(-1, marginals.shape[1])[batch.rows] = marginals
    return wrap(result, batch.emissions.backend).to(emissions.device)


@helper
def crf_best_paths(emissions, transitions, lengths, bint batch_first):
    """NumPy arrays: the paths end to end, and where each starts and the last ends."""
    cdef Batch batch = Batch(emissions, transitions, lengths, batch_first)
    return batch.lattice.best_paths(), batch.bounds
