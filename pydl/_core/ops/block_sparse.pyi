from pydl._core.tensor.tensor import Tensor

def covering_blocks(
    op: str, name: str, start: Tensor, input: Tensor, width: int, features: int, size: int
) -> tuple[Tensor, Tensor]: ...
def block_products(
    op: str, input: Tensor, weight: Tensor, in_indices: Tensor, out_indices: Tensor, in_blocks: int, sparse: bool
) -> Tensor: ...
