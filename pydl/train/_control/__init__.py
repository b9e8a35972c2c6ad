"""What steers and stops a run: controllers and signals."""
