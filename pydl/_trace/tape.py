"""A listing of the graph behind a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pydl._core.autograd.graph import Node, ancestry, inputs_of, retained_grad
from pydl._core.autograd.history import gradient_edge
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor
from pydl.errors import AutogradError

if TYPE_CHECKING:
    from pydl._core.autograd.graph import Edge
    from pydl.nn import Module


class Line(NamedTuple):
    """One leaf, or one result of an op. `inputs` has the number of each input's line, or None for a constant."""

    number: int
    op: str  # "leaf" for a leaf.
    name: str | None
    shape: tuple[int, ...]
    dtype: object
    inputs: tuple[int | None, ...]
    grad: Tensor | SparseRows | None

    def __str__(self) -> str:
        kind = f"{str(self.dtype).removeprefix('pydl.')}{list(self.shape)}"
        operands = ", ".join("const" if number is None else f"#{number}" for number in self.inputs)
        source = f"{self.op}({operands})" if self.inputs else f"leaf {self.name or ''}".rstrip()
        if self.grad is None:
            return f"{self.number}. {kind} = {source}"
        dense = self.grad.to_dense() if isinstance(self.grad, SparseRows) else self.grad.detach()
        norm = (dense.double() ** 2).sum().item() ** 0.5
        return f"{self.number}. {kind} = {source}  {'sparse ' * self.grad.is_sparse}grad norm {norm:.4g}"


class Tape(list[Line]):
    def __repr__(self) -> str:
        return "\n".join(map(str, self))


def tape(output: Tensor, model: Module | None = None) -> Tape:
    """The leaves and ops that `output` depends on, numbered in the order they ran, with the gradients they now hold.

    Give `model` to see its parameters by name.
    """
    last = gradient_edge(checked_tensor("tape", "output", output))
    if last is None:
        raise AutogradError("tape: the tensor does not require grad, so nothing was recorded for it.")
    names = {} if model is None else {id(parameter): name for name, parameter in model.named_parameters()}
    nodes = ancestry(last[0]) if isinstance(last[0], Node) else []
    # A node does not describe its own outputs: the edges that lead to it do.
    used: dict[int, dict[int, Edge]] = {}
    for source, edge in [last, *(link for node in nodes for link in inputs_of(node) if link is not None)]:
        used.setdefault(id(source), {})[edge.port] = edge
    lines, numbers = Tape(), {}

    def add(source: Node | Tensor, edge: Edge, inputs: tuple[int | None, ...]) -> None:
        op = "leaf" if isinstance(source, Tensor) else source.name
        grad = source.grad if isinstance(source, Tensor) else retained_grad(source, edge.port)
        numbers[id(source), edge.port] = len(lines) + 1
        lines.append(Line(len(lines) + 1, op, names.get(id(source)), edge.shape, edge.dtype, inputs, grad))

    def number_of(source: Node | Tensor, edge: Edge) -> int:
        if (id(source), edge.port) not in numbers:  # A leaf is listed just before its first use.
            add(source, edge, ())
        return numbers[id(source), edge.port]

    for node in nodes:
        inputs = tuple(None if link is None else number_of(*link) for link in inputs_of(node))
        for _, edge in sorted(used[id(node)].items()):
            add(node, edge, inputs)
    number_of(*last)
    return lines
