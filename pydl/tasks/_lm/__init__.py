"""Word-level language models: from a text to a model, and what can be done with one."""
