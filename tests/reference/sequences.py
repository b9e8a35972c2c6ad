"""CTC, the CRF and their searches, one state at a time."""

import itertools
from collections import defaultdict

import numpy as np
from numpy import logaddexp


def collapsed(path, blank):
    return tuple(label for label, _ in itertools.groupby(path) if label != blank)


def ctc_labellings(log_probs, blank):
    """The log-probability of every labelling, from every path through (steps, classes)."""
    totals = defaultdict(lambda: -np.inf)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = collapsed(path, blank)
        totals[labels] = logaddexp(totals[labels], log_probs[np.arange(len(path)), list(path)].sum())
    return totals


def ctc(log_probs, target, blank):
    """One sequence's loss."""
    states = np.full(2 * len(target) + 1, blank)
    states[1::2] = target
    alphas = np.where(np.arange(len(states)) == 0, 0, -np.inf)
    for frame in log_probs:
        before = alphas.copy()
        alphas[1:] = logaddexp(alphas[1:], before[:-1])
        alphas[2:] = logaddexp(alphas[2:], np.where(states[2:] != states[:-2], before[:-2], -np.inf))
        alphas += frame[states]
    return -logaddexp.reduce(alphas[-2:])


def ctc_prefix_search(log_probs, blank, beams):
    """Every class is tried after every prefix. A prefix has the log-probabilities of ending on a blank, and not."""
    beam = {(): (0.0, -np.inf)}
    for frame in log_probs:
        following = defaultdict(lambda: np.full(2, -np.inf))
        for (prefix, (on_blank, on_label)), (label, score) in itertools.product(beam.items(), enumerate(frame)):
            ways = [((*prefix, label), 1, logaddexp(on_blank, on_label))]
            if label == blank:
                ways = [(prefix, 0, logaddexp(on_blank, on_label))]
            elif prefix[-1:] == (label,):
                ways = [(prefix, 1, on_label), ((*prefix, label), 1, on_blank)]
            for key, part, before in ways:
                following[key][part] = logaddexp(following[key][part], before + score)
        ranked = sorted(following.items(), key=lambda item: -logaddexp(*item[1]))
        beam = {prefix: parts for prefix, parts in ranked[:beams] if logaddexp(*parts) > -np.inf}
    return [(list(prefix), logaddexp(*parts)) for prefix, parts in beam.items()]


def path_score(weights, emissions, path):
    path = np.asarray(path)
    ends = weights["start_transitions"][path[0]] + weights["end_transitions"][path[-1]]
    return ends + emissions[np.arange(len(path)), path].sum() + weights["transitions"][path[:-1], path[1:]].sum()


def path_scores(weights, emissions):
    paths = itertools.product(range(emissions.shape[1]), repeat=len(emissions))
    return {path: path_score(weights, emissions, path) for path in paths}


def crf(weights, emissions, path):
    """One sequence's log-likelihood."""
    if not len(path):
        return 0.0
    alphas = weights["start_transitions"] + emissions[0]
    for emitted in emissions[1:]:
        alphas = logaddexp.reduce(alphas[:, None] + weights["transitions"]) + emitted
    return path_score(weights, emissions, path) - logaddexp.reduce(alphas + weights["end_transitions"])
