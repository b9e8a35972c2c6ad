"""What makes `torch` mean pydl, in a process that `pydl run` has started."""
