"""Einstein summation, as a chain of batched matrix products from left to right."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pydl._core.dispatch.op import public_op
from pydl._core.tensor.dtypes import promote_types
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor
from pydl._ops.gemm import contract
from pydl.errors import ArgumentError, ShapeError

_TERM = "[a-zA-Z]*(?:[.]{3})?[a-zA-Z]*"


class _Labelled(NamedTuple):
    """A tensor with a label for each dimension: a letter, or for those of an ellipsis, "-1", "-2" and so on."""

    tensor: Tensor
    labels: list[str]

    def ordered(self, labels: list[str]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])

    def summed_down_to(self, kept: set[str]) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return _Labelled(self.tensor.sum(axes), [each for each in self.labels if each in kept])


def _labels(term: str, ellipsis_size: int) -> list[str]:
    before, dots, after = term.partition("...")
    return [*before, *(map(str, range(-ellipsis_size, 0)) if dots else ()), *after]


def _labelled(term: str, tensor: Tensor) -> _Labelled:
    """A label that comes twice picks the diagonal."""
    labels = _labels(term, tensor.ndim - len(term.replace("...", "")))
    if len(labels) != tensor.ndim:
        raise ShapeError(f"einsum: {term!r} does not describe a tensor of shape {tuple(tensor.shape)}.")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if tensor.shape[first] != tensor.shape[second]:
            raise ShapeError(f"einsum: {repeated[0]!r} in {term!r} names dimensions of different sizes.")
        tensor = tensor.diagonal(0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + repeated[:1]
    return _Labelled(tensor, labels)


def _broadcast(operands: list[_Labelled]) -> list[_Labelled]:
    sizes: dict[str, int] = {}
    for tensor, labels in operands:
        for label, size in zip(labels, tensor.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = repr(label) if label.isalpha() else "a dimension of '...'"
                raise ShapeError(f"einsum: {name} has size {sizes[label]} in one operand and {size} in another.")
    return [_Labelled(tensor.expand([sizes.get(label, 1) for label in labels]), labels) for tensor, labels in operands]


def _multiplied(a: _Labelled, b: _Labelled, needed: set[str]) -> _Labelled:
    a, b = a.summed_down_to(needed | set(b.labels)), b.summed_down_to(needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    left = [label for label in a.labels if label not in b.labels]
    right = [label for label in b.labels if label not in a.labels]
    first, second = a.ordered(batch + left + summed), b.ordered(batch + summed + right)
    if summed:
        dtype = promote_types(first.dtype, second.dtype)  # A sum has widened integers.
        return _Labelled(contract(first.to(dtype), second.to(dtype), len(batch), len(summed)), batch + left + right)
    spaced = second.reshape((*second.shape[: len(batch)], *[1] * len(left), *second.shape[len(batch) :]))
    return _Labelled(first.reshape((*first.shape, *[1] * len(right))) * spaced, batch + left + right)


@public_op
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply the operands and sum over the letters that the result leaves out, as in "bik,bkj->bij".

    Without "->", the result has the letters that occur once, in alphabetical order.
    """
    given = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    tensors = [checked_tensor("einsum", "operands", each) for each in given]
    if not isinstance(equation, str) or not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", equation.replace(" ", "")):
        raise ArgumentError(f"einsum: {equation!r} is not an equation such as 'ik,kj->ij'.")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(tensors):
        raise ArgumentError(f"einsum: {equation!r} has {len(terms)} terms, for {len(tensors)} operands.")
    factors = _broadcast([_labelled(term, tensor) for term, tensor in zip(terms, tensors, strict=True)])
    known = {label for factor in factors for label in factor.labels}
    if not arrow:
        output = "..." + "".join(sorted(label for label in known if label.isalpha() and inputs.count(label) == 1))
    wanted = _labels(output, sum(not label.isalpha() for label in known))
    if len(set(wanted)) < len(wanted) or not known.issuperset(wanted):
        raise ArgumentError(f"einsum: the result's letters in {equation!r} must be distinct, and occur in the inputs.")
    result = factors[0]
    for position, factor in enumerate(factors[1:], 2):
        result = _multiplied(result, factor, set(wanted).union(*[later.labels for later in factors[position:]]))
    return result.summed_down_to(set(wanted)).ordered(wanted)
