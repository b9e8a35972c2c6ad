"""The larger fused ops again, in terms of simple ones. Only a backward pass with create_graph=True runs them."""
