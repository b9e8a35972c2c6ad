"""`pydl train tag`: a tag for each word of a sentence."""
