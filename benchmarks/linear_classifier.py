"""`pydl train text --model linear` beside its peers, on two files of fastText lines, with one thread each.

    python benchmarks/linear_classifier.py train.txt test.txt [--peers pecos svm] [--peer-python PATH] [--per-label N]

Each runs in a process of its own. Training time is the processor time of that whole process, from its start to the
saved model, and memory is its peak by then. Prediction time runs from raw texts to five labels each, in one batch.

PECOS needs an old NumPy, and so an environment of its own: `pip install 'numpy<2' 'scipy<1.14' scikit-learn`, and then
`pip install --no-deps libpecos`. It is XR-Linear with its defaults and 32 splits, on TF-IDF of words. `svm` is
scikit-learn's LinearSVC on TF-IDF of words, pairs of words, and runs of 2 to 5 characters, for a few labels only.
"""

import argparse
import json
import os
import pickle
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

import numpy as np

PREFIX, K = "__label__", 5
Ranker = Callable[[list[str]], list[list[str]]]


def lines_of(path: Path) -> list[str]:
    return path.read_bytes().decode().rstrip("\n").split("\n")


def parsed(line: str) -> tuple[list[str], str]:
    words = line.split(" ")
    labels = [word.removeprefix(PREFIX) for word in takewhile(lambda word: word.startswith(PREFIX), words)]
    return labels, " ".join(words[len(labels) :])


def train_pydl(path: Path, folder: Path, ngrams: int) -> Callable[[], Ranker]:
    from pydl.tasks import load, train_text

    train_text(path, folder, model="linear", progress=False)

    def loaded() -> Ranker:
        model = load(folder)
        return lambda texts: [[label for label, _ in row] for row in model.predict(texts, K)]

    return loaded


def peer_data(path: Path, vectorizer: object) -> tuple[object, object, np.ndarray]:
    from sklearn.preprocessing import MultiLabelBinarizer

    labels, texts = zip(*map(parsed, lines_of(path)), strict=True)
    binarizer = MultiLabelBinarizer(sparse_output=True)
    targets = binarizer.fit_transform(labels).astype(np.float32)
    return vectorizer.fit_transform(texts).sorted_indices(), targets.sorted_indices(), binarizer.classes_


def train_pecos(path: Path, folder: Path, ngrams: int) -> Callable[[], Ranker]:
    from pecos.xmc import Indexer, LabelEmbeddingFactory
    from pecos.xmc.xlinear.model import XLinearModel
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(dtype=np.float32, min_df=2, ngram_range=(1, ngrams), sublinear_tf=True)
    features, targets, names = peer_data(path, vectorizer)
    embeddings = LabelEmbeddingFactory.create(targets, features, method="pifa", threads=1)
    clusters = Indexer.gen(embeddings, nr_splits=32, threads=1)
    XLinearModel.train(features, targets, C=clusters, threads=1).save(str(folder))

    def loaded() -> Ranker:
        model = XLinearModel.load(str(folder), is_predict_only=True)

        def rank(texts: list[str]) -> list[list[str]]:
            scores = model.predict(vectorizer.transform(texts).sorted_indices(), beam_size=10, only_topk=K, threads=1)
            spans = map(slice, scores.indptr, scores.indptr[1:])
            return [names[scores.indices[span][np.argsort(-scores.data[span])]].tolist() for span in spans]

        return rank

    return loaded


def train_svm(path: Path, folder: Path, ngrams: int) -> Callable[[], Ranker]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    kinds = {"word": (1, 2), "char_wb": (2, 5)}
    vectorizer = make_union(*(TfidfVectorizer(analyzer=a, ngram_range=n, sublinear_tf=True) for a, n in kinds.items()))
    features, targets, names = peer_data(path, vectorizer)
    models = [LinearSVC(random_state=0).fit(features, column) for column in targets.toarray().T]
    weights, biases = np.vstack([each.coef_ for each in models]), np.hstack([each.intercept_ for each in models])
    (folder / "weights").write_bytes(pickle.dumps((weights, biases)))
    return lambda: lambda texts: names[np.argsort(-(vectorizer.transform(texts) @ weights.T + biases))[:, :K]].tolist()


TRAINERS = {"pydl": train_pydl, "pecos": train_pecos, "svm": train_svm}


def measure(name: str, train: Path, test: Path, ngrams: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        loaded = TRAINERS[name](train, Path(folder), ngrams)
        seconds, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        (rights, texts), rank = zip(*map(parsed, lines_of(test)), strict=True), loaded()
        start = time.process_time()
        ranked = rank(list(texts))
        predicting = time.process_time() - start
    pairs = list(zip(ranked, rights, strict=True))
    precisions = {f"P@{k}": 100 * np.mean([len({*row[:k]} & {*right}) / k for row, right in pairs]) for k in (1, K)}
    costs = {"Training, s": seconds, "A text, us": 1e6 * predicting / len(texts), "Model, MB": size / 1e6}
    return precisions | costs | {"Memory, MB": peak * (1 if sys.platform == "darwin" else 1024) / 1e6}


def cut(lines: list[str], most: int) -> list[str]:
    """A random sample with at most `most` lines for each first label."""
    seen, kept = Counter(), []
    for line in random.Random(0).sample(lines, len(lines)):
        seen[label := parsed(line)[0][0]] += 1
        kept += [line] * (seen[label] <= most)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--peers", nargs="*", choices=("pecos", "svm"), default=["pecos"])
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--peer-ngrams", type=int, default=1, help="the longest run of words for PECOS")
    parser.add_argument("--per-label", type=int, help="train on at most this many texts for each label")
    parser.add_argument("--only", choices=TRAINERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        return print(json.dumps(measure(arguments.only, arguments.train, arguments.test, arguments.peer_ngrams)))
    environment = os.environ | dict.fromkeys(("PYDL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory() as folder:
        train = Path(folder, "train.txt") if arguments.per_label else arguments.train
        if arguments.per_label:
            train.write_bytes("\n".join(cut(lines_of(arguments.train), arguments.per_label)).encode())
        for name in ["pydl", *arguments.peers]:
            command = [sys.executable if name == "pydl" else arguments.peer_python, __file__, train, arguments.test]
            command += ["--only", name, "--peer-ngrams", str(arguments.peer_ngrams)]
            row = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
            print(f"{name}:", "; ".join(f"{key} {value:.1f}" for key, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
