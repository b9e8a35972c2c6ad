"""Which texts are held out for validation. Equal texts stay together, or a model would be tested on what it learnt."""

import numpy as np

from pydl._core.linear.tfidf import hash_texts
from pydl.tasks._text.texts import Rows, Texts

FOLDS, MOST_IN_A_FOLD, ENOUGH_HELD_OUT = 10, 5000, 1000
FEWEST_TO_HOLD_OUT = 50
FEWEST_TO_VALIDATE = 20  # Different texts. Fewer say next to nothing.


def _groups(texts: Texts, most: int, seed: int) -> tuple[Rows, Rows, Rows]:
    """The rows in a random order but with equal texts together, each such group's size, and a number for each text.

    A text with over `most` rows is so common that new data will have it too, so each of its rows is a group.
    """
    hashes = hash_texts(*texts.words)
    _, firsts, ids, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    leaders = np.where(counts[ids] > most, np.arange(texts.size), firsts[ids])
    places = np.argsort(np.random.default_rng(seed).permutation(texts.size))[leaders]
    sizes = np.bincount(places)
    return np.argsort(places, kind="stable"), sizes[sizes > 0], ids


def random_rows(texts: Texts, count: int, seed: int) -> Rows:
    """About `count` rows, in order."""
    order, sizes, _ = _groups(texts, count // 2, seed)
    return np.sort(order[np.repeat(np.cumsum(sizes) - sizes < count, sizes)])


def held_out_rows(texts: Texts, seed: int, is_fair: bool) -> Rows:
    """5%, or up to 10% of a small set. Runs that make a model of version 1 spared the first text of each label."""
    count = min(max(texts.size // 20, min(texts.size // 10, 200)), 10_000) if texts.size >= FEWEST_TO_HOLD_OUT else 0
    if is_fair:  # A label may lose its only text to them.
        return random_rows(texts, count, seed)
    shuffled = texts.labels.only(order := np.random.default_rng(seed).permutation(texts.size))
    _, firsts = np.unique(shuffled.joined(), return_index=True)
    return np.sort(np.delete(order, np.searchsorted(np.cumsum(shuffled.lengths), firsts, side="right"))[:count])


def folds(texts: Texts, seed: int, most: int = FOLDS) -> list[Rows]:
    """The rows to hold out in turn, in up to `most` folds. There are none if the texts are too few to be validated.

    Where labels have few texts, one that loses a text becomes the rarest, and is then seldom predicted. So there each
    fold takes the same share of every label, and there are no more folds than the commonest label has texts.
    """
    size = min(-(-texts.size // FOLDS), MOST_IN_A_FOLD)
    order, sizes, ids = _groups(texts, size, seed)
    starts = np.cumsum(sizes) - sizes
    labels = texts.labels.only(order[starts])
    count = min(FOLDS, int(np.bincount(labels.joined()).max()))
    if count < FOLDS or len(sizes) <= ENOUGH_HELD_OUT:
        homes = np.repeat(np.argsort(np.argsort(labels.values[labels.starts], kind="stable")) % count, sizes)
    else:
        homes = np.repeat(starts // size, sizes)
    taken = min(1 + int((np.cumsum(np.bincount(homes))[:-1] < ENOUGH_HELD_OUT).sum()), most)
    if count < 2 or np.count_nonzero(np.bincount(ids[order[homes < taken]])) < FEWEST_TO_VALIDATE:
        return []
    return [order[homes == fold] for fold in range(taken)]
