"""One step: from batches to gradients to new weights, and what to do when it fails."""
