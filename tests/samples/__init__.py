"""PyTorch's own samples of its ops and modules, run through both libraries."""
