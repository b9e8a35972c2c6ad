from pydl._core.ops.random import Generator
from pydl._core.tensor.tensor import Tensor
from pydl._core.topology import Topology

def target_log_prob(
    tree: Topology,
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    ignore_index: int,
    max_norm: float | None,
    sparse: bool,
) -> Tensor: ...
def tree_embedding(
    tree: Topology, input: Tensor, weight: Tensor, ignore_index: int, max_norm: float | None, sparse: bool
) -> Tensor: ...
def reduce_log_probs(log_probs: Tensor, target: Tensor, ignore_index: int, reduction: str) -> Tensor: ...
def log_prob(tree: Topology, input: Tensor, weight: Tensor, bias: Tensor | None, max_norm: float | None) -> Tensor: ...
def topk(
    tree: Topology,
    input: Tensor,
    k: int,
    weight: Tensor,
    bias: Tensor | None,
    max_norm: float | None,
    exclude: Tensor | None,
    ignore_index: int,
) -> tuple[Tensor, Tensor]: ...
def sample(
    tree: Topology,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    max_norm: float | None,
    exclude: Tensor | None,
    ignore_index: int,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    generator: Generator | None,
) -> Tensor: ...
