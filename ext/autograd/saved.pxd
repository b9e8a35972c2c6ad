from pydl._core.autograd.graph cimport Node
from pydl._core.autograd.rule cimport Rule
from pydl._core.tensor.tensor cimport Tensor


# The node's rule as create_graph runs it: its `backward` takes and gives Tensors.
cdef Rule recording_rule(Node node)

# The same memory and the same history, by way of a node of its own.
cdef Tensor stand_in(Tensor tensor)
