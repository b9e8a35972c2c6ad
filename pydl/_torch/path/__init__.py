"""The folder that `pydl run` puts on PYTHONPATH. Whatever is in it becomes a top-level module there."""
