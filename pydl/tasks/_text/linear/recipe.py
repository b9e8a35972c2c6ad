"""The settings of a linear model, from the size and the shape of its data."""

from typing import NamedTuple

import numpy as np

from pydl.tasks._text.linear.model import SearchSettings
from pydl.tasks._text.linear.tfidf import NaiveBayes, TermSettings
from pydl.tasks._text.linear.trees import SolverSettings, level_sizes
from pydl.tasks._text.texts import Texts

MOST_TERMS = 1 << 20
SMALL_SET_WORDS = 1_000_000  # Up to here, time and memory are spent freely.
SPELLED_WORDS, FEWEST_SPELLED = 2_000_000, 24  # Words whose characters are read: in all, and in each text.
SHORT_TEXT_WORDS = 32
FEWEST_FOR_NAIVE_BAYES = 1000  # In fewer texts, the ratios are mostly noise.
LEAST_SHARE_FOR_NAIVE_BAYES = 0.4  # Of the texts, for each label. The ratios lose much of a rarer one.
EVERY_WORD = 1 << 30


class Recipe(NamedTuple):
    terms: TermSettings
    min_count: int
    naive_bayes: NaiveBayes | None
    solver: SolverSettings
    trees: int
    search: SearchSettings


def _suits_naive_bayes(texts: Texts) -> bool:
    is_balanced = np.bincount(texts.labels.values, minlength=2).min() / texts.size >= LEAST_SHARE_FOR_NAIVE_BAYES
    return bool(is_balanced) and texts.size >= FEWEST_FOR_NAIVE_BAYES and not texts.has_several_labels


def recipe_for(texts: Texts, labels: int, ngrams: int | None, min_count: int | None) -> Recipe:
    words = int(texts.words.lengths.sum())
    is_small, is_short = words <= SMALL_SET_WORDS, words <= SHORT_TEXT_WORDS * texts.size
    is_tree = len(level_sizes(labels)) > 1
    lead = EVERY_WORD if is_small else max(SPELLED_WORDS // texts.size, FEWEST_SPELLED)
    # A tree drops its small weights, and more runs of characters would make more of them small.
    shortest, longest = (3, 5) if is_small and not is_tree else (4, 4)
    floor = 0.0 if is_small else 0.6
    naive_bayes = None
    if labels == 2 and _suits_naive_bayes(texts):
        # Two classes are often told apart by phrases, wherever in the text they stand and however often.
        norms = (1.0, 1.0) if is_short else (2.0, 1.0)
        # A long text has so many terms that the rare ones can be doubted.
        naive_bayes = NaiveBayes(power=0.7, doubt=0.0) if is_short else NaiveBayes(power=1.0, doubt=5.0)
        lead = lead if is_small or is_short else 0
        terms = TermSettings(ngrams or 3, shortest, longest, lead, *norms, emphasis=0.0, floor=0.0, repeat_weight=0.0)
    elif labels == 2:
        terms = TermSettings(ngrams or 2, shortest, longest, lead, 0.5, 1.2, 0.0, floor)
    elif is_short:
        terms = TermSettings(ngrams or 2, shortest, longest, lead, 0.5, 1.2, 8.0, floor)
    else:
        terms = TermSettings(ngrams or (1 if is_tree else 2), shortest, longest, lead, 0.5, 0.9, 24.0, floor)
    if is_tree:
        solver = SolverSettings(cost=1.0, bias=0.3, passes=3, smallest=0.16)
    else:
        solver = SolverSettings(cost=0.5 if naive_bayes else 1.0, bias=0.3, passes=10, smallest=0.003)
    trees, beam = (3, 4) if is_tree and is_small else (1, 6)
    min_count = min_count or (1 if is_small else 2)
    return Recipe(terms, min_count, naive_bayes, solver, trees, SearchSettings(beam, sharpness=5.0))
