"""A small language whose perplexity is known."""

import random

# Each line is one of four sentences, told apart by its first word, and has five tokens with its end.
SENTENCES = ["cats chase small mice", "dogs chase big cats", "café is very hot", "rain is very cold"]
BEST_PERPLEXITY = 4 ** (1 / 5)


def write_text(path, lines=1500, seed=0):
    path.write_text("".join(f"{line}\n" for line in random.Random(seed).choices(SENTENCES, k=lines)), encoding="utf-8")
    return path
