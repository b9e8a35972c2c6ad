"""The linear text classifier in float64, from the formulas in docs/file-formats.md."""

import math
from collections import Counter

import numpy as np

MASK = 2**64 - 1


def extended(run, item):
    x = (0x9E3779B97F4A7C15 * run + item) & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def word_hash(word):
    state = 0xCBF29CE484222325
    for byte in word.encode():
        state = (state ^ byte) * 0x100000001B3 & MASK
    return state


def run_hash(first, others):
    for item in others:
        first = extended(first, item)
    return first


def terms(words, settings):
    """The (hash, position) of each word, of each run of words, and of each run of characters."""
    hashes = list(map(word_hash, words))
    word_runs = [
        (run_hash(hashes[at], hashes[at + 1 : at + size]), at)
        for at in range(len(words))
        for size in range(2, min(settings["ngrams"], len(words) - at) + 1)
    ]
    character_runs = [
        (run_hash(0, map(ord, spelling[start : start + size])), at)
        for at, spelling in enumerate(f" {word[:32]} " for word in words[: settings["lead"]])
        for size in range(settings["shortest"], settings["longest"] + 1)
        for start in range(len(spelling) - size + 1)
    ]
    return [(each, at) for at, each in enumerate(hashes)], word_runs, character_runs


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


def tfidf(words, settings, hashes, idf):
    columns, vector, size = {each: at for at, each in enumerate(hashes.tolist())}, np.zeros(len(hashes)), 0
    norms = 1, settings["word_run_norm"], settings["character_run_norm"]
    for found, norm in zip(terms(words, settings), norms, strict=True):
        part = np.zeros(len(hashes))
        for term, count in Counter(term for term, _ in found if term in columns).items():
            position = min(at for each, at in found if each == term)
            part[columns[term]] = 1 + settings["repeat_weight"] * math.log(count)
            part[columns[term]] *= 1 + settings["emphasis"] / (8 + position)
            size += 1
        vector += norm * unit(part * idf)
    vector = unit(vector)
    return np.where(vector > settings["floor"] / math.sqrt(max(size, 1)), vector, 0)


def svm(x, signs, cost):
    """The w that minimises |w|^2 / 2 + cost sum(max(0, 1 - y w.x)^2), by gradient descent on that itself."""
    weights, rate = np.zeros((x.shape[1], signs.shape[1])), 1 / (1 + 2 * cost * np.linalg.norm(x, 2) ** 2)
    while True:
        gradient = weights - 2 * cost * x.T @ (signs * np.maximum(0, 1 - signs * (x @ weights)))
        if np.abs(gradient).max() < 1e-7:
            return weights
        weights -= rate * gradient


def dense_weights(features, packed, scales, size):
    weights, codes = np.zeros((size, len(scales))), (packed & 255).astype(np.uint8).view(np.int8).astype(float)
    weights[features, packed >> 8] = codes * np.abs(codes)
    return weights * scales


def chances(tree, x, beam, sharpness):
    """Each label's chance for the vector `x`."""
    features = np.repeat(np.arange(len(x)), np.diff(tree["bounds"]))
    margins = x @ dense_weights(features, tree["weights"], tree["scales"], len(x)) + tree["biases"]
    reached, above, offset = {0: 1.0}, 1, 0
    for size in tree["levels"].tolist():
        reached = {
            child: reached[parent] / (1 + math.exp(-sharpness * margins[offset + child]))
            for parent in sorted(reached, key=lambda node: (-reached[node], node))[:beam]
            for child in range(parent * size // above, (parent + 1) * size // above)
        }
        above, offset = size, offset + size
    result = np.zeros(above)
    result[tree["labels"][list(reached)]] = list(reached.values())
    return result


def probabilities(contents, words):
    """Each label's, from the contents of a model's file."""
    x, fit = tfidf(words, contents["terms"], contents["hashes"], contents["idf"]), contents["calibration"]
    mean = np.mean([chances(tree, x, **contents["search"]) for tree in contents["trees"]], 0).clip(1e-300, 1 - 1e-15)
    logits = np.log(mean / (1 - mean))
    if fit["is_exclusive"]:
        odds = np.exp(fit["slope"] * (logits - logits.max()))
        odds[np.argsort(-logits, kind="stable")[128:]] = 0
        return odds / odds.sum()
    return np.exp(-np.logaddexp(0, -(fit["slope"] * logits + fit["rival"] * logits.max() + fit["shift"])))
