"""The layers of which each example uses a small part: softmax trees, blocks and windows."""
